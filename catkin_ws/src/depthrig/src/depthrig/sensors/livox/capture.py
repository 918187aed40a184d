"""Reads a Livox's packets from what tcpdump or Wireshark saved: pcap or pcapng."""

import socket
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS
from depthrig.sensors.livox import packets
from depthrig.sensors.udp import Datagrams

RECORD_LIMIT_BYTES = 1 << 20

_PCAPNG = b"\x0a\x0d\x0d\x0a"
_PCAP = {  # magic: byte order, nanoseconds a tick
    b"\xd4\xc3\xb2\xa1": ("<", 1000),
    b"\xa1\xb2\xc3\xd4": (">", 1000),
    b"\x4d\x3c\xb2\xa1": ("<", 1),
    b"\xa1\xb2\x3c\x4d": (">", 1),
}
_SIGNATURES = (_PCAPNG, *_PCAP)
# Bytes before the IP header, by link type: BSD loopback, Ethernet, raw IP twice, Linux "any" twice.
_LINK_BYTES = {0: 4, 1: 14, 101: 0, 228: 0, 113: 16, 276: 20}
_BATCH = 500

_Record = tuple[int, int, bytes]  # arrival, link type, frame


class CaptureFile:
    """Finds the LiDAR's packets by their shape, on any port. Other traffic is counted and passed over."""

    rate_hz = packets.HORIZON_RATE_HZ

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[str] = Counter()
        self.position = 0
        with path.open("rb") as file:
            head = file.read(24)
        if len(head) < 24 or not head.startswith(_SIGNATURES):
            raise DepthrigError(f"{path} is not a pcap or pcapng capture, or is cut off in its header")
        self._pcapng = head.startswith(_PCAPNG)

    def __iter__(self) -> Iterator[Datagrams]:
        payloads, arrivals, senders = [], [], Counter[bytes]()
        with self.path.open("rb") as file:
            for arrival_ns, link, frame in self._blocks(file) if self._pcapng else self._records(file):
                sender, payload = _udp(link, frame)
                if len(payload) < 10 or len(payload) != packets.PACKET_BYTES.get(payload[9]):
                    self.counts["foreign_packets"] += 1
                    continue
                senders[sender] += 1
                payloads.append(payload)
                arrivals.append(arrival_ns)
                if len(payloads) == _BATCH:
                    self._one_lidar(senders)
                    yield Datagrams.of(payloads, arrivals, packets.MAX_PACKET_BYTES)
                    payloads, arrivals = [], []
        self._one_lidar(senders)
        self.counts["unreadable_bytes"] += self.path.stat().st_size - self.position
        yield Datagrams.of(payloads, arrivals, packets.MAX_PACKET_BYTES)

    def _one_lidar(self, senders: Counter[bytes]) -> None:
        streams = [socket.inet_ntoa(sender) for sender, count in senders.items() if count >= _BATCH // 5]
        if len(streams) > 1:
            raise DepthrigError(
                f"{self.path} holds LiDARs at {' and '.join(streams)}; keep one with "
                f"'tcpdump -r FILE -w one.pcap src host {streams[0]}'"
            )

    def _records(self, file: BinaryIO) -> Iterator[_Record]:
        head = file.read(24)
        order, tick_ns = _PCAP[head[:4]]
        link = struct.unpack_from(order + "I", head, 20)[0] & 0xFFFF
        record, self.position = struct.Struct(order + "IIII"), 24
        while len(header := file.read(16)) == 16:
            seconds, ticks, size, _ = record.unpack(header)
            if size > RECORD_LIMIT_BYTES or len(frame := file.read(size)) < size:
                return
            self.position += 16 + size
            yield seconds * SECOND_NS + ticks * tick_ns, link, frame

    def _blocks(self, file: BinaryIO) -> Iterator[_Record]:
        order, self.position = "<", 0
        interfaces: list[tuple[int, int]] = []  # link type, ticks a second
        while len(block := file.read(12)) == 12:
            if block.startswith(_PCAPNG):
                order, interfaces = "<" if block[8] == 0x4D else ">", []
            kind, size = struct.unpack_from(order + "II", block)
            if not 12 <= size <= RECORD_LIMIT_BYTES or len(block := block + file.read(size - 12)) < size:
                return
            self.position += size
            if kind == 1:
                interfaces.append((struct.unpack_from(order + "H", block, 8)[0], _tick_rate(block, order)))
            elif kind == 6 and size >= 32:
                interface, high, low, captured = struct.unpack_from(order + "IIII", block, 8)
                link, rate = interfaces[interface] if interface < len(interfaces) else (-1, 1)
                arrival_ns = (high << 32 | low) * SECOND_NS // rate
                yield arrival_ns, link if arrival_ns < SECOND_NS << 32 else -1, block[28 : 28 + captured]


def _tick_rate(interface_block: bytes, order: str) -> int:
    """The if_tsresol option, or its default of microseconds."""
    at = 16
    while at + 8 <= len(interface_block):
        code, size, value = struct.unpack_from(order + "HHB", interface_block, at)
        if code == 9:
            return 2 ** (value & 0x7F) if value & 0x80 else 10**value
        at += 4 + (size + 3) // 4 * 4
    return 1_000_000


def _udp(link: int, frame: bytes) -> tuple[bytes, bytes]:
    """The sender and payload of a whole IPv4 UDP datagram; two empty strings for anything else."""
    ip = _LINK_BYTES.get(link, len(frame))
    if link == 1 and frame[12:14] == b"\x81\x00":  # a VLAN tag
        ip += 4
    if len(frame) < ip + 28 or frame[ip] >> 4 != 4 or frame[ip + 9] != socket.IPPROTO_UDP:
        return b"", b""
    udp = ip + (frame[ip] & 15) * 4
    return frame[ip + 12 : ip + 16], frame[udp + 8 : udp + int.from_bytes(frame[udp + 4 : udp + 6])]
