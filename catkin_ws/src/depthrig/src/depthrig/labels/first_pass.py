"""The labels made while driving: one window of points, each moved to the moment of the exposure."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.projection import render_depth
from depthrig.core.scan import HALF_WINDOW_NS, SECOND_NS, Imu, Scan
from depthrig.core.transforms import invert
from depthrig.labels.movers import CLOSING_MPS, FASTEST_MPS, Mover, carry, movers_between
from depthrig.labels.occlusion import ONE_SWEEP, covers, seen_by_both
from depthrig.labels.odometry import CONFIDENT, Odometry
from depthrig.labels.sweep import straighten, view_reach
from depthrig.labels.trajectory import TICKS

HALF_WINDOW_S = HALF_WINDOW_NS / SECOND_NS
_SHORT_HALF_WINDOW_S = 0.025
_STILL_M, _STILL_RAD = 0.02, 7e-4  # less motion than this in half a window is left alone
_WAITING_SCANS = 150
_MOVER_MEMORY_S = 0.25
_TICK_TIMES = np.linspace(-HALF_WINDOW_S, HALF_WINDOW_S, TICKS)


@dataclass(frozen=True, eq=False)
class Label:
    depth: np.ndarray  # uint16, in the view
    motion: str  # how the points were moved to the exposure: "lidar+gyro", "lidar", "gyro" or "none"
    window_ms: float
    confidence: float | None = None  # in the odometry, from 0 to 1
    speed_mps: float | None = None  # None when the odometry is weak


class FirstPass:
    """Labels the frames of one clock segment. Scans and IMU samples come in order, on the host's clock."""

    def __init__(self, rig: Rig, view: Camera) -> None:
        self._rig, self._view = rig, view
        self._odometry = Odometry(rig.camera_from_lidar, view)
        self._scans: deque[Scan] = deque(maxlen=_WAITING_SCANS)
        self._movers: list[Mover] = []
        self._was_sure = False

    def add_scan(self, scan: Scan) -> None:
        self._scans.append(scan)
        while scan.stamp_ns - self._scans[0].stamp_ns > 2 * SECOND_NS:
            self._scans.popleft()

    def add_imu(self, imu: Imu) -> None:
        self._odometry.add_imu(imu)

    def label(self, window: Scan, exposure_ns: int) -> Label:
        """Scans are tracked only now, as far as the window, so the order of arrival does not matter."""
        odometry, last_ns = self._odometry, max(window.span_ns[1], window.stamp_ns)
        while self._scans and (self._scans[0].stamp_ns <= last_ns or len(odometry.sweeps) < 2):
            odometry.add_scan(self._scans.popleft())
            odometry.forget(keep=4)
        time = odometry.seconds(exposure_ns)
        sure = odometry.is_sure_at(time)
        known = self._movers if sure == self._was_sure else []  # or they are of another world
        earlier = [mover for mover in known if abs(time - mover.time) < _MOVER_MEMORY_S]
        self._movers, self._was_sure = movers_for(odometry, time, HALF_WINDOW_S), sure
        # The earlier come first: a car that is passing shows only its side, which fits many speeds.
        return label_window(odometry, self._rig, self._view, window, exposure_ns, earlier + self._movers)


def movers_for(odometry: Odometry, time: float, later_s: float) -> list[Mover]:
    """The movers for an exposure, from the sweep nearest to so much later and the one before it.

    Weak odometry often takes an oncoming car for the still world. Its speed is then left out altogether,
    and whatever moves relative to the rig is a mover.
    """
    if (sweep := odometry.sweep_at(time + later_s)) is None:
        return []
    k = max(odometry.sweeps.index(sweep), 1)
    before, after = odometry.sweeps[k - 1 : k + 1]
    if odometry.is_sure_at(time):
        return movers_between(before, after, odometry.down, FASTEST_MPS)
    return movers_between(
        odometry.on_the_spot(before), odometry.on_the_spot(after), odometry.down, CLOSING_MPS
    )


def label_window(
    odometry: Odometry, rig: Rig, view: Camera, window: Scan, exposure_ns: int, movers: list[Mover]
) -> Label:
    """Correct for as much of the motion as is known. If some is not, keep only points near the exposure."""
    time, timed = odometry.seconds(exposure_ns), window.offset_ns is not None
    offsets_ns = np.zeros(len(window), np.int64) if window.offset_ns is None else window.offset_ns
    times = (offsets_ns + (window.stamp_ns - exposure_ns)).astype(np.float32) / np.float32(SECOND_NS)
    motion, confidence, speed_mps, half_s = "none", None, None, HALF_WINDOW_S
    pose, poses = np.eye(4), np.tile(np.eye(4), (TICKS, 1, 1))
    if sweep := odometry.sweep_at(time):
        confidence, gyro = round(sweep.confidence, 2), odometry.has_gyro(sweep)
        pose, velocity = odometry.trajectory.pose(time), odometry.trajectory.velocity(sweep.number)
        estimate = invert(pose) @ odometry.trajectory.poses(time + _TICK_TIMES)
        change = np.abs(estimate - poses).max(axis=0)
        moving = change[:3, 3].max() > _STILL_M or change[:3, :3].max() > _STILL_RAD
        if sweep.confidence >= CONFIDENT:
            motion, speed_mps = "lidar+gyro" if gyro else "lidar", round(float(np.linalg.norm(velocity)), 2)
            poses = estimate if moving else poses
        else:
            pose = odometry.trajectory.on_the_spot().pose(time)
            half_s = _SHORT_HALF_WINDOW_S if moving and timed else half_s
            if moving and gyro:
                motion, poses[:, :3, :3] = "gyro", estimate[:, :3, :3]
    elif timed and odometry.scans_seen > 1:  # as just after the LiDAR has come back
        half_s = _SHORT_HALF_WINDOW_S
    source = np.ascontiguousarray(window.xyz, np.float32)
    xyz = straighten(source, times, poses @ rig.camera_from_lidar, -HALF_WINDOW_S, HALF_WINDOW_S)
    carry(xyz, times, pose, time, movers)
    travel = (poses[-1, :3, 3] - poses[0, :3, 3]) / (2 * HALF_WINDOW_S)
    cover = covers(xyz, view_reach(view), ONE_SWEEP)
    keep = seen_by_both(xyz, cover, times, rig.camera_from_lidar[:3, 3].copy(), travel)
    if half_s < HALF_WINDOW_S:
        keep &= np.abs(times) <= half_s
    depth = render_depth(view, np.eye(4), xyz.take(np.flatnonzero(keep), axis=0))
    return Label(depth, motion, 2e3 * half_s, confidence, speed_mps)
