"""Setting the process up for a steady stream of frame-sized work."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
from threadpoolctl import threadpool_limits

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8


def share_one_heap() -> None:
    """Call before any thread starts, or each reconnection's thread keeps a heap as large as its backlog."""
    _glibc("mallopt", _M_ARENA_MAX, 1)


def release_spare_memory() -> None:
    _glibc("malloc_trim", 0)


@contextmanager
def tuned_for_frames() -> Iterator[None]:
    # glibc would hand each frame's buffers back to the kernel, which must then zero them again.
    for setting, megabytes in (_M_MMAP_THRESHOLD, 32), (_M_TRIM_THRESHOLD, 32), (_M_TOP_PAD, 16):
        _glibc("mallopt", setting, megabytes << 20)
    # The work comes in pieces too small to share out: the libraries' own threads would only spin.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(threads)


def _glibc(name: str, *arguments: int) -> None:
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
