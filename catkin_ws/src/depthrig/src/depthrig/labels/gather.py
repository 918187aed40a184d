"""Dense labels: the points of a second or so around the exposure, each where the camera saw it."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from depthrig.core.camera import Camera
from depthrig.core.projection import render_depth
from depthrig.core.transforms import invert
from depthrig.labels.first_pass import HALF_WINDOW_S, Label
from depthrig.labels.movers import Mover, carry, find_movers
from depthrig.labels.occlusion import MANY_SWEEPS, covers
from depthrig.labels.odometry import CONFIDENT, Odometry, smooth
from depthrig.labels.sweep import FREE, SAME, Sweep, cell_of, index_points, least_depths, view_reach
from depthrig.labels.trajectory import move, point

REACH_S = 0.9
_MOST_SWEEPS = 20  # to each side
_SHORT_REACH_S = 0.35  # with no gyro or no per-point time
_MOVER_REACH_S, _MOVER_SHADOW_S = 0.13, 0.3  # as labels, and to hide what is behind
_SLOW_MPS = 3.0
_WITNESS_REACH_S = 0.15  # the rays that vouch for the space around a label
_WITNESSES = (-4, -2, -1, 1, 2, 4)  # the sweeps that judge each sweep
MARGIN_S = REACH_S + 0.45  # of scans that a frame needs on either side


@dataclass(frozen=True, eq=False)
class Points:
    """A sweep's points in its own frame, with what is known of each."""

    sweep: Sweep
    velocities: np.ndarray  # (M, 3) of the movers, in the sweep's frame
    owners: np.ndarray  # (N,) each point's row of `velocities`; -1 for the still world
    lifetimes: np.ndarray  # (N,) for how many seconds it can stand as a label; negative for never

    def at_exposure(
        self, camera_from_world: np.ndarray, time: float, reach_s: float, least: np.ndarray, out: tuple
    ) -> int:
        """Fill `out`, an array of points and one of ages, from the start. Returns how many there are."""
        sweep = self.sweep
        pose, delay = camera_from_world @ sweep.pose, sweep.time - time
        return _at_exposure(
            sweep.xyz,
            sweep.times,
            self.owners,
            self.velocities,
            self.lifetimes,
            pose,
            delay,
            reach_s,
            least,
            *out,
        )


@dataclass(frozen=True, eq=False)
class Cloud:
    """What the camera sees at one exposure."""

    xyz: np.ndarray  # (N, 3) float32, in the camera's frame
    label: Label


