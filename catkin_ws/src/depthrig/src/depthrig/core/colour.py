"""Depth as pictures for people. Images are BGR."""

import cv2
import numpy as np

from depthrig.core.projection import DEPTH_UNITS_PER_M

NEAR_M, FAR_M = 2.0, 80.0


def colourise(depth_m: np.ndarray) -> np.ndarray:
    """(H, W) metres to colours on a log scale, red near and blue far; black where depth is 0."""
    level = np.log(np.clip(depth_m, NEAR_M, FAR_M) / FAR_M) / np.log(NEAR_M / FAR_M)
    colours = cv2.applyColorMap((15 + 235 * level).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.bitwise_and(colours, colours, mask=(depth_m > 0).astype(np.uint8))


def overlay(image: np.ndarray, depth: np.ndarray, dot_px: int = 1) -> np.ndarray:
    """A copy of the image with a stored depth map's labels (uint16) drawn on it."""
    if dot_px > 1:
        depth = cv2.dilate(depth, np.ones((dot_px, dot_px), np.uint8))
    picture = image.copy()
    labelled = depth > 0
    if labelled.any():
        picture[labelled] = colourise(depth[labelled][None] / DEPTH_UNITS_PER_M)[0]
    return picture
