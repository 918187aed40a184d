"""Reads Livox's LVX recordings, versions 1.0 and 1.1, a frame at a time."""

import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import MILLISECOND_NS
from depthrig.sensors.livox import packets
from depthrig.sensors.udp import Datagrams

SIGNATURE = b"livox_tech"
FRAME_LIMIT_BYTES = 16 << 20  # a Horizon's frame is 0.35 MB at most

_MID_70 = 6
_OLD_POINT = [("xyz", "<f4", 3), ("reflectivity", "u1")]
_OLD_PACKET = np.dtype([("device", "u1"), ("header", packets.HEADER), ("points", _OLD_POINT, 100)])


class LvxFile:
    """LVX holds no host time, so a packet's `arrival_ns` is only its frame's place in the file.

    The mounting angles that a file may hold are not applied: a rig's transform starts at the sensor's axes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[str] = Counter()
        self.position = 0
        with path.open("rb") as file:
            head = file.read(88)
        if not head.startswith(SIGNATURE) or len(head) < 83:
            raise DepthrigError(f"{path} is not an LVX file, or is cut off in its header")
        if (version := tuple(head[16:18])) not in ((1, 0), (1, 1)):
            raise DepthrigError(
                f"{path} is LVX {head[16]}.{head[17]}; only 1.0 and 1.1 (the Horizon's) are read"
            )
        self._old = version == (1, 0)
        count_at = 24 if self._old else 28
        if head[count_at] != 1:
            raise DepthrigError(f"{path} holds {head[count_at]} LiDARs; record the rig's LiDAR alone")
        self._frame_ns = MILLISECOND_NS * (
            50 if self._old else min(int.from_bytes(head[24:28], "little"), 1000)
        )
        self.rate_hz = packets.MID_RATE_HZ if head[count_at + 34] == _MID_70 else packets.HORIZON_RATE_HZ

    def __iter__(self) -> Iterator[Datagrams]:
        for index, body in enumerate(self._frames()):
            payloads = _old_payloads(body) if self._old else self._payloads(body)
            yield Datagrams.of(payloads, [index * self._frame_ns] * len(payloads), packets.MAX_PACKET_BYTES)

    def _frames(self) -> Iterator[bytes]:
        header_bytes = 32 if self._old else 24
        with self.path.open("rb") as file:
            self.position = file.seek(83 if self._old else 88)
            while len(header := file.read(header_bytes)) == header_bytes:
                own, following = struct.unpack_from("<QQ", header)
                size = following - own - header_bytes
                if own != self.position or not 0 <= size <= FRAME_LIMIT_BYTES:
                    self.counts["unreadable_bytes"] += self.path.stat().st_size - self.position
                    return
                self.position = following
                yield file.read(size)

    def _payloads(self, body: bytes) -> list[bytes]:
        """Each packet follows a device index, and only its data type gives its length."""
        payloads, at = [], 0
        while at + 1 + packets.HEADER.itemsize <= len(body):
            size = packets.PACKET_BYTES.get(body[at + 10])
            if size is None or at + 1 + size > len(body):
                break
            payloads.append(body[at + 1 : at + 1 + size])
            at += 1 + size
        self.counts["unreadable_bytes"] += len(body) - at
        return payloads


def _old_payloads(body: bytes) -> list[bytes]:
    """Version 1.0 stores metres as floats. Put them back as the sensor sent them."""
    old = np.frombuffer(body, _OLD_PACKET, len(body) // _OLD_PACKET.itemsize)
    wire = np.zeros(len(old), packets.LAYOUTS[0])
    wire["header"] = old["header"]
    wire["header"]["data_type"] = 0
    xyz, echoes = old["points"]["xyz"], wire["records"]["echoes"][..., 0]
    with np.errstate(invalid="ignore"):
        echoes["xyz"] = np.rint(np.where((np.abs(xyz) < 1e4).all(axis=-1, keepdims=True), xyz, 0) * 1000)
    echoes["reflectivity"] = old["points"]["reflectivity"]
    return [packet.tobytes() for packet in wire]
