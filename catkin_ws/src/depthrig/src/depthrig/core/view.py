"""The pinhole view that a pair's image and depth share, and the resampling into it."""

import cv2
import numpy as np

from depthrig.core.camera import Camera, Rig, pinhole

GEOMETRIES = ("paper", "full")
PAPER_SIZE = (704, 352)
HORIZON_HALF_FIELD_DEG = (41.0, 14.1)


def make_view(rig: Rig, geometry: str) -> Camera:
    """`full`: the sensor's size and matrix. `paper`: 704 x 352, framing what both sensors see."""
    camera = rig.camera
    if geometry == "full":
        return pinhole(camera.width, camera.height, *camera.focal, *camera.centre)
    size = np.array(PAPER_SIZE) - 1
    seen_low, seen_high = _camera_box(camera)
    lidar_low, lidar_high = _lidar_box(rig.camera_from_lidar)
    low, high = np.maximum(seen_low, lidar_low), np.minimum(seen_high, lidar_high)
    if (high <= low).any():
        low, high = seen_low, seen_high
    # Wide enough for all that both see, unless that would reach past the image's edge.
    focal = max((size / (high - low)).min(), (size / (seen_high - seen_low)).max())
    half = size / 2 / focal
    middle = np.clip((low + high) / 2, seen_low + half, seen_high - half)
    return pinhole(*PAPER_SIZE, focal, focal, *(size / 2 - middle * focal))


def _camera_box(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Corners, on the plane z = 1, of an upright rectangle that lies wholly inside the image."""
    last = np.array(camera.size) - 1
    steps = np.linspace(0, 1, 65)[:, None]
    reach = camera.max_radius()

    def edge(start: tuple[int, int], along: tuple[int, int], axis: int) -> float:
        pixels = (np.array(start) + steps * along) * last
        rays = camera.unproject(pixels)
        valid = np.linalg.norm(camera.project(rays) - pixels, axis=1) < 0.1
        return float(np.abs(rays[valid, axis]).min(initial=reach))

    low = -np.array([edge((0, 0), (0, 1), 0), edge((0, 0), (1, 0), 1)])
    return low, np.array([edge((1, 0), (0, 1), 0), edge((0, 1), (1, 0), 1)])


def _lidar_box(camera_from_lidar: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for a Horizon's field; unbounded if the LiDAR's x axis does not face the camera's way."""
    if camera_from_lidar[2, 0] < np.cos(np.radians(30)):
        return np.full(2, -np.inf), np.full(2, np.inf)
    azimuth, elevation = np.meshgrid(*np.radians(HORIZON_HALF_FIELD_DEG)[:, None] * [-1, 0, 1])
    rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], axis=-1).reshape(-1, 3)
    rays = rays @ camera_from_lidar[:3, :3].T
    plane = rays[:, :2] / rays[:, 2:]
    return plane.min(axis=0), plane.max(axis=0)


class Rectifier:
    """Resamples a camera's images into a pinhole view with the same axes, in one step.

    `valid` marks the view's pixels that the camera sees; the others come out black.
    """

    def __init__(self, camera: Camera, view: Camera) -> None:
        rays = view.unproject(np.dstack(np.meshgrid(np.arange(view.width), np.arange(view.height))))
        source = camera.project(rays).astype(np.float32)
        last = np.array(camera.size, np.float32) - 1
        self.valid: np.ndarray = ((source >= -0.5) & (source <= last + 0.5)).all(axis=-1)
        self.valid &= np.hypot(rays[..., 0], rays[..., 1]) <= camera.max_radius()
        source = np.where(self.valid[..., None], np.clip(source, 0, last), np.float32(-9))
        self._maps = cv2.convertMaps(source, np.empty(0, np.float32), cv2.CV_16SC2)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return cv2.remap(image, *self._maps, cv2.INTER_LINEAR)
