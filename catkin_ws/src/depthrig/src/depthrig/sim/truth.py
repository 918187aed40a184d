"""What really lies behind each pixel, and how labels measure up to it."""

from dataclasses import dataclass

import cv2
import numpy as np

from depthrig.core.camera import Camera
from depthrig.formats.surfaces import EDGE_RATIO, Boundaries
from depthrig.sim.lens import pixel_rays

_SKY_M = 1e4
_AROUND = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Truth:
    """Exact values at the centre of each pixel of a view."""

    view: Camera
    depth_m: np.ndarray  # (H, W) float32 along the camera's z; 0 for the sky
    normals: np.ndarray  # (H, W, 3) float32 in the camera's frame, facing it; 0 for the sky
    object_id: np.ndarray  # (H, W) int32; 0 for the sky, 1 for the ground
    moving: np.ndarray  # (H, W) bool: on a car that is under way

    def depth(self) -> np.ndarray:
        """The depth as it is stored: uint16, metres x 256."""
        return np.rint(self.depth_m * 256).astype(np.uint16)

    def wrong(self, depth: np.ndarray) -> np.ndarray:
        """Which stored labels lie more than 5 cm + 1 % outside the true depths of the 3 x 3 pixels around."""
        true_m = np.where(self.depth_m > 0, self.depth_m, np.float32(_SKY_M))
        low, high, label_m = cv2.erode(true_m, _AROUND), cv2.dilate(true_m, _AROUND), depth / np.float32(256)
        return (depth > 0) & ((label_m < low * 0.99 - 0.05) | (label_m > high * 1.01 + 0.05))

    def boundaries(self) -> Boundaries:
        """Pixels whose neighbour is far behind them, and also behind the plane in which they lie."""
        rays = pixel_rays(self.view).reshape(*self.depth_m.shape, 3).astype(np.float32)
        true_m = np.where(self.depth_m > 0, self.depth_m, np.float32(_SKY_M))
        points = rays * (true_m / np.maximum(rays[..., 2], 1e-6))[..., None]
        edge, towards = np.zeros(true_m.shape, bool), np.zeros((*true_m.shape, 2), np.float32)
        height, width = edge.shape
        for dx, dy in (1, 0), (-1, 0), (0, 1), (0, -1):
            here = slice(max(-dy, 0), height - max(dy, 0)), slice(max(-dx, 0), width - max(dx, 0))
            there = slice(max(dy, 0), height - max(-dy, 0)), slice(max(dx, 0), width - max(-dx, 0))
            jump = true_m[there] > EDGE_RATIO * true_m[here]
            step = points[there][jump] - points[here][jump]
            jump[jump] = np.einsum("ij,ij->i", step, self.normals[here][jump]) < -0.03
            edge[here] |= jump
            towards[here][jump] += dx, dy
        smooth = cv2.GaussianBlur(towards, (3, 3), 0) + 0.05 * towards
        return Boundaries(np.ones_like(edge), edge, np.arctan2(smooth[..., 1], smooth[..., 0]) * edge)
