"""The colour filter in front of the simulated sensors."""

import numpy as np


def mosaic(bgr: np.ndarray) -> np.ndarray:
    """A picture as a sensor with a GRBG filter records it."""
    raw = bgr[..., 1].copy()
    raw[::2, 1::2], raw[1::2, ::2] = bgr[::2, 1::2, 2], bgr[1::2, ::2, 0]
    return raw
