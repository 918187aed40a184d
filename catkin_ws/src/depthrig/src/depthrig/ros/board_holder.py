"""Publishes a simulated person with the board, who follows the guided calibration's verdicts."""

import contextlib
import json
import time
from typing import Any

import rospy
from cv_bridge import CvBridge
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Header, String

from depthrig.formats.messages import CAMERA_FRAME, IMAGE, LIDAR_FRAME, POINT_CLOUD, SIMULATED_TOPIC, TOPICS
from depthrig.ros.calibrator import STATUS_TOPIC
from depthrig.sim.board_holder import FRAME_S, BoardHolder
from depthrig.sim.rig import default_rig

_FIELDS = [
    PointField(name, 4 * i, PointField.FLOAT32, 1) for i, name in enumerate(("x", "y", "z", "intensity"))
]


def main() -> None:
    rospy.init_node("board_holder")
    marker = rospy.Publisher(SIMULATED_TOPIC, String, queue_size=1, latch=True)
    marker.publish("board")
    images = rospy.Publisher(TOPICS[IMAGE], Image, queue_size=2)
    clouds = rospy.Publisher(TOPICS[POINT_CLOUD], PointCloud2, queue_size=10)
    status: dict[str, Any] = {"stage": "Lens", "judged": 0, "done": False}
    rospy.Subscriber(STATUS_TOPIC, String, lambda message: status.update(json.loads(message.data)))
    holder, bridge = BoardHolder(default_rig()), CvBridge()
    with contextlib.suppress(rospy.ROSException):  # raised by a publisher that shutdown has closed
        while not rospy.is_shutdown() and not status["done"]:
            start_s, stamp = time.monotonic(), rospy.Time.now()
            image, cloud = holder.frame(status["stage"] == "Lens", status["judged"])
            images.publish(bridge.cv2_to_imgmsg(image, "bgr8", Header(0, stamp, CAMERA_FRAME)))
            header, count = Header(0, stamp, LIDAR_FRAME), len(cloud)
            clouds.publish(
                PointCloud2(header, 1, count, _FIELDS, False, 16, 16 * count, cloud.tobytes(), True)
            )
            time.sleep(max(0, start_s + FRAME_S - time.monotonic()))
