"""The dozen V4L2 calls that streaming takes. The tests hold these layouts to the kernel's own headers."""

import contextlib
import ctypes
import errno
import itertools
import mmap
from collections.abc import Iterator
from ctypes import c_int32, c_long, c_uint8, c_uint16, c_uint32, c_ulong, c_void_p
from dataclasses import dataclass
from typing import TypeVar

from depthrig.core.scan import SECOND_NS
from depthrig.sensors.camera.kernel import Kernel

YUYV, MJPEG = (int.from_bytes(code, "little") for code in (b"YUYV", b"MJPG"))
GAIN, EXPOSURE_AUTO, EXPOSURE, EXPOSURE_MAY_SLOW_FRAMES, FOCUS_AUTO = (
    0x980913,
    0x9A0901,
    0x9A0902,
    0x9A0903,
    0x9A090C,
)
USBDEVFS_RESET = 0x5514

_CAPTURE = _MMAP = _DISCRETE = 1
_BUFFER_ERROR = 0x40
_BUFFERS = 8
_Argument = TypeVar("_Argument", bound=ctypes.Structure)


def _words(names: str) -> list[tuple[str, type]]:
    return [(name, c_uint32) for name in names.split()]


class Format(ctypes.Structure):
    _fields_ = (
        *_words("type"),
        ("_aligned", c_void_p * 0),
        *_words("width height pixelformat field bytesperline sizeimage"),
        ("_rest", c_uint8 * 176),
    )


class FrameSize(ctypes.Structure):
    _fields_ = (*_words("index pixel_format type width height"), ("_rest", c_uint32 * 6))


class FrameInterval(ctypes.Structure):
    _fields_ = (
        *_words("index pixel_format width height type numerator denominator"),
        ("_rest", c_uint32 * 6),
    )


class StreamParameters(ctypes.Structure):
    _fields_ = (*_words("type capability capturemode numerator denominator"), ("_rest", c_uint8 * 184))


class RequestBuffers(ctypes.Structure):
    _fields_ = (*_words("count type memory"), ("_rest", c_uint32 * 2))


class Buffer(ctypes.Structure):
    _fields_ = (
        *_words("index type bytesused flags field"),
        ("seconds", c_long),
        ("microseconds", c_long),
        ("_timecode", c_uint32 * 4),
        *_words("sequence memory"),
        ("offset", c_ulong),
        *_words("length"),
        ("_rest", c_uint32 * 2),
    )


class Control(ctypes.Structure):
    _fields_ = (("id", c_uint32), ("value", c_int32))


class ControlRange(ctypes.Structure):
    _fields_ = (
        *_words("id type"),
        ("_name", c_uint8 * 32),
        ("minimum", c_int32),
        ("maximum", c_int32),
        ("_rest", c_uint32 * 5),
    )


class ExtensionQuery(ctypes.Structure):
    _fields_ = (
        ("unit", c_uint8),
        ("selector", c_uint8),
        ("query", c_uint8),
        ("size", c_uint16),
        ("data", c_void_p),
    )


def _read_write(number: int, layout: type[ctypes.Structure], group: str = "V") -> int:
    return 3 << 30 | ctypes.sizeof(layout) << 16 | ord(group) << 8 | number


S_FMT, REQBUFS = _read_write(5, Format), _read_write(8, RequestBuffers)
QUERYBUF, QBUF, DQBUF = _read_write(9, Buffer), _read_write(15, Buffer), _read_write(17, Buffer)
STREAMON, STREAMOFF, S_PARM = 0x40045612, 0x40045613, _read_write(22, StreamParameters)
G_CTRL, S_CTRL, QUERYCTRL = _read_write(27, Control), _read_write(28, Control), _read_write(36, ControlRange)
ENUM_FRAMESIZES, ENUM_FRAMEINTERVALS = _read_write(74, FrameSize), _read_write(75, FrameInterval)
UVCIOC_CTRL_QUERY = _read_write(0x21, ExtensionQuery, "u")


