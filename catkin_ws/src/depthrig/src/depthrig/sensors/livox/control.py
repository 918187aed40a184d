"""Control frames: discovery, commands and their acknowledgements. Also the status word."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

from depthrig.sensors.health import Level

SENSOR_PORT = 65000
DISCOVERY_PORT = 55000
HORIZON = 3  # the device type in a broadcast

BROADCAST = struct.Struct("<16sBH")  # code, device type, reserved
HANDSHAKE = struct.Struct("<4sHHH")  # the host's address; its data, command and IMU ports
HEARTBEAT_ACK = struct.Struct("<BBBI")  # result, state, features, status word

_PREAMBLE = struct.Struct("<BBHBH")  # 0xAA, version, length, kind, sequence
_EMPTY_BYTES = 15
_CRC32_SEED = 0x564F580A


class Kind(IntEnum):
    REQUEST = 0
    ACK = 1
    MESSAGE = 2


class Command(IntEnum):
    """The command set in the high byte, the command's id in the low."""

    BROADCAST = 0x000
    HANDSHAKE = 0x001
    DEVICE_INFO = 0x002
    HEARTBEAT = 0x003
    SAMPLING = 0x004
    COORDINATES = 0x005
    DISCONNECT = 0x006
    ABNORMAL_STATUS = 0x007
    SET_MODE = 0x100
    SET_RETURN_MODE = 0x106
    SET_IMU_RATE = 0x108


class State(IntEnum):
    INITIALISING = 0
    NORMAL = 1
    POWER_SAVING = 2
    STANDBY = 3
    ERROR = 4


RETURN_MODES = {"first": 0, "strongest": 1, "dual": 2}


@dataclass(frozen=True)
class Frame:
    kind: int
    sequence: int
    command: int
    payload: bytes = b""

    def encode(self) -> bytes:
        preamble = _PREAMBLE.pack(0xAA, 1, _EMPTY_BYTES + len(self.payload), self.kind, self.sequence)
        body = preamble + crc16(preamble).to_bytes(2, "little") + self.command.to_bytes(2) + self.payload
        return body + crc32(body).to_bytes(4, "little")


def decode_frame(datagram: bytes) -> Frame | None:
    """None for anything that is short, damaged or not a control frame."""
    if len(datagram) < _EMPTY_BYTES:
        return None
    *_, kind, sequence = _PREAMBLE.unpack_from(datagram)
    frame = Frame(kind, sequence, int.from_bytes(datagram[9:11]), datagram[11:-4])
    return frame if len(datagram) < 1 << 16 and frame.encode() == datagram else None


def crc16(data: bytes) -> int:
    crc = 0x4C49
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x8408 if crc & 1 else 0)
    return crc


def crc32(data: bytes) -> int:
    return zlib.crc32(data, _CRC32_SEED)


_FAULTS = (  # first bit, width, what to tell the user
    (0, 2, "temperature out of range: shade it, and keep its fan clear"),
    (2, 2, "supply voltage out of range: it needs 10 to 15 V"),
    (4, 2, "motor fault: have it serviced"),
    (6, 2, "window dirty or blocked: wipe it"),
    (8, 1, "firmware fault: reinstall it with Livox Viewer"),
    (10, 1, "near the end of its life"),
    (11, 1, "fan fault: keep the vents clear"),
    (12, 1, "heating itself: give it a few minutes"),
)
_SYNC_SOURCES = {0: "none", 1: "PTP", 2: "GPS", 3: "PPS"}


def status_level(word: int) -> Level:
    """A healthy, synchronised unit has a non-zero word, so only the fault bits count."""
    return Level(max(min(word >> 30, Level.ERROR), bool(status_faults(word))))


def status_faults(word: int) -> list[str]:
    return [text for bit, width, text in _FAULTS if word >> bit & ((1 << width) - 1)]


def sync_source(word: int) -> str:
    return _SYNC_SOURCES.get(word >> 14 & 7, "faulty")
