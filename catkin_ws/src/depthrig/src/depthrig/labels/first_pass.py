"""The labels made while driving."""

from dataclasses import dataclass

import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.projection import render_depth
from depthrig.core.scan import Imu, Scan


@dataclass(frozen=True, eq=False)
class Label:
    depth: np.ndarray  # uint16, in the view
    motion: str  # how the points were moved to the exposure
    window_ms: float
    confidence: float | None = None
    speed_mps: float | None = None


class FirstPass:
    """Labels the frames of one clock segment. Scans and IMU samples come in order, on the host's clock."""

    def __init__(self, rig: Rig, view: Camera) -> None:
        self._rig, self._view = rig, view

    def add_scan(self, scan: Scan) -> None: ...

    def add_imu(self, imu: Imu) -> None: ...

    def label(self, window: Scan, exposure_ns: int) -> Label:
        return Label(render_depth(self._view, self._rig.camera_from_lidar, window.xyz), "none", 100.0)
