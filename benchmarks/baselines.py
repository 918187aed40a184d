"""Two plain ways to make pairs, to time beside depthrig. Neither corrects for motion.

The report's recipe follows the description of Berkeley's report EECS-2021-32. The vectorised recipe is
what a careful numpy user would write. Both take ROS 1 messages as bytes.
"""

from pathlib import Path

import cv2
import numpy as np
from sensor_msgs.msg import Image, PointCloud2
from sensor_msgs.point_cloud2 import read_points

from depthrig.core.camera import Rig


def _bgr(image: Image) -> np.ndarray:
    pixels = np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, -1)
    return pixels if image.encoding == "bgr8" else cv2.cvtColor(pixels, cv2.COLOR_BayerGB2BGR)


def _project(rig: Rig, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    points = xyz @ rig.camera_from_lidar[:3, :3].T + rig.camera_from_lidar[:3, 3]
    points = points[(points[:, 2] > 0) & xyz.any(axis=1)]
    u, v = np.rint((points @ rig.camera.matrix.T)[:, :2] / points[:, 2:]).astype(int).T
    inside = (u >= 0) & (u < rig.camera.width) & (v >= 0) & (v < rig.camera.height)
    return u[inside], v[inside], points[inside, 2]


def reports_recipe(shots: list[tuple[bytes, bytes]], rig: Rig, out: Path) -> None:
    """Live: save the frame and a list of points. Later: read them back, undistort and project."""
    for number, (image, cloud) in enumerate(shots):
        points = list(read_points(PointCloud2().deserialize(cloud), ("x", "y", "z", "intensity")))
        cv2.imwrite(str(out / f"{number}.png"), _bgr(Image().deserialize(image)))
        np.save(out / f"{number}.npy", np.array(points))
    for number in range(len(shots)):
        picture = cv2.undistort(
            cv2.imread(str(out / f"{number}.png")), rig.camera.matrix, rig.camera.distortion
        )
        u, v, z = _project(rig, np.load(out / f"{number}.npy")[:, :3])
        depth = np.zeros(picture.shape[:2], np.uint8)
        depth[v, u] = np.minimum(z / 260 * 255, 255)
        cv2.imwrite(str(out / f"{number}_depth.png"), depth)


def vectorised_recipe(shots: list[tuple[bytes, bytes]], rig: Rig, out: Path) -> None:
    """One pass, with a cached undistortion map and a z-buffer."""
    camera = rig.camera
    maps = cv2.initUndistortRectifyMap(
        camera.matrix, camera.distortion, None, camera.matrix, camera.size, cv2.CV_16SC2
    )
    for number, (image, cloud) in enumerate(shots):
        message = PointCloud2().deserialize(cloud)
        points = np.ndarray((message.width, 4), "<f4", message.data, 0, (message.point_step, 4))
        u, v, z = _project(rig, points[:, :3])
        order = np.argsort(-z)
        depth = np.zeros((camera.height, camera.width), np.uint16)
        depth[v[order], u[order]] = np.minimum(z[order] * 256, 65535)
        cv2.imwrite(
            str(out / f"{number}.png"), cv2.remap(_bgr(Image().deserialize(image)), *maps, cv2.INTER_LINEAR)
        )
        cv2.imwrite(str(out / f"{number}_depth.png"), depth)
        np.save(out / f"{number}.npy", points)