@dataclass(frozen=True)
class Mode:
    pixel_format: int
    width: int
    height: int
    interval: tuple[int, int]  # seconds a frame, as a fraction

    @property
    def rate_hz(self) -> float:
        return self.interval[1] / max(self.interval[0], 1)


@dataclass(frozen=True)
class Captured:
    data: bytes
    stamp_ns: int  # when the frame's first bytes reached the kernel
    sequence: int
    damaged: bool


class Device:
    """An open video node. Any method raises OSError once the camera is gone."""

    def __init__(self, kernel: Kernel, path: str) -> None:
        self._kernel, self._descriptor = kernel, kernel.open(path)
        self._maps: list[mmap.mmap] = []

    def modes(self, pixel_format: int) -> Iterator[Mode]:
        for size in self._enumerate(ENUM_FRAMESIZES, FrameSize(pixel_format=pixel_format)):
            query = FrameInterval(pixel_format=pixel_format, width=size.width, height=size.height)
            for interval in self._enumerate(ENUM_FRAMEINTERVALS, query):
                yield Mode(pixel_format, size.width, size.height, (interval.numerator, interval.denominator))

    def start(self, mode: Mode) -> None:
        wanted = {"width": mode.width, "height": mode.height, "pixelformat": mode.pixel_format}
        granted = self.call(S_FMT, Format(type=_CAPTURE, **wanted))
        if any(getattr(granted, key) != value for key, value in wanted.items()):
            raise OSError(
                errno.EINVAL, f"asked for {mode.width} x {mode.height}, and was given another format"
            )
        with optional():
            self.call(S_PARM, StreamParameters(_CAPTURE, 0, 0, *mode.interval))
        for index in range(self.call(REQBUFS, RequestBuffers(_BUFFERS, _CAPTURE, _MMAP)).count):
            buffer = self.call(QUERYBUF, Buffer(index=index, type=_CAPTURE, memory=_MMAP))
            self._maps.append(self._kernel.map(self._descriptor, buffer.length, buffer.offset & 0xFFFFFFFF))
            self.call(QBUF, buffer)
        self._kernel.ioctl(self._descriptor, STREAMON, ctypes.c_int(_CAPTURE))

    def capture(self, timeout_s: float) -> Captured | None:
        if not self._kernel.wait_readable(self._descriptor, timeout_s):
            return None
        try:
            buffer = self.call(DQBUF, Buffer(type=_CAPTURE, memory=_MMAP))
        except BlockingIOError:
            return None
        stamp_ns = buffer.seconds * SECOND_NS + buffer.microseconds * 1000
        data = self._maps[buffer.index][: buffer.bytesused]
        captured = Captured(data, stamp_ns, buffer.sequence, bool(buffer.flags & _BUFFER_ERROR))
        self.call(QBUF, buffer)
        return captured

    def stop(self) -> None:
        self._unmap()
        self._kernel.ioctl(self._descriptor, STREAMOFF, ctypes.c_int(_CAPTURE))
        self.call(REQBUFS, RequestBuffers(0, _CAPTURE, _MMAP))

    def close(self) -> None:
        self._unmap()
        with contextlib.suppress(OSError):
            self._kernel.close(self._descriptor)

    def control_range(self, control: int) -> tuple[int, int] | None:
        with optional():
            limits = self.call(QUERYCTRL, ControlRange(id=control))
            return limits.minimum, limits.maximum
        return None

    def get_control(self, control: int) -> int | None:
        with optional():
            return self.call(G_CTRL, Control(control)).value
        return None

    def set_control(self, control: int, value: int) -> None:
        with optional():
            self.call(S_CTRL, Control(control, value))

    def call(self, request: int, argument: _Argument) -> _Argument:
        self._kernel.ioctl(self._descriptor, request, argument)
        return argument

    def _enumerate(self, request: int, query: _Argument) -> Iterator[_Argument]:
        with optional():
            for query.index in itertools.count():
                if self.call(request, query).type == _DISCRETE:
                    yield query

    def _unmap(self) -> None:
        while self._maps:
            self._maps.pop().close()


@contextlib.contextmanager
def optional() -> Iterator[None]:
    """Pass over a call that this camera does not support, but not over a camera that has gone."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENODEV:
            raise
