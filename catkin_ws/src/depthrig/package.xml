<?xml version="1.0"?>
<package format="3">
  <name>depthrig</name>
  <version>0.2.1</version>
  <description>Image and depth pairs from a low-cost camera and LiDAR rig</description>
  <maintainer email="maintainers@depthrig.invalid">depthrig contributors</maintainer>
  <license>MIT</license>

  <buildtool_depend>catkin</buildtool_depend>
  <exec_depend>cv_bridge</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>message_filters</exec_depend>
  <exec_depend>rosbag</exec_depend>
  <exec_depend>roslaunch</exec_depend>
  <exec_depend>rospy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
</package>
