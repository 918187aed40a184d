"""An ordinary UVC camera, which exposes and develops its own pictures."""

import cv2
import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.sensors.camera import v4l2
from depthrig.sensors.camera.model import RATE_HZ, CameraSettings, Picture
from depthrig.sensors.camera.v4l2 import Device, Mode
from depthrig.sensors.health import Health, Level

_EXPOSURE_UNIT_NS = 100_000
_APERTURE_PRIORITY = 3  # V4L2's name for automatic exposure time


class UvcCamera:
    def __init__(self, settings: CameraSettings) -> None:
        self._settings = settings
        self._mode = Mode(v4l2.YUYV, *settings.size, (1, RATE_HZ))

    def prepare(self, device: Device, recovering: bool) -> Mode:
        modes = [*device.modes(v4l2.YUYV), *device.modes(v4l2.MJPEG)]
        if not modes:
            raise DepthrigError("the camera offers neither YUYV nor MJPEG: use another")
        self._mode = min(modes, key=self._drawbacks)
        device.set_control(v4l2.EXPOSURE_AUTO, _APERTURE_PRIORITY)
        device.set_control(v4l2.EXPOSURE_MAY_SLOW_FRAMES, 0)
        device.set_control(v4l2.FOCUS_AUTO, 0)  # refocusing changes the calibration
        return self._mode

    def is_whole(self, data: bytes) -> bool:
        if self._mode.pixel_format == v4l2.YUYV:
            return len(data) == self._mode.width * self._mode.height * 2
        return data.startswith(b"\xff\xd8") and b"\xff\xd9" in data[-1024:]  # some cameras pad the end

    def picture(self, device: Device, data: bytes) -> Picture | None:
        raw, shape = np.frombuffer(data, np.uint8), (self._mode.height, self._mode.width)
        if self._mode.pixel_format == v4l2.YUYV:
            bgr = cv2.cvtColor(raw.reshape(*shape, 2), cv2.COLOR_YUV2BGR_YUYV)
        else:
            bgr = cv2.imdecode(raw, cv2.IMREAD_COLOR)
        if bgr is None or bgr.shape[:2] != shape:
            return None
        exposure_ns = (device.get_control(v4l2.EXPOSURE) or 0) * _EXPOSURE_UNIT_NS
        return Picture(bgr, "bgr8", min(exposure_ns, round(1e9 / self._mode.rate_hz)))

    def health(self) -> Health:
        code = self._mode.pixel_format.to_bytes(4, "little").decode()
        mode = f"{code} {self._mode.width} x {self._mode.height} at {self._mode.rate_hz:g} Hz"
        return Health(Level.OK, "streaming", {"mode": mode})

    def _drawbacks(self, mode: Mode) -> tuple[float, ...]:
        """In order: too slow, the wrong size, compressed, uneven once thinned to 10 Hz, needlessly fast."""
        width, height = self._settings.size
        multiple = mode.rate_hz / RATE_HZ
        return (
            multiple < 0.99,
            abs(mode.width - width) + abs(mode.height - height),
            mode.pixel_format == v4l2.MJPEG,
            abs(multiple - round(multiple)) > 0.01,
            multiple,
        )
