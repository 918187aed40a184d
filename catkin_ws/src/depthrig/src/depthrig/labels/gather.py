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
from depthrig.labels.sweep import FREE, SAME, UNSEEN, Sweep, index_points, verdicts, view_reach
from depthrig.labels.trajectory import move

REACH_S = 0.65
_SHORT_REACH_S = 0.35  # with no gyro or no per-point time
_MOVER_REACH_S = 0.16
_WITNESS_REACH_S = 0.1  # the rays that vouch for the space around a label
_WITNESSES = (-4, -2, -1, 1, 2, 4)  # the sweeps that judge each sweep
MARGIN_S = REACH_S + 0.45  # of scans that a frame needs on either side


@dataclass(frozen=True, eq=False)
class Points:
    """A sweep's points in its own frame, with what is known of each."""

    sweep: Sweep
    velocities: np.ndarray  # (M + 1, 3) in the sweep's frame; the last is zero
    owners: np.ndarray  # (N,) each point's row of `velocities`; -1 for the still world
    lifetimes: np.ndarray  # (N,) for how many seconds it can stand as a label; negative for never

    def at_exposure(self, camera_from_world: np.ndarray, time: float) -> tuple[np.ndarray, ...]:
        sweep = self.sweep
        pose, delay = camera_from_world @ sweep.pose, sweep.time - time
        return _at_exposure(sweep.xyz, sweep.times, self.owners, self.velocities, self.lifetimes, pose, delay)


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

    def movers_near(self, k: int) -> list[Mover]:
        """Those found in sweep k, and then in its neighbours, as any one sweep may miss some."""
        return [mover for j in self._linked(k, (0, -1, 1, -2, 2)) for mover in self._judge(j)[2]]

    def points(self, k: int) -> Points:
        if k not in self._points:
            sweep, (same, free, _), movers = self._sweeps[k], self._judge(k), self.movers_near(k)
            owners = carry(sweep.xyz.copy(), sweep.times, sweep.pose, sweep.time, movers)
            velocities = np.array([*(mover.velocity for mover in movers), np.zeros(3)]) @ sweep.pose[:3, :3]
            reach_s = REACH_S if sweep.timed and self.odometry.has_gyro(sweep) else _SHORT_REACH_S
            lifetimes = np.where(same > 2 * free, reach_s, np.where(free < 2, HALF_WINDOW_S, -1))
            lifetimes[owners >= 0] = _MOVER_REACH_S
            self._points[k] = Points(sweep, velocities, owners, lifetimes.astype(np.float32))
        return self._points[k]

    def gather(self, time: float) -> Cloud | None:
        """None where the odometry is too weak to gather anything."""
        odometry, view = self.odometry, self._view
        sweep = odometry.sweep_at(time)
        if sweep is None or sweep.confidence < CONFIDENT:
            return None
        camera_from_world = invert(odometry.trajectory.pose(time))
        near = [
            k
            for k in self._linked(sweep.number, range(-8, 9))
            if abs(self._sweeps[k].time - time) < REACH_S + 0.05
        ]
        parts = [self.points(k).at_exposure(camera_from_world, time) for k in near]
        xyz, ages, trusted = (np.concatenate(column) for column in zip(*parts, strict=True))
        witness, _ = index_points(xyz[ages < _WITNESS_REACH_S], odometry.shape)
        verdict = verdicts(xyz, np.eye(4), witness, 1)
        present = np.flatnonzero((verdict != FREE) & (verdict != UNSEEN))
        xyz, ages, trusted = xyz.take(present, axis=0), ages[present], trusted[present]
        trusted &= covers(xyz, view_reach(view), MANY_SWEEPS) == 0
        xyz = xyz.take(np.flatnonzero(trusted), axis=0)
        label = Label(
            render_depth(view, np.eye(4), xyz),
            "lidar+gyro" if odometry.has_gyro(sweep) else "lidar",
            max(round(2e3 * float(ages[trusted].max(initial=0)), -1), 2e3 * HALF_WINDOW_S),
            round(sweep.confidence, 2),
            round(float(np.linalg.norm(odometry.trajectory.velocity(sweep.number))), 2),
        )
        return Cloud(xyz, label)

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
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sweep's points at the exposure, how far from it they were taken, and whether each may be a label."""
    moved, ages = np.empty_like(xyz), np.empty(len(xyz), np.float32)
    trusted, count = np.empty(len(xyz), np.bool_), 0
    for i in range(len(xyz)):
        age, v = times[i] + delay, velocities[owners[i]]
        if abs(age) <= max(lifetimes[i], _WITNESS_REACH_S):
            x, y, z = move(pose, xyz[i, 0] - v[0] * age, xyz[i, 1] - v[1] * age, xyz[i, 2] - v[2] * age)
            moved[count, 0], moved[count, 1], moved[count, 2] = x, y, z
            ages[count], trusted[count] = abs(age), abs(age) <= lifetimes[i]
            count += 1
    return moved[:count], ages[:count], trusted[:count]
