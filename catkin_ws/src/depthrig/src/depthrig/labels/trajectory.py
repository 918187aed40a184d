"""The camera's path: a pose at the end of each sweep, and between them a straight line and the gyro's turns.

Times are float seconds from the caller's origin. The world is the camera's frame at the first knot.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

TICKS = 21  # poses a sweep, between which points are interpolated
_VELOCITY_STEP_MPS = 0.3  # how much the velocity usually changes from one sweep to the next
_LOST_MPS = 3.0  # no car does this: the speed was lost and has been found again
_RATE_STEP = 0.06  # the same for the rate of turn, in rad/s, with no gyro
_GYRO_NOISE, _GYRO_SCALE_ERROR = 1e-3, 0.005
_NARROWING = (8.0, 3.0, 1.5, 1.0)  # the robust loss starts wide, so that a poor guess still finds its planes
INLIER = 3.0  # standard deviations


class Matches(NamedTuple):
    """Pieces of plane that two sweeps both saw, in the camera's frame at the time of each sighting."""

    first: int  # the sweeps' numbers
    second: int
    sightings: np.ndarray  # (M, 2, 4): x, y, z, time
    normals: np.ndarray  # (M, 3), in the frame of the first sighting
    sigmas_m: np.ndarray  # (M,)


class Trajectory:
    """Sweep n runs from knot n to knot n + 1. Numbers stay the same when old knots are forgotten."""

    def __init__(self, start: float) -> None:
        self.first = 0
        self.times = np.array([start])
        self.knots = np.eye(4)[None].copy()  # world_from_camera
        self.turns = np.zeros((0, TICKS, 3))  # the gyro's rotation vector since each sweep began, else zeros
        self.has_gyro = np.zeros(0, bool)
        self.gyro_bias = np.zeros(3)

    @property
    def last(self) -> int:
        """The newest sweep's number."""
        return self.first + len(self.turns) - 1

    def extend(self, end: float, turns: np.ndarray | None) -> None:
        """Add a sweep, guessing that the car carries on as it was."""
        span, step = end - self.times[-1], np.eye(4)
        if len(self.turns):
            before, now = self.knots[-2:]
            stretch = span / (self.times[-1] - self.times[-2])
            step[:3, :3] = _exp(_log(before[:3, :3].T @ now[:3, :3]) * stretch)
            step[:3, 3] = before[:3, :3].T @ (now[:3, 3] - before[:3, 3]) * stretch
        if turns is not None:
            step[:3, :3] = _exp(turns[-1] - self.gyro_bias * span)
        self.times = np.append(self.times, end)
        self.knots = np.concatenate([self.knots, [self.knots[-1] @ step]])
        self.turns = np.concatenate([self.turns, [np.zeros((TICKS, 3)) if turns is None else turns]])
        self.has_gyro = np.append(self.has_gyro, turns is not None)

    def forget_before(self, number: int) -> None:
        if (count := number - self.first) > 0:
            self.first, self.times, self.knots = number, self.times[count:], self.knots[count:]
            self.turns, self.has_gyro = self.turns[count:], self.has_gyro[count:]

    def span(self, number: int) -> tuple[float, float]:
        return self.times[number - self.first], self.times[number - self.first + 1]

    def velocity(self, number: int) -> np.ndarray:
        """In the world's frame, during a sweep."""
        k = number - self.first
        return (self.knots[k + 1, :3, 3] - self.knots[k, :3, 3]) / (self.times[k + 1] - self.times[k])

    def speed_up(self, number: int, change_mps: float) -> None:
        """Add to the speed along the camera's z, from the start of a sweep on."""
        k = number - self.first
        self.knots[k:, :3, 3] += np.outer(self.times[k:] - self.times[k], self.knots[-2, :3, 2] * change_mps)

    def on_the_spot(self) -> "Trajectory":
        """The same turns with no travel, which makes a world that rides along with the rig."""
        turning = copy.copy(self)
        turning.knots = self.knots.copy()
        turning.knots[:, :3, 3] = 0
        return turning

    def poses(self, times: np.ndarray) -> np.ndarray:
        """world_from_camera, (N, 4, 4). Beyond either end the motion is continued."""
        return _poses(self.times, self.knots, self.turns, times)

    def pose(self, time: float) -> np.ndarray:
        return self.poses(np.array([time]))[0]

    def adjust(self, matches: Sequence[Matches], fixed: int, bias_sigma: float) -> list[np.ndarray]:
        """Move the knots after number `fixed` so that matched planes coincide. Returns the inliers' masks."""
        size = 6 * len(self.times) + 3
        prior = _priors(self.times, self.knots, self.turns, self.has_gyro, self.gyro_bias, bias_sigma)
        blocks = []
        for match in matches:
            a, b = match.first - self.first, match.second - self.first
            columns = np.concatenate([np.arange(6 * a, 6 * a + 12), np.arange(6 * b, 6 * b + 12)])
            blocks.append((columns, *_linearise(self.times, self.knots, self.turns, a, b, *match[2:])))
        free, step = 6 * (max(fixed - self.first, 0) + 1), np.zeros(size)
        for width in _NARROWING:
            hessian, gradient = prior[0].copy(), prior[1].copy()
            for columns, jacobian, residuals in blocks:
                _add_matches(hessian, gradient, columns, jacobian, residuals, step[columns], INLIER * width)
            step[free:] = -np.linalg.solve(hessian[free:, free:], gradient[free:])
        _apply(self.knots, step)
        self.gyro_bias = self.gyro_bias + step[-3:]
        return [np.abs(residuals + step[cols] @ jacobian) < INLIER for cols, jacobian, residuals in blocks]


