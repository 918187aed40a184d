"""Every system call that the camera driver makes. The simulated camera replaces this class alone."""

import ctypes
import fcntl
import mmap
import os
import select
import time
from pathlib import Path


class Kernel:
    def list_folder(self, path: str) -> list[str]:
        return sorted(entry.name for entry in Path(path).iterdir())

    def read_text(self, path: str) -> str:
        return Path(path).read_text(errors="replace").strip()

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def open(self, path: str) -> int:
        return os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def close(self, descriptor: int) -> None:
        os.close(descriptor)

    def ioctl(self, descriptor: int, request: int, argument: ctypes.Structure | ctypes.c_int) -> None:
        fcntl.ioctl(descriptor, request, argument)

    def map(self, descriptor: int, size: int, offset: int) -> mmap.mmap:
        return mmap.mmap(descriptor, size, offset=offset)

    def wait_readable(self, descriptor: int, timeout_s: float) -> bool:
        return bool(select.select([descriptor], [], [], timeout_s)[0])

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def monotonic_ns(self) -> int:
        return time.monotonic_ns()

    def wall_ns(self) -> int:
        return time.time_ns()
