"""The rig's motion, from planes that successive sweeps share and from the gyro."""

import copy
from collections import deque
from collections.abc import Iterable

import numpy as np
from numba import njit

from depthrig.core.camera import Camera
from depthrig.core.scan import SECOND_NS, Imu, Scan, join_scans
from depthrig.labels.planes import find_planes, match_planes, speed_correction
from depthrig.labels.sweep import NEAREST_M, Sweep, grid_shape
from depthrig.labels.trajectory import TICKS, Matches, Trajectory

CONFIDENT = 0.5
_SHORTEST_SWEEP_S = 0.08  # quicker scans are joined
_LONGEST_GAP_S = 0.45  # from the end of one sweep to the end of the next
_USUAL_SWEEP_S = 0.1
_IMU_SAMPLES = 20_000
_GYRO_GAP_S = 0.03
_BIAS_SIGMA, _BIAS_DRIFT = 0.01, 2e-4  # rad/s: at first, and from one sweep to the next
_LIVE_SPACING, _FINE_SPACING = 6, 4
_BASELINES = (1, 2, 4, 6)  # sweeps between the sightings that smoothing compares
_RECHECK_EVERY = 10
_COASTING = 0.75  # what is left of the confidence after a sweep that adds none


class Odometry:
    """Follows one unbroken run of sweeps; after a gap it starts again, with a new trajectory."""

    def __init__(self, camera_from_lidar: np.ndarray, view: Camera, imu: Iterable[Imu] = ()) -> None:
        self.camera_from_lidar, self.shape = camera_from_lidar, grid_shape(view)
        self._origin_ns: int | None = None
        self._tracked = 0  # sweeps from which the gyro's bias has been learnt
        self.sweeps: list[Sweep] = []
        self.scans_seen = 0
        self.trajectory = Trajectory(0.0)
        self.down = np.array([0.0, 1.0, 0.0])  # the road's normal in the camera's frame
        self._imu: deque[Imu] = deque(imu, maxlen=_IMU_SAMPLES)
        self._parts: list[Scan] = []
        self._matches: list[Matches] = []

    def seconds(self, time_ns: int) -> float:
        """A time as the trajectory counts it."""
        self._origin_ns = time_ns if self._origin_ns is None else self._origin_ns
        return (time_ns - self._origin_ns) / SECOND_NS

    def add_imu(self, sample: Imu) -> None:
        self._imu.append(sample)

    def add_scan(self, scan: Scan) -> None:
        """Track a cleaned scan."""
        if not len(scan):
            return
        self.scans_seen += 1
        if self._parts and (
            scan.offset_ns is None or scan.stamp_ns - self._parts[0].stamp_ns > SECOND_NS // 4
        ):
            self._parts = []
        self._parts.append(scan)
        scan = join_scans(self._parts, self._parts[0].stamp_ns) if len(self._parts) > 1 else scan
        start_ns, end_ns = scan.span_ns
        timed, end = scan.offset_ns is not None, self.seconds(end_ns)
        fresh = not self.sweeps or self._is_gap(end)
        # Under an open sky the echoes fill only a part of each sweep, so it counts from the one before.
        if (
            timed
            and end - (self.seconds(start_ns) if fresh else self.trajectory.times[-1]) < _SHORTEST_SWEEP_S
        ):
            return
        self._parts = []
        if fresh:
            self.trajectory = Trajectory(self.seconds(start_ns) - (0 if timed else _USUAL_SWEEP_S))
            self.sweeps, self._matches, self._tracked = [], [], 0
        self.trajectory.extend(end, self._turns(self.trajectory.times[-1], end))
        middle_ns = (start_ns + end_ns) // 2
        offsets_ns = np.zeros(len(scan), np.int64) if scan.offset_ns is None else scan.offset_ns
        raw, times, reflectivity = _ahead(
            scan.xyz, offsets_ns, scan.reflectivity, middle_ns - scan.stamp_ns, self.camera_from_lidar
        )
        sweep = Sweep(self.trajectory.last, raw, times, self.seconds(middle_ns), reflectivity, timed)
        self._place(sweep)
        self.sweeps.append(sweep)
        if len(self.sweeps) > 1:
            self._track(sweep, self.sweeps[-2])

    def is_cut_off_from(self, scan: Scan) -> bool:
        """Would this scan start a new run?"""
        return bool(self.sweeps) and self._is_gap(self.seconds(scan.span_ns[1]))

    def _is_gap(self, end: float) -> bool:
        return not 1e-3 < end - self.trajectory.times[-1] < _LONGEST_GAP_S

    def forget(self, keep: int) -> None:
        del self.sweeps[:-keep]
        if self.sweeps:
            self.trajectory.forget_before(self.sweeps[0].number)

    def sweep_at(self, time: float) -> Sweep | None:
        """The sweep nearest to a time, if there is one near and it could be compared with another."""
        nearest = min(self.sweeps, key=lambda sweep: abs(sweep.time - time), default=None)
        return nearest if nearest and len(self.sweeps) > 1 and abs(nearest.time - time) < 0.15 else None

    def is_sure_at(self, time: float) -> bool:
        return (sweep := self.sweep_at(time)) is not None and sweep.confidence >= CONFIDENT

    def on_the_spot(self, sweep: Sweep) -> Sweep:
        """A copy of a sweep, placed by the rig's turns alone."""
        placed = copy.copy(sweep)
        placed.place(self.trajectory.on_the_spot(), self.camera_from_lidar, self.shape)
        return placed

    def has_gyro(self, sweep: Sweep) -> bool:
        return bool(self.trajectory.has_gyro[sweep.number - self.trajectory.first])

    def _place(self, sweep: Sweep) -> None:
        sweep.place(self.trajectory, self.camera_from_lidar, self.shape)

    def _turns(self, start: float, end: float) -> np.ndarray | None:
        """The rotation since `start`, at each tick, if a gyro with the LiDAR's axes covers the time."""
        while len(self._imu) > 1 and self.seconds(self._imu[1].stamp_ns) <= start:
            self._imu.popleft()
        rows = []
        for sample in self._imu:
            rows.append((self.seconds(sample.stamp_ns), *sample.gyro, *sample.accel))
            if rows[-1][0] >= end:
                break
        if len(rows) < 4:
            return None
        turns = _integrate(np.array(rows, float), self.camera_from_lidar, start, end)
        return turns if np.isfinite(turns).all() else None

    def _track(self, sweep: Sweep, before: Sweep) -> None:
        trajectory, earlier = self.trajectory, self._matches
        if before.confidence < CONFIDENT or sweep.number % _RECHECK_EVERY == 0:
            speed = float(trajectory.velocity(sweep.number) @ sweep.pose[:3, 2])
            if change := speed_correction(sweep, before, speed):
                trajectory.speed_up(before.number, change)
                earlier = []
                self._place(before)
                self._place(sweep)
        bias_sigma = _BIAS_DRIFT
        if before.confidence >= CONFIDENT:
            self._tracked += 1
            bias_sigma += _BIAS_SIGMA / self._tracked**1.5
        for _ in range(4):
            guess, turned = trajectory.velocity(sweep.number), trajectory.knots[-1, :3, :3].copy()
            match = match_planes(find_planes(sweep, _LIVE_SPACING), sweep, before)
            inliers = trajectory.adjust([*earlier, match], before.number - len(earlier), bias_sigma)[-1]
            surprise = np.abs(trajectory.velocity(sweep.number) - guess).max()
            surprise += 100 * np.abs(trajectory.knots[-1, :3, :3] - turned).max()
            if surprise < 1.0:
                break
            self._place(before)
            self._place(sweep)
        self._matches = [match]
        before.pose, sweep.pose = trajectory.poses(np.array([before.time, sweep.time]))
        support = _confidence(match.sightings[inliers, 0], match.normals[inliers], self.down)
        sweep.confidence = max(support, _COASTING * before.confidence)
        if before.number == 0:
            before.confidence = sweep.confidence


