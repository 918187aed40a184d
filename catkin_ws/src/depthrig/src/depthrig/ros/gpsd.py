"""Publishes gpsd's positions on /fix, and waits for gpsd whenever it is away."""

import time

import rospy
from sensor_msgs.msg import NavSatFix, NavSatStatus

from depthrig.core.scan import Fix
from depthrig.ros.node import run_node
from depthrig.sensors import gpsd

RETRY_S = 1.0


def fix_message(fix: Fix | None) -> NavSatFix:
    message = NavSatFix()
    message.header.stamp, message.header.frame_id = rospy.Time.now(), "gps"
    message.status.service = NavSatStatus.SERVICE_GPS
    message.status.status = NavSatStatus.STATUS_FIX if fix else NavSatStatus.STATUS_NO_FIX
    if fix:
        message.latitude, message.longitude, message.altitude = fix.latitude, fix.longitude, fix.altitude
    return message


def _publish() -> None:
    port = rospy.get_param("~port", gpsd.PORT)
    publisher = rospy.Publisher("/fix", NavSatFix, queue_size=20)
    while not rospy.is_shutdown():
        try:
            for fix in gpsd.watch(port):
                if rospy.is_shutdown():
                    return
                publisher.publish(fix_message(fix))
        except OSError as error:
            rospy.logwarn_throttle(60, f"no positions from gpsd on port {port}: {error}")
        time.sleep(RETRY_S)


def main() -> None:
    run_node("gpsd", _publish)
