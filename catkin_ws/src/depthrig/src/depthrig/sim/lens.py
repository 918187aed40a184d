"""The ray behind each pixel, worked out apart from the product's own camera model."""

import functools
import math

import numpy as np
from numba import njit

from depthrig.core.camera import Camera


def pixel_rays(camera: Camera) -> np.ndarray:
    """(height x width, 3) unit rays in the camera's frame; zero where the lens lets no light in."""
    lens = (*np.ravel(camera.distortion), *[0.0] * 8)[:8]
    fisheye = camera.model == "equidistant"
    return _cached_rays(camera.width, camera.height, tuple(np.ravel(camera.matrix)), lens, fisheye)


@functools.lru_cache(maxsize=4)
def _cached_rays(width: int, height: int, matrix: tuple, lens: tuple, fisheye: bool) -> np.ndarray:
    return _rays(width, height, np.array(matrix, float), np.array(lens, float), fisheye)


@njit(cache=True)
def _rays(width: int, height: int, matrix: np.ndarray, k: np.ndarray, fisheye: bool) -> np.ndarray:
    rays = np.zeros((height * width, 3))
    for i in range(height * width):
        yd = (i // width - matrix[5]) / matrix[4]
        xd = (i % width - matrix[2] - matrix[1] * yd) / matrix[0]
        x, y = xd, yd
        for _ in range(60):
            r2 = x * x + y * y
            if fisheye:
                a2 = math.atan(math.sqrt(r2)) ** 2
                gain = math.sqrt((a2 + 1e-18) / (r2 + 1e-18))
                gain *= 1 + a2 * (k[0] + a2 * (k[1] + a2 * (k[2] + a2 * k[3])))
                ex, ey = xd - x * gain, yd - y * gain
            else:
                gain = 1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))
                gain /= 1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7]))
                ex = xd - x * gain - 2 * k[2] * x * y - k[3] * (r2 + 2 * x * x)
                ey = yd - y * gain - 2 * k[3] * x * y - k[2] * (r2 + 2 * y * y)
            if abs(ex) + abs(ey) < 1e-6:
                z = 1 / math.sqrt(r2 + 1)
                rays[i, 0], rays[i, 1], rays[i, 2] = x * z, y * z, z
                break
            if gain < 0.2:
                break
            x, y = x + ex / gain, y + ey / gain
    return rays
