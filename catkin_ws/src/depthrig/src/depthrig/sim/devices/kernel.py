"""Linux as the camera driver sees it, with one simulated USB camera: sysfs, a video node, ioctls and buffers.

Arguments are taken apart by byte offset (64-bit Linux), so the driver's own layouts are not taken on trust.
"""

import ctypes
import errno
import math
import mmap
import struct
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import MILLISECOND_NS, SECOND_NS
from depthrig.sensors.camera.kernel import Kernel
from depthrig.sim.devices.cameras import LATENCY_NS, SimulatedLeopard, SimulatedWebcam, refuse
from depthrig.sim.devices.loop import FRAME_NS, FRAME_PHASE_NS

_READOUT_NS = 21_333_000
_USB = "/sys/devices/pci0000:00/usb2/2-1"
_USB_DESCRIPTOR = 3
_CURES = ("restart", "reopen", "reset")


class SimulatedKernel(Kernel):
    def __init__(self, camera: SimulatedWebcam) -> None:
        self.camera, self.speed_mbps = camera, 5000
        self.exposures_ns: deque[int] = deque(maxlen=1000)  # the truth: mid-exposure, on the monotonic clock
        self._replugs, self._descriptor = 0, 100
        self._plugged_at = self._stalled_until = self._short_until = 0
        self._hung_until = ""  # the mildest cure that works
        self._maps: list[mmap.mmap] = []
        self._queued: deque[int] = deque()
        self._done: deque[tuple[int, int, int, Callable[[], np.ndarray]]] = deque()
        self._next_ns: int | None = None
        self._sequence = 0

    def fault(self, name: str, amount: float = 0) -> None:
        """unplug, stall or short for some seconds; hang-until-restart, -reopen or -reset; trigger; light."""
        self._advance()
        until = self.monotonic_ns() + round(amount * SECOND_NS)
        if name == "unplug":
            self._replug(until)
        elif name == "stall":
            self._stalled_until = until
        elif name == "short":
            self._short_until = until
        elif name.removeprefix("hang-until-") in _CURES:
            self._hung_until = name.removeprefix("hang-until-")
        elif name == "trigger":
            self.camera.triggered = True
        elif name == "light" and isinstance(self.camera, SimulatedLeopard):
            self.camera.light = amount
        else:
            raise DepthrigError(f"the simulated camera has no fault {name!r}")

    def list_folder(self, path: str) -> list[str]:
        entries = {
            name.removeprefix(path + "/").split("/")[0] for name in self._files() if name.startswith(path)
        }
        if not entries:
            raise refuse(errno.ENOENT)
        return sorted(entries)

    def read_text(self, path: str) -> str:
        if path not in (files := self._files()):
            raise refuse(errno.ENOENT)
        return files[path]

    def real_path(self, path: str) -> str:
        return f"{_USB}/2-1:1.0" if path.endswith("/device") else path

    def open(self, path: str) -> int:
        if self._files() and path == f"/dev/bus/usb/002/{self._replugs % 100 + 2:03}":
            return _USB_DESCRIPTOR
        if not self._files() or path != f"/dev/video{self._number}":
            raise refuse(errno.ENOENT)
        self._cure("reopen")
        self._descriptor += 1
        return self._descriptor

    def close(self, descriptor: int) -> None:
        if descriptor == self._descriptor:
            self._stream_off()

    def map(self, descriptor: int, size: int, offset: int) -> mmap.mmap:
        self._maps[offset // mmap.PAGESIZE] = mmap.mmap(-1, size)
        return self._maps[offset // mmap.PAGESIZE]

    def wait_readable(self, descriptor: int, timeout_s: float) -> bool:
        deadline_ns = self.monotonic_ns() + round(timeout_s * SECOND_NS)
        while self._advance() < deadline_ns and descriptor == self._descriptor and not self._done:
            wake_ns = min(deadline_ns, (self._next_ns or deadline_ns) + _READOUT_NS)
            self.sleep(max(wake_ns - self.monotonic_ns(), 1000) / SECOND_NS)
        return descriptor != self._descriptor or bool(self._done)

    def ioctl(self, descriptor: int, request: int, argument: ctypes.Structure | ctypes.c_int) -> None:
        self._advance()
        if (descriptor, request) == (_USB_DESCRIPTOR, 0x5514):
            self._cure("reset")
            self._replug(self.monotonic_ns() + 300 * MILLISECOND_NS)
        elif descriptor != self._descriptor:
            raise refuse(errno.ENODEV)
        elif request not in _IOCTLS or request >> 16 & 0x3FFF != ctypes.sizeof(argument):
            raise refuse(errno.ENOTTY)
        else:
            _IOCTLS[request](self, memoryview(argument).cast("B"))

    @property
    def _number(self) -> int:
        return self._replugs % 3 * 2

    def _files(self) -> dict[str, str]:
        if self.monotonic_ns() < self._plugged_at:
            return {}
        usb = {"busnum": 2, "devnum": self._replugs % 100 + 2, "speed": self.speed_mbps}
        identity = dict(zip(("idVendor", "idProduct"), self.camera.usb_id, strict=True))
        files = {f"{_USB}/{key}": str(value) for key, value in (usb | identity).items()}
        files |= {f"/sys/bus/usb/devices/2-1/{key}": value for key, value in identity.items()}
        for index in (0, 1):
            folder = f"/sys/class/video4linux/video{self._number + index}"
            files |= {f"{folder}/index": str(index), f"{folder}/name": self.camera.name}
        return files

    def _replug(self, at_ns: int) -> None:
        self._stream_off()
        self._plugged_at, self._replugs, self._descriptor = at_ns, self._replugs + 1, self._descriptor + 1

    def _cure(self, cure: str) -> None:
        if self._hung_until in _CURES[: _CURES.index(cure) + 1]:
            self._hung_until = ""

    def _advance(self) -> int:
        """Take every frame that has been read out by now, and return now."""
        now = self.monotonic_ns()
        while self._next_ns is not None and self._next_ns + _READOUT_NS <= now:
            stamp_ns = self._next_ns
            render, exposure_ns, period_ns = self.camera.expose(stamp_ns)
            self._next_ns += period_ns
            if period_ns == FRAME_NS:  # fall in step with the rendered frames
                self._next_ns += (FRAME_PHASE_NS + MILLISECOND_NS - self._next_ns) % FRAME_NS
            if self._hung_until or self.camera.triggered or stamp_ns < self._stalled_until:
                continue
            self._sequence += 1
            if self._queued:
                self._done.append((self._queued.popleft(), self._sequence, stamp_ns, render))
                self.exposures_ns.append(stamp_ns - LATENCY_NS - exposure_ns // 2)
        return now

    def _sizes(self, data: memoryview) -> None:
        index, code = struct.unpack_from("I4s", data)
        sizes = [mode[1:] for mode in self.camera.modes if mode[0] == code]
        struct.pack_into("3I", data, 8, 1, *_entry(sizes, index))

    def _intervals(self, data: memoryview) -> None:
        index, *mode = struct.unpack_from("I4sII", data)
        struct.pack_into("3I", data, 16, 1, 1, _entry(self.camera.modes.get(tuple(mode), ()), index))

    def _set_format(self, data: memoryview) -> None:
        if self._maps:
            raise refuse(errno.EBUSY)
        width, height, code = struct.unpack_from("II4s", data, 8)
        if (code, width, height) in self.camera.modes:
            self.camera.mode = code, width, height
        struct.pack_into("II4s", data, 8, *self.camera.mode[1:], self.camera.mode[0])

    def _set_rate(self, data: memoryview) -> None:
        numerator, denominator = struct.unpack_from("II", data, 12)
        self.camera.rate_hz = denominator / numerator

    def _request_buffers(self, data: memoryview) -> None:
        if self._next_ns is not None or not all(buffer.closed for buffer in self._maps):
            raise refuse(errno.EBUSY)
        self._maps = [mmap.mmap(-1, 1) for _ in range(struct.unpack_from("I", data)[0])]

    def _query_buffer(self, data: memoryview) -> None:
        (index,) = struct.unpack_from("I", data)
        struct.pack_into("I4xI", data, 64, index * mmap.PAGESIZE, math.prod(self.camera.mode[1:]) * 2)

    def _queue(self, data: memoryview) -> None:
        self._queued.append(struct.unpack_from("I", data)[0])

    def _dequeue(self, data: memoryview) -> None:
        if not self._done:
            raise refuse(errno.EAGAIN)
        index, sequence, stamp_ns, render = self._done.popleft()
        frame = render().reshape(-1).view(np.uint8)[: len(self._maps[index])]
        size = len(frame) // 3 if stamp_ns < self._short_until or self._too_slow() else len(frame)
        self._maps[index][:size] = frame[:size].data
        struct.pack_into("4I", data, 0, index, 1, size, 0x12000)
        struct.pack_into("qq16xI", data, 24, *divmod(stamp_ns // 1000, 1_000_000), sequence)

    def _too_slow(self) -> bool:
        return self.speed_mbps < 5000 and isinstance(self.camera, SimulatedLeopard)

    def _stream_on(self, _: memoryview) -> None:
        self._cure("restart")
        self.camera.start()
        self._sequence, self._next_ns = 0, self.monotonic_ns() + 100 * MILLISECOND_NS

    def _stream_off(self, data: memoryview | None = None) -> None:
        self._next_ns = None
        self._queued.clear()
        self._done.clear()
        if data is None:  # the descriptor has gone, and its buffers with it
            self._maps = []

    def _control(self, data: memoryview) -> int:
        if (control := struct.unpack_from("I", data)[0]) not in self.camera.controls:
            raise refuse(errno.EINVAL)
        return control

    def _get_control(self, data: memoryview) -> None:
        struct.pack_into("i", data, 4, self.camera.controls[self._control(data)])

    def _set_control(self, data: memoryview) -> None:
        self.camera.set_control(self._control(data), struct.unpack_from("i", data, 4)[0])

    def _query_control(self, data: memoryview) -> None:
        struct.pack_into("ii", data, 40, *self.camera.ranges[self._control(data)])

    def _extension(self, data: memoryview) -> None:
        unit, selector, query, size, pointer = struct.unpack_from("BBBxH2xQ", data)
        if unit != 3:
            raise refuse(errno.ENOENT)
        ctypes.memmove(pointer, self.camera.extension(selector, query, ctypes.string_at(pointer, size)), size)


def _entry(entries: Any, index: int) -> Any:
    if index >= len(entries):
        raise refuse(errno.EINVAL)
    return entries[index]


_IOCTLS: dict[int, Callable[[SimulatedKernel, memoryview], None]] = {
    0xC02C564A: SimulatedKernel._sizes,
    0xC034564B: SimulatedKernel._intervals,
    0xC0D05605: SimulatedKernel._set_format,
    0xC0CC5616: SimulatedKernel._set_rate,
    0xC0145608: SimulatedKernel._request_buffers,
    0xC0585609: SimulatedKernel._query_buffer,
    0xC058560F: SimulatedKernel._queue,
    0xC0585611: SimulatedKernel._dequeue,
    0x40045612: SimulatedKernel._stream_on,
    0x40045613: SimulatedKernel._stream_off,
    0xC008561B: SimulatedKernel._get_control,
    0xC008561C: SimulatedKernel._set_control,
    0xC0445624: SimulatedKernel._query_control,
    0xC0107521: SimulatedKernel._extension,
}
