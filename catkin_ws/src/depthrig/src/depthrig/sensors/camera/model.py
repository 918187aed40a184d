"""What the driver needs from a kind of camera."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError
from depthrig.formats.rig import load_camera
from depthrig.sensors.camera.v4l2 import Device, Mode
from depthrig.sensors.health import Health

RATE_HZ = 10


@dataclass(frozen=True)
class CameraSettings:
    device: str = ""  # see usb.matching
    size: tuple[int, int] = (1280, 960)  # for ordinary cameras; the nearest mode is used
    max_exposure_ms: float = 4.0  # about 2 px of blur on a parked car 10 m ahead, at 50 km/h
    latency_ms: float = 0.5  # from the end of exposure to the kernel's stamp

    def __post_init__(self) -> None:
        if not 0.1 <= self.max_exposure_ms <= 75:
            raise DepthrigError(f"max_exposure_ms is {self.max_exposure_ms}; use 0.1 to 75")
        if not 0 <= self.latency_ms <= 200:
            raise DepthrigError(f"the latency is {self.latency_ms} ms; use 0 to 200")


def lens_of(rig: Path | None) -> Camera | None:
    """Images flow with or without a calibration. The collector is the one to complain about it."""
    with contextlib.suppress(DepthrigError, OSError):
        return load_camera(rig) if rig else None
    return None


def settings_for(device: str, lens: Camera | None) -> CameraSettings:
    """An ordinary camera is run at the size that it was calibrated for."""
    return CameraSettings(device, lens.size) if lens and lens.width else CameraSettings(device)


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: np.ndarray
    encoding: str  # ROS's name for it
    exposure_ns: int


class Model(Protocol):
    def prepare(self, device: Device, recovering: bool) -> Mode:
        """Called before each start of the stream."""

    def is_whole(self, data: bytes) -> bool: ...

    def picture(self, device: Device, data: bytes) -> Picture | None:
        """A whole frame, ready to publish; None if it is not fit for that."""

    def health(self) -> Health: ...