def smooth(odometry: Odometry) -> None:
    """Adjust the whole trajectory at once, against sweeps both near and far in time, and place them anew."""
    sweeps, trajectory = odometry.sweeps, odometry.trajectory
    for sweep in sweeps:
        sweep.place(trajectory, odometry.camera_from_lidar, odometry.shape)
    matches = []
    for k, sweep in enumerate(sweeps[1:], 1):
        planes = find_planes(sweep, _FINE_SPACING)
        matches += [match_planes(planes, sweep, sweeps[k - back]) for back in _BASELINES if back <= k]
    if not matches:
        return
    support = np.zeros(len(sweeps))
    bias_sigma = _BIAS_SIGMA if sum(sweep.confidence >= CONFIDENT for sweep in sweeps) > 5 else _BIAS_DRIFT
    for match, inliers in zip(matches, trajectory.adjust(matches, trajectory.first, bias_sigma), strict=True):
        if match.first - match.second == 1:
            k = match.first - trajectory.first
            support[k] = _confidence(match.sightings[inliers, 0], match.normals[inliers], odometry.down)
    support[0], numbers = support[1], np.arange(len(sweeps))
    for k, sweep in enumerate(sweeps):
        sweep.confidence = float((support * _COASTING ** np.abs(numbers - k)).max())
        sweep.place(trajectory, odometry.camera_from_lidar, odometry.shape)


