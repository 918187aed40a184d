"""A chessboard in a yard, as the camera and a Livox Horizon see it. All in the LiDAR's frame.

Pixels and beams are both areas: near the board each is the mean of several rays, which gives blurred squares
and mixed returns at the edges. Nothing here is shared with the solver.
"""

# ruff: noqa: NPY002 (compiled code draws from numba's own generator)

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from depthrig.core.camera import Rig
from depthrig.sim.lens import pixel_rays

BEAM_DEG = (0.03, 0.28)  # wide, tall
RANGE_NOISE_M = 0.02
DARK_BIAS_M = 0.02
GROUND_M = -1.4
_DARK, _LIGHT = 0.04, 0.75
_SUBRAYS = 8
_WALL = [14.0, -30, GROUND_M, 15, 30, 5, 0.3, 0]
_CLUTTER = [  # two corners of a box, its albedo, and how leafy it is
    [5.0, 4.4, GROUND_M, 9.0, 6.0, 0.1, 0.12, 0],
    [4.5, -6.5, GROUND_M, 9.5, -5.2, 0.6, 0.25, 1],
    [8.7, -1.5, GROUND_M, 9.3, 0.8, 0.4, 0.2, 1],
    [8.6, 2.0, 0.3, 8.65, 2.6, 0.9, 1.7, 0],
    [8.65, 2.25, GROUND_M, 8.75, 2.35, 0.9, 0.3, 0],
]


