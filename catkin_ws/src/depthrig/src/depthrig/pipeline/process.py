"""Setting the process up for a steady stream of frame-sized work."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
from threadpoolctl import threadpool_limits

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_LIBC = ctypes.CDLL(None)


def release_spare_memory() -> None:
    """glibc keeps what a burst needed, in each thread's heap, and every reconnection brings a new thread."""
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(0)


@contextmanager
def tuned_for_frames() -> Iterator[None]:
    # glibc would hand each frame's buffers back to the kernel, which must then zero them again.
    if mallopt := getattr(_LIBC, "mallopt", None):
        for setting, megabytes in (_M_MMAP_THRESHOLD, 32), (_M_TRIM_THRESHOLD, 32), (_M_TOP_PAD, 16):
            mallopt(setting, megabytes << 20)
    # The work comes in pieces too small to share out: the libraries' own threads would only spin.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(threads)