@njit(cache=True, nogil=True)
def _ahead(
    xyz: np.ndarray, offsets_ns: np.ndarray, reflectivity: np.ndarray, middle_ns: int, pose: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points in front of the camera, with their times in seconds after the middle."""
    kept, times = np.empty((len(xyz), 3), np.float32), np.empty(len(xyz), np.float32)
    brightness, count = np.empty(len(xyz), np.uint8), 0
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        kept[count, 0], kept[count, 1], kept[count, 2] = x, y, z
        times[count], brightness[count] = (offsets_ns[i] - middle_ns) * 1e-9, reflectivity[i]
        depth = pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3]
        count += (depth > NEAREST_M) & (3 * depth > abs(pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z))
    return kept[:count], times[:count], brightness[:count]


@njit(cache=True, nogil=True)
def _integrate(samples: np.ndarray, pose: np.ndarray, start: float, end: float) -> np.ndarray:
    """Rows of time, gyro and accelerometer to rotation vectors in the camera's frame; NaN if unusable."""
    turns, step = np.zeros((TICKS, 3)), (end - start) / (TICKS - 1)
    up, force, k = 0.0, 0.0, 0
    for sample in samples:
        up -= pose[1, 0] * sample[4] + pose[1, 1] * sample[5] + pose[1, 2] * sample[6]
        force += (sample[4] ** 2 + sample[5] ** 2 + sample[6] ** 2) ** 0.5
    for tick in range(1, TICKS):
        time = start + (tick - 0.5) * step
        while k < len(samples) - 2 and samples[k + 1, 0] < time:
            k += 1
        early, late = samples[k], samples[k + 1]
        # An IMU that does not feel gravity pull down the picture is not aligned with the LiDAR.
        if min(abs(time - early[0]), abs(time - late[0])) > _GYRO_GAP_S or not up > 0.7 * force:
            turns[tick, 0] = np.nan
            break
        blend = min(max((time - early[0]) / max(late[0] - early[0], 1e-6), 0.0), 1.0)
        for i in range(3):
            turns[tick, i] = turns[tick - 1, i]
            for j in range(3):
                turns[tick, i] += step * pose[i, j] * (early[1 + j] + blend * (late[1 + j] - early[1 + j]))
    return turns


@njit(cache=True, nogil=True)
def _confidence(places: np.ndarray, normals: np.ndarray, down: np.ndarray) -> float:
    """How well planes pin down all three directions. Also nudges `down` towards the road's normal.

    The busiest spot does not count towards the forward direction: it may be the car ahead.
    """
    facing, sideways, level = np.empty(len(places), np.int64), 0, 0
    count, crowd = 0, 0
    for i in range(len(places)):
        facing[count] = i
        count += abs(normals[i, 2]) > 0.4
        sideways += abs(normals[i, 0]) > 0.4
        level += abs(normals[i, 1]) > 0.4
        if abs(normals[i, 1]) > 0.97 and places[i, 1] > 0.5:
            for j in range(3):
                down[j] += 0.005 * (normals[i, j] * np.sign(normals[i, 1]) - down[j])
    for i in facing[:count]:
        near = 0
        for j in facing[:count]:
            near += abs(places[i, 0] - places[j, 0]) < 2 and abs(places[i, 2] - places[j, 2]) < 3
        crowd = max(crowd, near)
    return min(min(count - crowd, sideways, level) / 6, 1.0)