@dataclass(frozen=True, eq=False)
class BoardScene:
    """`held` swaps a bare board on a thin pole for one with a margin, a person, clutter and a windscreen."""

    lidar_from_board: np.ndarray
    held: bool = False
    columns: int = 7
    rows: int = 5
    square_m: float = 0.08

    def image(self, rig: Rig, rng: np.random.Generator) -> np.ndarray:
        """An 8-bit BGR photograph, with blur, gamma and noise."""
        camera = rig.camera
        lidar_from_camera = np.linalg.inv(rig.camera_from_lidar)
        rays = pixel_rays(camera).reshape(camera.height, camera.width, 3)
        light = _photograph(rays, lidar_from_camera, self._parts(), rng.integers(2**31))
        grey = 235 * cv2.pow(cv2.GaussianBlur(np.minimum(light, 1), (5, 5), 0.6), 0.6)
        grey += 2 * rng.standard_normal(grey.shape, np.float32)
        return cv2.cvtColor(np.clip(grey + 0.5, 0, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR)

    def cloud(self, directions: np.ndarray, rng: np.random.Generator, jitter_deg: float = 0.0) -> np.ndarray:
        """(N, 4) float32 returns of beams fired along unit `directions`; zeros where no echo came.

        `jitter_deg` is the spread between where a beam points and where the sensor says that it does.
        """
        return _scan(directions, self._parts(), 75.0 if self.held else 150.0, jitter_deg, rng.integers(2**31))

    def _parts(self) -> tuple:
        pose = np.ascontiguousarray(self.lidar_from_board)
        x, y, z = pose[:3, 3]
        half = np.array([self.columns + 1, self.rows + 1]) * self.square_m / 2
        margin_m = 0.05 if self.held else 0.0
        if self.held:
            back = x + 0.05 + float(np.abs(pose[0, :2]) @ half)
            hands = [pose[:3] @ [side * (half[0] + 0.055), 0, 0, 1] for side in (-1, 1)]
            boxes = [[*(hand - 0.03), *(hand + 0.03), 0.35, 0] for hand in hands] + _CLUTTER
            boxes.append([back, y - 0.25, GROUND_M, back + 0.25, y + 0.25, z + 0.3, 0.2, 0])
            boxes.append([back, y - 0.09, z + 0.3, back + 0.2, y + 0.09, z + 0.55, 0.35, 0])
        else:
            boxes = [[x + 0.06, y - 0.01, GROUND_M, x + 0.08, y + 0.01, z, 0.3, 0]]
        return pose, (half[0], half[1], margin_m, self.square_m), np.array([_WALL, *boxes], float)


@njit(cache=True, inline="always")
def _trace(start: tuple, ray: tuple, parts: tuple) -> tuple[float, float]:
    """The distance to the first surface (0 for none), and its albedo."""
    pose, (half_x, half_y, margin, square), boxes = parts
    nearest, albedo = 80.0, 0.0
    if ray[2] < -0.02:
        nearest = (GROUND_M - start[2]) / ray[2]
        bay = (start[1] + nearest * ray[1]) / 2.5
        albedo = 0.6 if bay - math.floor(bay) < 0.05 else 0.1  # the lines of a car park
    step = (1 / (ray[0] + 1e-12), 1 / (ray[1] + 1e-12), 1 / (ray[2] + 1e-12))
    for box in range(len(boxes)):
        enter, leave = 0.0, nearest
        for axis in range(3):
            one = (boxes[box, axis] - start[axis]) * step[axis]
            other = (boxes[box, axis + 3] - start[axis]) * step[axis]
            enter, leave = max(enter, min(one, other)), min(leave, max(one, other))
        if 0 < enter < leave:
            nearest, albedo = enter, boxes[box, 6]
            if boxes[box, 7]:
                leaf = int(ray[1] * 150 + 999) * 7919 + int(ray[2] * 150 + 999) * 104729
                nearest += 0.3 * (leaf * leaf % 1009) / 1009
                albedo *= 2 * (leaf * leaf % 997) / 997
    offset = (pose[0, 3] - start[0], pose[1, 3] - start[1], pose[2, 3] - start[2])
    distance = _along(pose, 2, offset) / (_along(pose, 2, ray) + 1e-12)
    x = distance * _along(pose, 0, ray) - _along(pose, 0, offset)
    y = distance * _along(pose, 1, ray) - _along(pose, 1, offset)
    if 0 < distance < nearest and abs(x) < half_x + margin and abs(y) < half_y + margin:
        odd = (int((x + half_x) / square) + int((y + half_y) / square)) % 2
        return distance, _DARK if abs(x) < half_x and abs(y) < half_y and not odd else _LIGHT
    return (nearest if albedo else 0.0), albedo


@njit(cache=True, inline="always")
def _along(pose: np.ndarray, axis: int, vector: tuple) -> float:
    return pose[0, axis] * vector[0] + pose[1, axis] * vector[1] + pose[2, axis] * vector[2]


@njit(cache=True, inline="always")
def _subrays(start: tuple, ray: tuple, parts: tuple) -> int:
    """One ray is enough where the board is not near."""
    pose, (half_x, half_y, margin, _), _ = parts
    x, y, z = pose[0, 3] - start[0], pose[1, 3] - start[1], pose[2, 3] - start[2]
    miss2 = x * x + y * y + z * z - (x * ray[0] + y * ray[1] + z * ray[2]) ** 2
    return _SUBRAYS if miss2 < (half_x + margin + 0.03) ** 2 + (half_y + margin + 0.03) ** 2 else 1


@njit(cache=True, inline="always")
def _spot(index: int, count: int, u: float, v: float) -> tuple[float, float]:
    """A point of a Fibonacci lattice over the unit square about 0, shifted at random by (u, v)."""
    u, v = u + index / count, v + index * 5 / count
    return u - math.floor(u) - 0.5, v - math.floor(v) - 0.5


@njit(cache=True, fastmath=True, error_model="numpy")
def _photograph(rays: np.ndarray, lidar_from_camera: np.ndarray, parts: tuple, seed: int) -> np.ndarray:
    np.random.seed(seed)
    light = np.zeros(rays.shape[:2], np.float32)
    start = (lidar_from_camera[0, 3], lidar_from_camera[1, 3], lidar_from_camera[2, 3])
    axes = lidar_from_camera.T
    for row in range(len(rays) - 1):
        for column in range(rays.shape[1] - 1):
            if min(rays[row, column, 2], rays[row, column + 1, 2], rays[row + 1, column, 2]) == 0:
                continue
            own = (rays[row, column, 0], rays[row, column, 1], rays[row, column, 2])
            ray = (_along(axes, 0, own), _along(axes, 1, own), _along(axes, 2, own))
            count = _subrays(start, ray, parts)
            u, v = (np.random.rand(), np.random.rand()) if count > 1 else (0.5, 0.5)
            for index in range(count):
                right, down = _spot(index, count, u, v)
                rest = 1 - right - down
                bent = (
                    rest * own[0] + right * rays[row, column + 1, 0] + down * rays[row + 1, column, 0],
                    rest * own[1] + right * rays[row, column + 1, 1] + down * rays[row + 1, column, 1],
                    rest * own[2] + right * rays[row, column + 1, 2] + down * rays[row + 1, column, 2],
                )
                ray = (_along(axes, 0, bent), _along(axes, 1, bent), _along(axes, 2, bent))
                light[row, column] += (_trace(start, ray, parts)[1] or 0.9) / count
    return light


@njit(cache=True, fastmath=True, error_model="numpy")
def _scan(
    directions: np.ndarray, parts: tuple, full_scale: float, jitter_deg: float, seed: int
) -> np.ndarray:
    np.random.seed(seed)
    cloud = np.zeros((len(directions), 4), np.float32)
    start = (0.0, 0.0, 0.0)
    for point in range(len(directions)):
        x, y, z = directions[point, 0], directions[point, 1], directions[point, 2]
        count = _subrays(start, (x, y, z), parts)
        u, v, off_left, off_up = 0.5, 0.5, 0.0, 0.0
        if count > 1:
            u, v = np.random.rand(), np.random.rand()
            off_left, off_up = jitter_deg * np.random.randn(), jitter_deg * np.random.randn()
        energy = moment = 0.0
        for index in range(count):
            left, up = _spot(index, count, u, v)
            left, up = math.radians(off_left + left * BEAM_DEG[0]), math.radians(off_up + up * BEAM_DEG[1])
            ray = (x - left * y - up * z * x, y + left * x - up * z * y, z + up * (1 - z * z))
            distance, albedo = _trace(start, ray, parts)
            if distance:
                energy += albedo / count
                moment += albedo / count * distance
        if energy:
            late_m = DARK_BIAS_M * max(1 - energy / _LIGHT, 0)
            distance = moment / energy + late_m + RANGE_NOISE_M * np.random.randn()
            reflectivity = energy * full_scale * (1 + 0.08 * np.random.randn()) + 2 * np.random.randn()
            cloud[point, 0], cloud[point, 1], cloud[point, 2] = x * distance, y * distance, z * distance
            cloud[point, 3] = min(max(round(reflectivity), 0), 255)
    return cloud
