# ROS 1 has no passwords, so it stays on loopback unless the user names an address or another master.
case ${ROS_MASTER_URI:-http://localhost} in
  http://localhost* | http://127.*) [ -n "${ROS_IP:-}${ROS_HOSTNAME:-}" ] || export ROS_IP=127.0.0.1 ;;
esac
