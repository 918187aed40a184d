"""The simulated rig."""

import numpy as np
from scipy.spatial.transform import Rotation

from depthrig.core.camera import Camera, Rig


def default_rig(scale: float = 1.0) -> Rig:
    """A rig like the report's: its 1280 x 960 lens, times `scale`, a little askew beside the LiDAR."""
    focal, centre = 667.0 * scale, (np.array([639.77, 480.18]) + 0.5) * scale - 0.5
    matrix = np.array([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1]])
    distortion = np.array([-0.1502, 0.0554, -0.0011, 0.0009, -0.0178])
    askew = Rotation.from_euler("xyz", [0.65, -0.5, 2.3], degrees=True).as_matrix()
    camera_from_lidar = np.eye(4)
    camera_from_lidar[:3, :3] = askew @ [[0, -1, 0], [0, 0, -1], [1, 0, 0]]
    camera_from_lidar[:3, 3] = -0.014, 0.057, -0.075
    camera = Camera(round(1280 * scale), round(960 * scale), matrix, distortion, "plumb_bob")
    return Rig(camera, camera_from_lidar)


def knocked(rig: Rig, degrees: float, axis: tuple[float, float, float] = (0.6, 0.8, 0.0)) -> Rig:
    """The rig with its camera turned about an axis of the camera's frame."""
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec(
        np.radians(degrees) * np.array(axis) / np.linalg.norm(axis)
    ).as_matrix()
    return Rig(rig.camera, turn @ rig.camera_from_lidar)
