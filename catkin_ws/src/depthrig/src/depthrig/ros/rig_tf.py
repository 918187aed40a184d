"""Publishes the rig as a static tf from the LiDAR's frame to the camera's optical frame."""

import rospy
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from depthrig.core.errors import DepthrigError
from depthrig.core.transforms import invert
from depthrig.formats.messages import CAMERA_FRAME, LIDAR_FRAME
from depthrig.formats.rig import load_rig
from depthrig.ros.node import path_param


def main() -> None:
    rospy.init_node("rig_tf")
    path = path_param("rig", "calibration/rig.yaml")
    assert path
    try:
        # tf holds the child's pose in its parent: the inverse of the rig's camera_from_lidar.
        lidar_from_camera = invert(load_rig(path).camera_from_lidar)
    except (DepthrigError, OSError) as error:
        rospy.logwarn("no tf between the sensors: %s", error)
    else:
        rotation = Quaternion(*Rotation.from_matrix(lidar_from_camera[:3, :3]).as_quat())
        pose = Transform(Vector3(*lidar_from_camera[:3, 3]), rotation)
        message = TransformStamped(Header(0, rospy.Time.now(), LIDAR_FRAME), CAMERA_FRAME, pose)
        publisher = rospy.Publisher("/tf_static", TFMessage, queue_size=1, latch=True)
        publisher.publish([message])
    rospy.spin()