@njit(cache=True, nogil=True)
def _exp(vector: np.ndarray) -> np.ndarray:
    rotation = np.empty((3, 3))
    _rodrigues(vector[0], vector[1], vector[2], rotation)
    return rotation


@njit(cache=True, nogil=True)
def _rodrigues(x: float, y: float, z: float, out: np.ndarray) -> None:
    angle = math.sqrt(x * x + y * y + z * z) + 1e-30
    s, c = math.sin(angle) / angle, 2 * (math.sin(angle / 2) / angle) ** 2
    out[0, 0], out[0, 1], out[0, 2] = 1 - c * (y * y + z * z), c * x * y - s * z, c * x * z + s * y
    out[1, 0], out[1, 1], out[1, 2] = c * x * y + s * z, 1 - c * (x * x + z * z), c * y * z - s * x
    out[2, 0], out[2, 1], out[2, 2] = c * x * z - s * y, c * y * z + s * x, 1 - c * (x * x + y * y)


@njit(cache=True, nogil=True)
def _log(r: np.ndarray) -> np.ndarray:
    x, y, z = (r[2, 1] - r[1, 2]) / 2, (r[0, 2] - r[2, 0]) / 2, (r[1, 0] - r[0, 1]) / 2
    sine = math.sqrt(x * x + y * y + z * z) + 1e-30
    scale = math.atan2(sine, (r[0, 0] + r[1, 1] + r[2, 2] - 1) / 2) / sine
    return np.array([x * scale, y * scale, z * scale])


@njit(cache=True, nogil=True)
def _net_turn(knots: np.ndarray, k: int) -> np.ndarray:
    relative = np.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            for m in range(3):
                relative[i, j] += knots[k, m, i] * knots[k + 1, m, j]
    return _log(relative)


