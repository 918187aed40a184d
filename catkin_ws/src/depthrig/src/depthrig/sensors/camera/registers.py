"""The Leopard's sensor registers, through its USB extension unit and as each frame reports them.

Selector 0x0F, next to the register selector, erases the firmware, and 0x0C writes to flash. `_query` is the
only way to the unit, and it refuses whatever is not in `ALLOWED`.
"""

import ctypes
import errno
import struct
from dataclasses import dataclass

import numpy as np

from depthrig.sensors.camera import v4l2
from depthrig.sensors.camera.v4l2 import Device

CHIP_VERSION, FIRST_ROW, LAST_ROW, FRAME_ROWS, ROW_CLOCKS = 0x3000, 0x3002, 0x3006, 0x300A, 0x300C
EXPOSURE_ROWS, CONTROL, PEDESTAL, FRAME_COUNT = 0x3012, 0x301A, 0x301E, 0x303A
PLL_DIVIDERS, PLL_MULTIPLIER = (0x302A, 0x302C, 0x302E), 0x3030
EMBEDDED_ROWS, ANALOGUE_GAIN, CHIP_AUTO_EXPOSURE = 0x3064, 0x30B0, 0x3100

_UNIT = 3
_SET, _GET = 0x01, 0x81
_IDENTITY, _TRIGGER_MODE, _REGISTER = 0x07, 0x0B, 0x0E
ALLOWED = {(_IDENTITY, _GET): 49, (_TRIGGER_MODE, _SET): 2, (_REGISTER, _SET): 5, (_REGISTER, _GET): 5}


class RegisterError(Exception):
    """The unit or a register did not answer as this camera's should."""


def read(device: Device, address: int) -> int:
    _query(device, _REGISTER, _SET, struct.pack(">BHH", 0, address, 0))
    return int.from_bytes(_query(device, _REGISTER, _GET)[3:])


def write(device: Device, address: int, value: int) -> None:
    _query(device, _REGISTER, _SET, struct.pack(">BHH", 1, address, value))


def firmware_version(device: Device) -> int:
    return int.from_bytes(_query(device, _IDENTITY, _GET)[2:4], "little")


def run_freely(device: Device) -> None:
    """Leave trigger mode, in which a camera looks stalled."""
    _query(device, _TRIGGER_MODE, _SET)


def _query(device: Device, selector: int, query: int, payload: bytes = b"") -> bytes:
    if (selector, query) not in ALLOWED:
        raise ValueError(f"query {query:#x} on selector {selector:#x} is not allowed")
    data = ctypes.create_string_buffer(payload, ALLOWED[selector, query])
    request = v4l2.ExtensionQuery(_UNIT, selector, query, len(data), ctypes.addressof(data))
    try:
        device.call(v4l2.UVCIOC_CTRL_QUERY, request)
    except OSError as error:
        if error.errno == errno.ENODEV:
            raise
        raise RegisterError(f"its extension unit says '{error.strerror}'") from error
    return data.raw


@dataclass(frozen=True)
class Embedded:
    """The settings that a frame was really taken with."""

    rows: int
    gain: int
    count: int


def embedded(raw: np.ndarray) -> Embedded | None:
    """Read a frame's first row, if it holds registers: a byte in every other pixel, between 0x5A markers."""
    row = (raw[0, :364] >> 4 & 0xFF).tolist()
    places = [6 + 2 * (address - CHIP_VERSION) for address in (EXPOSURE_ROWS, ANALOGUE_GAIN, FRAME_COUNT)]
    markers = {row[place + side] for place in places for side in (-1, 1)}
    if markers != {0x5A} or row[6] == 0x5A:  # or it is a picture of an evenly grey wall
        return None
    rows, gain, count = (row[place] << 8 | row[place + 2] for place in places)
    return Embedded(max(rows, 1), 1 << (gain >> 4 & 3), count)
