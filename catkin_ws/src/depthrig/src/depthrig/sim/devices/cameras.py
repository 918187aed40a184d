"""What is inside the simulated cameras: a Leopard whose pictures follow its registers, and a webcam."""

import errno
import os
import struct
from collections.abc import Callable

import cv2
import numpy as np

from depthrig.core.scan import SECOND_NS
from depthrig.sim.devices.loop import FRAME_NS, GAMMA, Loop

LATENCY_NS = 500_000  # from the end of exposure to the kernel's stamp

_ROW_NS = 1650 / 74.25e6 * SECOND_NS
_FULL_SCALE_ROWS = 8  # of exposure, for white in daylight
_POWER_ON = {0x3000: 0x2401, 0x3002: 0, 0x3006: 959, 0x300A: 1000, 0x300C: 1650, 0x3012: 300, 0x301A: 0x10DC}
_POWER_ON |= {0x301E: 300, 0x302A: 8, 0x302C: 1, 0x302E: 4, 0x3030: 99, 0x3064: 0x1802, 0x30B0: 0x1300}
_EXPOSURE, _GAIN = 0x9A0902, 0x980913


def refuse(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class SimulatedWebcam:
    """An ordinary UVC camera. Also the part that every camera shares."""

    name, usb_id = "Simulated Webcam", ("1d6b", "0102")

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.modes = {
            (b"YUYV", 640, 480): (30, 15),
            (b"YUYV", 1280, 960): (5,),
            (b"MJPG", 1280, 960): (30, 25),
        }
        self.controls = {_EXPOSURE: 80}
        self.ranges = {_EXPOSURE: (1, 5000)}
        self.mode, self.rate_hz = next(iter(self.modes)), 30.0
        self.triggered = False

    def start(self) -> None:
        """The stream has been switched on."""

    def set_control(self, control: int, value: int) -> None:
        self.controls[control] = value

    def extension(self, selector: int, query: int, data: bytes) -> bytes:
        raise refuse(errno.ENOENT)

    def expose(self, stamp_ns: int) -> tuple[Callable[[], np.ndarray], int, int]:
        """Take a frame: a function that gives its bytes, the exposure time, and the time until the next."""
        code, *size = self.mode

        def render() -> np.ndarray:
            bgr = cv2.resize(cv2.cvtColor(self.loop.mosaic_at(stamp_ns), cv2.COLOR_BayerGB2BGR), size)
            return (
                cv2.imencode(".jpg", bgr)[1] if code == b"MJPG" else cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_YUYV)
            )

        return render, self.controls[_EXPOSURE] * 100_000, round(SECOND_NS / self.rate_hz)


class SimulatedLeopard(SimulatedWebcam):
    name, usb_id = "MT9M021C", ("2a0b", "0012")

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self.modes = {(b"YUYV", 1280, 720): (60,), (b"YUYV", 1280, 960): (45,)}
        self.controls, self.ranges = {_EXPOSURE: 300, _GAIN: 8}, {_EXPOSURE: (1, 3000), _GAIN: (1, 63)}
        self.light = 1.0  # 1 is daylight
        self.queries: set[tuple[int, int]] = set()  # each selector and query that the host has used
        self._address = self._count = 0
        self.start()

    def start(self) -> None:
        self.registers = dict(_POWER_ON)
        self._staged = dict(self.registers)

    def set_control(self, control: int, value: int) -> None:
        super().set_control(control, value)
        if control == _EXPOSURE:
            self.registers[0x3012] = value
        else:
            self.registers[0x30B0] = 0x1300 | max((value // 8).bit_length() - 1, 0) << 4

    def extension(self, selector: int, query: int, data: bytes) -> bytes:
        self.queries.add((selector, query))
        if (size := {0x07: 49, 0x0B: 2, 0x0C: 256, 0x0E: 5, 0x0F: 2}.get(selector)) != len(data):
            raise refuse(errno.ENOBUFS if size else errno.ENOENT)
        match selector, query:
            case 0x07, 0x81:
                return struct.pack("<HH45s", 0x3001, 1425, b"simulated")
            case 0x0B, 0x01:
                self.triggered = data[0] != 0
            case 0x0E, 0x01:
                writing, self._address, value = struct.unpack(">BHH", data)
                if writing:
                    self.registers[self._address] = value
            case 0x0E, 0x81:
                return struct.pack(">BHH", 0, self._address, self.registers.get(self._address, 0))
        return data

    def expose(self, stamp_ns: int) -> tuple[Callable[[], np.ndarray], int, int]:
        """A write reaches the frame after next, and none does during a group hold."""
        self._count = (self._count + 1) % 65536
        used, light = self._staged | {0x303A: self._count}, self.light
        if not self.registers[0x301A] & 0x8000:
            self._staged = dict(self.registers)
        period_ns = round(max(used[0x300A], used[0x3012] + 1) * _ROW_NS)
        period_ns = FRAME_NS if abs(period_ns - FRAME_NS) < 1000 else period_ns
        return lambda: self._read_out(used, light, stamp_ns), round(used[0x3012] * _ROW_NS), period_ns

    def _read_out(self, used: dict[int, int], light: float, stamp_ns: int) -> np.ndarray:
        gain = light * used[0x3012] * 2 ** (used[0x30B0] >> 4 & 3) / _FULL_SCALE_ROWS
        response = np.minimum(np.rint(used[0x301E] + 3795 * gain * np.linspace(0, 1, 256) ** GAMMA), 4095)
        # The lens is calibrated on frames whose row 2 is the sensor's row 4.
        first, last = used[0x3002] - 2, used[0x3006] - 2
        margin = 2 if used[0x3064] & 0x100 else 0
        rows = np.arange(first - margin, last + 1 + margin) % 960
        mosaic = self.loop.mosaic_at(stamp_ns)
        raw = cv2.LUT(
            mosaic if rows[0] == 0 and len(rows) == 960 else mosaic[rows], response.astype(np.uint16)
        )
        if margin:
            raw[:2] = raw[-2:] = 0x070
            raw[0, :5] = [0x0A0, 0xAA0, 0x300, 0xA50, 0]
            raw[0, 5:615:2] = 0x5A0
            values = np.array([used.get(address, 0) for address in range(0x3000, 0x3130, 2)], ">u2")
            raw[0, 6:614:2] = values.view(np.uint8).astype(np.uint16) << 4
        return raw
