"""Many datagrams in one system call, each with the kernel's time of arrival.

A Horizon sends 2,700 packets a second. Python's socket module has no recvmmsg, so it comes from libc.
"""

import ctypes
import errno
import os
import socket
from dataclasses import dataclass

import numpy as np

from depthrig.core.scan import SECOND_NS

_SO_TIMESTAMPNS = 35
_BATCH = 512
_WANTED_BUFFER_BYTES = 4 << 20
_KERNEL_BYTES_PER_DATAGRAM = 2304

# struct mmsghdr, struct iovec and one SCM_TIMESTAMPNS control message. "L" and "l" are C's longs.
_MSGHDR = [("name", "L"), ("name_size", "u4"), ("iov", "L"), ("iovs", "L"), ("control", "L")]
_MSGHDR += [("control_size", "L"), ("flags", "i4")]
_MMSGHDR = np.dtype([("header", np.dtype(_MSGHDR, align=True)), ("size", "u4")], align=True)
_IOVEC = np.dtype([("base", "L"), ("size", "L")])
_STAMP = np.dtype([("size", "L"), ("level", "i4"), ("type", "i4"), ("s", "l"), ("ns", "l")])
_SOCKADDR = np.dtype([("family", "u2"), ("port", ">u2"), ("address", ">u4"), ("zero", "u8")])


@dataclass(frozen=True, eq=False)
class Datagrams:
    data: np.ndarray  # (N, width) uint8; bytes past a datagram's size mean nothing
    size: np.ndarray  # (N,) as sent, which may be more than the width
    arrival_ns: np.ndarray  # (N,) int64, on the host's clock
    sender: np.ndarray  # (N,) IPv4 addresses as integers

    def __len__(self) -> int:
        return len(self.size)

    def __getitem__(self, rows: np.ndarray | slice) -> "Datagrams":
        return Datagrams(self.data[rows], self.size[rows], self.arrival_ns[rows], self.sender[rows])

    def __add__(self, other: "Datagrams") -> "Datagrams":
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return Datagrams(*map(np.concatenate, columns))

    @staticmethod
    def of(payloads: list[bytes], arrival_ns: list[int], width: int) -> "Datagrams":
        """Datagrams from one sender, as a file holds them."""
        rows = b"".join(payload[:width].ljust(width, b"\0") for payload in payloads)
        sizes = np.array([len(payload) for payload in payloads], np.int64)
        data = np.frombuffer(rows, np.uint8).reshape(-1, width)
        return Datagrams(data, sizes, np.array(arrival_ns, np.int64), np.zeros_like(sizes))


class BatchReceiver:
    def __init__(self, udp: socket.socket, width: int) -> None:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _WANTED_BUFFER_BYTES)
        udp.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._socket = udp
        self._recvmmsg = ctypes.CDLL(None, use_errno=True).recvmmsg
        self._data = np.zeros((_BATCH, width), np.uint8)
        self._stamps, self._names = np.zeros(_BATCH, _STAMP), np.zeros(_BATCH, _SOCKADDR)
        self._iovecs, self._messages = np.zeros(_BATCH, _IOVEC), np.zeros(_BATCH, _MMSGHDR)
        self._iovecs["base"], self._iovecs["size"] = _addresses(self._data), width
        header = self._messages["header"]
        header["iov"], header["iovs"] = _addresses(self._iovecs), 1
        header["name"], header["name_size"] = _addresses(self._names), _SOCKADDR.itemsize
        header["control"], header["control_size"] = _addresses(self._stamps), _STAMP.itemsize

    @property
    def capacity(self) -> int:
        """How many full datagrams the kernel holds between two reads. net.core.rmem_max limits it."""
        return self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // _KERNEL_BYTES_PER_DATAGRAM

    def receive(self) -> tuple[Datagrams, bool]:
        """What has arrived, without waiting, and whether more may be queued."""
        messages = ctypes.c_void_p(self._messages.ctypes.data)
        flags = socket.MSG_DONTWAIT | socket.MSG_TRUNC
        count = self._recvmmsg(self._socket.fileno(), messages, _BATCH, int(flags), None)
        if count < 0 and (code := ctypes.get_errno()) not in (errno.EAGAIN, errno.EINTR):
            raise OSError(code, os.strerror(code))
        rows = slice(max(count, 0))
        datagrams = Datagrams(
            self._data[rows].copy(),
            self._messages["size"][rows].astype(np.int64),
            self._stamps[rows]["s"].astype(np.int64) * SECOND_NS + self._stamps[rows]["ns"].astype(np.int64),
            self._names["address"][rows].astype(np.int64),
        )
        return datagrams, count == _BATCH


def _addresses(rows: np.ndarray) -> np.ndarray:
    return rows.ctypes.data + np.arange(len(rows), dtype=np.uint64) * np.uint64(rows.strides[0])
