"""Weak labels for "sky or out of range". The sky gives no echo, so a depth loss alone never hears of it."""

from collections.abc import Iterable

import cv2
import numpy as np

from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.learn.spec import MAX_DEPTH_M

UNKNOWN, NEAR, FAR = 0, 1, 2
_CELL_PX = 4
_AROUND = np.ones((5, 5), np.uint8)


def _struck(depth: np.ndarray) -> np.ndarray:
    """On a coarse grid: 1 where a label is within two cells."""
    cells = cv2.dilate((depth > 0).view(np.uint8), np.ones((_CELL_PX, _CELL_PX), np.uint8))
    return cv2.dilate(cells[_CELL_PX // 2 :: _CELL_PX, _CELL_PX // 2 :: _CELL_PX].copy(), _AROUND)


def lidar_field(depths: Iterable[np.ndarray]) -> np.ndarray:
    """Where the LiDAR looks, on the coarse grid: wherever any of a camera's depth maps has labels."""
    return cv2.erode(np.max([_struck(depth) for depth in depths], axis=0), _AROUND, iterations=2)


def far_labels(depth: np.ndarray, field: np.ndarray) -> np.ndarray:
    """FAR beyond the model's range, and where the LiDAR looked but met nothing, there or anywhere above.

    Glass and black paint give no echo either, but something above them nearly always does.
    """
    open_sky = field & ~np.maximum.accumulate(_struck(depth), axis=0)
    labels = cv2.resize(open_sky * np.uint8(FAR), depth.shape[::-1], interpolation=cv2.INTER_NEAREST)
    return labels | (depth > 0).view(np.uint8) << (depth >= MAX_DEPTH_M * DEPTH_UNITS_PER_M).view(np.uint8)
