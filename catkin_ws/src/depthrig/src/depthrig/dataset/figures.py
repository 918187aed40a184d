"""The figures of an image that go into the index, from which `quality` judges it without opening it."""

from typing import NamedTuple

import cv2
import numpy as np

WIDTH_PX = 704  # figures mean the same at every geometry
PROBE_PATCHES = 32


class Figures(NamedTuple):
    sharpness: float  # 1 for ideal edges, towards 0.25 as they spread over 8 px or more
    brightness: float  # the mean grey level, 0 to 255
    clipped: float  # the share of the lower half, which is not sky, that is pure black or white
    probe: str  # the grey levels of 32 small patches, in hex; it stays the same while the car stands


def measure(bgr: np.ndarray) -> Figures:
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    if grey.shape[1] != WIDTH_PX:
        grey = cv2.resize(grey, (WIDTH_PX, max(32, grey.shape[0] * WIDTH_PX // grey.shape[1])))
    lower = grey[len(grey) // 2 :]
    rows = np.linspace(0.3, 0.85, 4) * len(grey)
    patches = grey[rows.astype(int)[:, None] + np.arange(4)].reshape(4, 4, 8, -1)[..., 40:46]
    return Figures(
        round(min(_steepness(grey[::8]), _steepness(np.ascontiguousarray(grey[:, ::16].T))), 3),
        round(cv2.mean(grey)[0], 1),
        round(1 - cv2.countNonZero(cv2.inRange(lower, np.array(3), np.array(252))) / lower.size, 3),
        (patches.sum(axis=(1, 3)) // 24).astype(np.uint8).tobytes().hex(),
    )


def _steepness(lines: np.ndarray) -> float:
    """How much of each line's strongest edge is climbed in 2 px rather than 8. Contrast cancels out."""
    short, long = (int(cv2.absdiff(lines[:, lag:], lines[:, :-lag]).max(axis=1).sum()) for lag in (2, 8))
    return short / max(long, 1)
