"""What surfaces look like, to the camera and to the LiDAR."""

import math

import numpy as np
from numba import njit

from depthrig.sim.raycast import BLUE, COS, GREEN, GROUND, MATERIAL, RED, SIN, SKY, TOP, X, Y

PLAIN, FACADE, PAVING, LEAVES, GLASS, BODY = range(6)
KERB_M = 5.8  # from the centre line


@njit(cache=True, inline="always")
def _speckle(u: float, v: float) -> float:
    """A fixed value from -1 to 1 for each unit cell."""
    h = (math.floor(u) * 374761393 + math.floor(v) * 668265263) & 0xFFFFFFFF
    h = ((h ^ (h >> 13)) * 1274126177) & 0xFFFFFFFF
    return (h >> 16) / 32768.0 - 1.0


@njit(cache=True, inline="always")
def _cycle(value: float, period: float) -> float:
    return value / period - math.floor(value / period)


@njit(cache=True, inline="always")
def _ground(
    line: np.ndarray, start: float, x: float, y: float, tile_m: float, detail: float
) -> tuple[float, float, float]:
    """The road's colour at (x, y). `line` has the centre line's x, y, cos and sin, a row a metre."""
    along, across = start, 0.0
    for _ in range(4):
        k = min(max(int(along + 0.5), 0), len(line) - 1)
        dx, dy = x - line[k, 0], y - line[k, 1]
        along, across = k + dx * line[k, 2] + dy * line[k, 3], dy * line[k, 2] - dx * line[k, 3]
        if abs(along - k) < 0.6:
            break
    along = _cycle(along, tile_m) * tile_m
    grain = 1 + detail * (0.10 * _speckle(along * 8, across * 8) + 0.04 * _speckle(along * 0.7, across))
    if abs(across) > KERB_M:
        return 0.22 * grain, 0.42 * grain, 0.33 * grain
    if abs(across) < 0.08 and _cycle(along, tile_m / max(round(tile_m / 9), 1)) < 0.4:
        return 0.3, 0.8, 0.9
    if abs(abs(across) - 3.55) < 0.07:
        return 0.85, 0.85, 0.85
    return 0.30 * grain, 0.29 * grain, 0.29 * grain


@njit(cache=True, nogil=True, fastmath=True)
def albedo(
    solids: np.ndarray,
    line: np.ndarray,
    along_m: float,
    tile_m: float,
    origins: np.ndarray,
    rays: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
    normals: np.ndarray,
) -> np.ndarray:
    """The (N, 3) BGR colours, from 0 to 1, of what `cast` met. The rig is at row `along_m` of `line`."""
    colours = np.zeros((len(rays), 3), np.float32)
    for i in range(len(rays)):
        j, t, k = rows[i], distances[i], min(i, len(origins) - 1)
        if j == SKY:
            continue
        x, y = origins[k, 0] + t * rays[i, 0], origins[k, 1] + t * rays[i, 1]
        z = origins[k, 2] + t * rays[i, 2]
        detail = 1 / (1 + (t / 30) ** 2)  # texture fades before it aliases
        if j == GROUND:
            colours[i, 0], colours[i, 1], colours[i, 2] = _ground(line, along_m + t, x, y, tile_m, detail)
            continue
        c, s, material = solids[j, COS], solids[j, SIN], solids[j, MATERIAL]
        dx, dy = x - solids[j, X], y - solids[j, Y]
        u, v = c * dx + s * dy, c * dy - s * dx
        on_end = abs(c * normals[i, 0] + s * normals[i, 1]) > 0.7
        wide = v if on_end else u
        b, g, r, gain = solids[j, BLUE], solids[j, GREEN], solids[j, RED], 1.0
        if material == FACADE:
            window = 0.3 < _cycle(wide, 2.6) < 0.75 and 0.35 < _cycle(z, 3.0) < 0.8
            if window and z < solids[j, TOP] - 0.5:
                b, g, r, gain = 0.30, 0.22, 0.17, 1 + 0.4 * _speckle(wide / 2.6, z / 3.0)
            else:
                gain = 1 + 0.09 * detail * _speckle(wide * 3, z * 7)
        elif material == PAVING:
            gain = 1 + 0.08 * detail * _speckle(u * 1.5, v * 1.5 + z * 1.5)
        elif material == LEAVES:
            gain = 1 + 0.35 * _speckle(u * 4 + v * 3, z * 4)
        elif material == GLASS and normals[i, 2] < 0.5 and z < solids[j, TOP] - 0.08:
            b, g, r = 0.20, 0.16, 0.13
        elif material == BODY and on_end and abs(z - 0.75) < 0.08 and abs(v) > 0.5:
            b, g, r = (0.9, 0.95, 0.95) if u > 0 else (0.1, 0.1, 0.8)
        colours[i, 0], colours[i, 1], colours[i, 2] = b * gain, g * gain, r * gain
    return colours


@njit(cache=True, nogil=True, fastmath=True)
def light(
    colours: np.ndarray,
    rays: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
    normals: np.ndarray,
    sun: np.ndarray,
    sky: np.ndarray,
) -> np.ndarray:
    """(N, 3) uint8 pixels: the colours under the sun, fading with distance into the sky's haze."""
    pixels = np.empty((len(rays), 3), np.uint8)
    for i in range(len(rays)):
        facing = normals[i, 0] * sun[0] + normals[i, 1] * sun[1] + normals[i, 2] * sun[2]
        haze = distances[i] / (distances[i] + 500)
        height = min(max(rays[i, 2] * 2.5, 0.0), 1.0)
        for c in range(3):
            if rows[i] == SKY:
                value = 0.9 + (sky[c] - 0.9) * (0.25 + 0.75 * height)
            else:
                value = colours[i, c] * (0.72 + 0.36 * facing) * (1 - haze) + 0.85 * haze
            pixels[i, c] = min(max(value * 255, 0.0), 255.0)
    return pixels