@njit(cache=True, nogil=True)
def _poses(times: np.ndarray, knots: np.ndarray, turns: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    poses, turn, vector, net, k = (
        np.zeros((len(wanted), 4, 4)),
        np.empty((3, 3)),
        np.empty(3),
        np.empty(3),
        -1,
    )
    for n in range(len(wanted)):
        if k < 0 or not times[k] <= wanted[n] <= times[k + 1]:
            k = min(max(np.searchsorted(times, wanted[n]) - 1, 0), len(turns) - 1)
            net = _net_turn(knots, k)
        share = (wanted[n] - times[k]) / (times[k + 1] - times[k])
        inside = min(max(share, 0.0), 1.0)
        tick = min(int(inside * (TICKS - 1)), TICKS - 2)
        blend = inside * (TICKS - 1) - tick
        for i in range(3):
            measured = turns[k, tick, i] * (1 - blend) + turns[k, tick + 1, i] * blend
            vector[i] = share * net[i] + measured - inside * turns[k, TICKS - 1, i]
        _rodrigues(vector[0], vector[1], vector[2], turn)
        for i in range(3):
            poses[n, i, 3] = knots[k, i, 3] + share * (knots[k + 1, i, 3] - knots[k, i, 3])
            for j in range(3):
                for m in range(3):
                    poses[n, i, j] += knots[k, i, m] * turn[m, j]
        poses[n, 3, 3] = 1.0
    return poses


@njit(cache=True, nogil=True, inline="always")
def point(xyz: np.ndarray, i: int) -> tuple[float, float, float]:
    """A row of a float32 array, in double precision."""
    return 1.0 * xyz[i, 0], 1.0 * xyz[i, 1], 1.0 * xyz[i, 2]


@njit(cache=True, nogil=True, inline="always")
def rotate(pose: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@njit(cache=True, nogil=True, inline="always")
def move(pose: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    x, y, z = rotate(pose, x, y, z)
    return x + pose[0, 3], y + pose[1, 3], z + pose[2, 3]


@njit(cache=True, nogil=True)
def _linearise(
    times: np.ndarray,
    knots: np.ndarray,
    turns: np.ndarray,
    a: int,
    b: int,
    sightings: np.ndarray,
    normals: np.ndarray,
    sigmas: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Distances between the sightings, in sigmas, and their slopes in the four knots' shifts and turns."""
    jacobian, residuals = np.empty((24, len(sigmas))), np.zeros(len(sigmas))
    poses = _poses(times, knots, turns, sightings[:, 0, 3].copy())
    others = _poses(times, knots, turns, sightings[:, 1, 3].copy())
    for m in range(len(sigmas)):
        nx, ny, nz = rotate(poses[m], normals[m, 0], normals[m, 1], normals[m, 2])
        for side in range(2):
            pose, k, gain = (others[m], b, -1 / sigmas[m]) if side else (poses[m], a, 1 / sigmas[m])
            x, y, z = rotate(pose, sightings[m, side, 0], sightings[m, side, 1], sightings[m, side, 2])
            residuals[m] += gain * (nx * (x + pose[0, 3]) + ny * (y + pose[1, 3]) + nz * (z + pose[2, 3]))
            share = (sightings[m, side, 3] - times[k]) / (times[k + 1] - times[k])
            slopes = (nx, ny, nz, y * nz - z * ny, z * nx - x * nz, x * ny - y * nx)
            for i in range(6):
                jacobian[12 * side + i, m] = gain * slopes[i] * (1 - share)
                jacobian[12 * side + 6 + i, m] = gain * slopes[i] * share
    return jacobian, residuals


@njit(cache=True, nogil=True, fastmath=True)
def _add_matches(
    hessian: np.ndarray,
    gradient: np.ndarray,
    columns: np.ndarray,
    jacobian: np.ndarray,
    residuals: np.ndarray,
    step: np.ndarray,
    width: float,
) -> None:
    """Add to the normal equations, weighting down the matches that are still far off after `step`."""
    weights, weighted = residuals.copy(), np.empty_like(residuals)
    for i in range(len(columns)):
        for m in range(len(residuals)):
            weights[m] += jacobian[i, m] * step[i]
    for m in range(len(residuals)):
        weights[m] = 1 / (1 + (weights[m] / width) ** 2) ** 2
    for i in range(len(columns)):
        for m in range(len(residuals)):
            weighted[m] = weights[m] * jacobian[i, m]
        gradient[columns[i]] += _dot(weighted, residuals)
        for j in range(i + 1):
            product = _dot(weighted, jacobian[j])
            hessian[columns[i], columns[j]] += product
            hessian[columns[j], columns[i]] += product * (j < i)


@njit(cache=True, nogil=True, fastmath=True)
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for m in range(len(a)):
        total += a[m] * b[m]
    return total


@njit(cache=True, nogil=True)
def _add_row(
    hessian: np.ndarray, gradient: np.ndarray, columns: tuple, slopes: tuple, residual: float, sigma: float
) -> None:
    for i in range(len(columns)):
        gradient[columns[i]] += slopes[i] * residual / sigma**2
        for j in range(len(columns)):
            hessian[columns[i], columns[j]] += slopes[i] * slopes[j] / sigma**2


@njit(cache=True, nogil=True)
def _priors(
    times: np.ndarray,
    knots: np.ndarray,
    turns: np.ndarray,
    has_gyro: np.ndarray,
    bias: np.ndarray,
    bias_sigma: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Normal equations that say: a car changes its motion slowly, and turns as its gyro reads."""
    size = 6 * len(times) + 3
    hessian, gradient, rates = np.zeros((size, size)), np.zeros(size), np.zeros((len(turns), 3))
    for i in range(size):
        hessian[i, i] = 1 / bias_sigma**2 if i >= size - 3 else 0.1
    for k in range(len(turns)):
        hz, net, pose = 1 / (times[k + 1] - times[k]), _net_turn(knots, k), knots[k]
        rates[k, 0], rates[k, 1], rates[k, 2] = rotate(pose, net[0] * hz, net[1] * hz, net[2] * hz)
        if has_gyro[k]:
            read = turns[k, TICKS - 1]
            gyro = rotate(pose, read[0] * hz - bias[0], read[1] * hz - bias[1], read[2] * hz - bias[2])
            for i in range(3):
                columns = (6 * k + 3 + i, 6 * k + 9 + i, size - 3, size - 2, size - 1)
                slopes = (-hz, hz, pose[i, 0], pose[i, 1], pose[i, 2])
                sigma = _GYRO_NOISE + _GYRO_SCALE_ERROR * abs(gyro[i])
                _add_row(hessian, gradient, columns, slopes, rates[k, i] - gyro[i], sigma)
        for i in range(3 if k else 0):
            before = 1 / (times[k] - times[k - 1])
            bend, c = (before, -before - hz, hz), 6 * k + i
            change = bend[0] * knots[k - 1, i, 3] + bend[1] * knots[k, i, 3] + bend[2] * knots[k + 1, i, 3]
            if abs(change) < _LOST_MPS:
                _add_row(hessian, gradient, (c - 6, c, c + 6), bend, change, _VELOCITY_STEP_MPS)
            _add_row(
                hessian, gradient, (c - 3, c + 3, c + 9), bend, rates[k, i] - rates[k - 1, i], _RATE_STEP
            )
    return hessian, gradient


@njit(cache=True, nogil=True)
def _apply(knots: np.ndarray, step: np.ndarray) -> None:
    for k in range(len(knots)):
        turn = _exp(step[6 * k + 3 : 6 * k + 6])
        for j in range(3):
            knots[k, 0, j], knots[k, 1, j], knots[k, 2, j] = rotate(
                turn, knots[k, 0, j], knots[k, 1, j], knots[k, 2, j]
            )
            knots[k, j, 3] += step[6 * k + j]
