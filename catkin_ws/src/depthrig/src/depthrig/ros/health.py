"""The container's health check: exits 0 if the collector is reporting and has no alarm."""

import sys
import time

import rosgraph
import rospy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus

COLLECTOR = "depthrig: collector"
WAIT_S = 5.0


def main() -> None:
    if not rosgraph.is_master_online():
        sys.exit("the ROS master does not answer")
    reports: list[DiagnosticStatus] = []
    rospy.init_node("health", anonymous=True, disable_rosout=True)
    rospy.Subscriber(
        "/diagnostics",
        DiagnosticArray,
        lambda array: reports.extend(s for s in array.status if s.name == COLLECTOR),
    )
    deadline = time.monotonic() + WAIT_S
    while not reports and time.monotonic() < deadline:
        time.sleep(0.1)
    if not reports:
        sys.exit("the collector is not reporting")
    print(reports[0].message)
    sys.exit(reports[0].level != DiagnosticStatus.OK)