class Gatherer:
    """Smooths a tracked run of sweeps, and then labels any moment within it."""

    def __init__(self, odometry: Odometry, view: Camera) -> None:
        smooth(odometry)
        self.odometry, self._view, self._sweeps = odometry, view, odometry.sweeps
        self._judged: dict[int, tuple[np.ndarray, np.ndarray, list[Mover]]] = {}
        self._points: dict[int, Points] = {}

    def _movers_near(self, k: int) -> list[Mover]:
        """Those found in sweep k, and then in its neighbours, as any one sweep may miss some."""
        return [mover for j in self._linked(k, (0, -1, 1, -2, 2)) for mover in self._judge(j)[2]]

    def points(self, k: int) -> Points:
        if k not in self._points:
            sweep, (same, free, _), movers = self._sweeps[k], self._judge(k), self._movers_near(k)
            owners = carry(sweep.xyz.copy(), sweep.times, sweep.pose, sweep.time, movers)
            velocities = np.reshape([mover.velocity for mover in movers], (-1, 3)) @ sweep.pose[:3, :3]
            reach_s = REACH_S if sweep.timed and self.odometry.has_gyro(sweep) else _SHORT_REACH_S
            lifetimes = np.where(same > 2 * free, reach_s, np.where(free < 2, HALF_WINDOW_S, -1))
            lifetimes[owners >= 0] = _MOVER_REACH_S
            owners[(same >= 4) & (free == 0)] = -1  # a box may take in the corner of a parked car
            self._points[k] = Points(sweep, velocities, owners, lifetimes.astype(np.float32))
        return self._points[k]

    def gather(self, time: float) -> Cloud | None:
        """None where the odometry is too weak to gather anything."""
        odometry, view = self.odometry, self._view
        sweep = odometry.sweep_at(time)
        if sweep is None or sweep.confidence < CONFIDENT:
            return None
        witnesses, _ = self._collect(sweep, time, _WITNESS_REACH_S, np.zeros(odometry.shape, np.float32))
        xyz, ages = self._collect(
            sweep, time, REACH_S, least_depths(index_points(witnesses, odometry.shape)[0])
        )
        # A car that has just started or stopped was taken for part of the still world a moment ago.
        slow = [
            mover for mover in self._movers_near(sweep.number) if np.linalg.norm(mover.velocity) < _SLOW_MPS
        ]
        if slow:
            pose = odometry.trajectory.pose(time)
            rows = np.flatnonzero((carry(xyz, 0 * ages, pose, time, slow[:3]) < 0) | (ages <= _MOVER_REACH_S))
            xyz, ages = xyz.take(rows, axis=0), ages[rows]
        rows = np.flatnonzero((covers(xyz, view_reach(view), MANY_SWEEPS) == 0) & (ages >= 0))
        xyz = xyz.take(rows, axis=0)
        label = Label(
            render_depth(view, np.eye(4), xyz),
            "lidar+gyro" if odometry.has_gyro(sweep) else "lidar",
            max(round(2e3 * float(ages.max(initial=0)), -1), 2e3 * HALF_WINDOW_S),
            round(sweep.confidence, 2),
            round(float(np.linalg.norm(odometry.trajectory.velocity(sweep.number))), 2),
        )
        return Cloud(xyz, label)

    def _collect(
        self, sweep: Sweep, time: float, reach_s: float, least: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The points taken within reach of a time, in the camera's frame then, and their ages."""
        camera_from_world, count = invert(self.odometry.trajectory.pose(time)), 0
        linked = self._linked(sweep.number, range(-_MOST_SWEEPS, _MOST_SWEEPS + 1))
        near = [k for k in linked if abs(self._sweeps[k].time - time) < reach_s + HALF_WINDOW_S]
        size = sum(len(self._sweeps[k].xyz) for k in near)
        xyz, ages = np.empty((size, 3), np.float32), np.empty(size, np.float32)
        for k in near:
            count += self.points(k).at_exposure(
                camera_from_world, time, reach_s, least, (xyz[count:], ages[count:])
            )
        return xyz[:count], ages[:count]

    def _linked(self, k: int, steps: tuple[int, ...] | range) -> list[int]:
        """The sweeps so many steps from k, if good odometry leads all the way to them."""
        sweeps = self._sweeps
        return [
            k + step
            for step in steps
            if 0 <= k + step < len(sweeps)
            and all(
                sweep.confidence >= CONFIDENT for sweep in sweeps[min(k, k + step) : max(k, k + step) + 1]
            )
        ]

    def _judge(self, k: int) -> tuple[np.ndarray, np.ndarray, list[Mover]]:
        """How many other sweeps saw a surface at each point, how many saw through it, and the movers."""
        if k not in self._judged:
            sweep = self._sweeps[k]
            same, free = np.zeros((2, len(sweep.xyz)), np.uint8)
            for j in self._linked(k, _WITNESSES):
                verdict = self._sweeps[j].judge(sweep)
                same += verdict == SAME
                free += verdict == FREE
            neighbours = [self._sweeps[j] for j in self._linked(k, (-1, 1))]
            self._judged[k] = same, free, find_movers(sweep, free > 0, neighbours, self.odometry.down)
        return self._judged[k]


@njit(cache=True, nogil=True, fastmath=True)
def _at_exposure(
    xyz: np.ndarray,
    times: np.ndarray,
    owners: np.ndarray,
    velocities: np.ndarray,
    lifetimes: np.ndarray,
    pose: np.ndarray,
    delay: float,
    reach_s: float,
    least: np.ndarray,
    moved: np.ndarray,
    ages: np.ndarray,
) -> int:
    """Points nearer than `least` allows are left out. One that may only hide others gets the age -1."""
    count = 0
    for i in range(len(xyz)):
        age, k = times[i] + delay, owners[i]
        if abs(age) > min(max(lifetimes[i], _WITNESS_REACH_S if k < 0 else _MOVER_SHADOW_S), reach_s):
            continue
        x, y, z = point(xyz, i)
        if k >= 0:
            x, y, z = x - velocities[k, 0] * age, y - velocities[k, 1] * age, z - velocities[k, 2] * age
        x, y, z = move(pose, x, y, z)
        row, column = cell_of(least, x, y, z)
        if row >= 0:
            moved[count, 0], moved[count, 1], moved[count, 2] = x, y, z
            ages[count] = abs(age) if abs(age) <= lifetimes[i] else -1
            count += z >= least[row, column]
    return count
