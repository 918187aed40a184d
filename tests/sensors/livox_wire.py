"""Packets and files built field by field with struct, sharing nothing with the product's layouts."""

import socket
import struct
import time

import numpy as np

from depthrig.sensors.livox.sweeps import SweepAssembler
from depthrig.sensors.udp import Datagrams

PACKET_NS = 400_000
POINTS = b"".join(struct.pack("<iiiBB", 10_000 + i, -i, 2 * i, i, 0x10) for i in range(96))


def packet(stamp, data_type=2, records=POINTS, time_type=0, status=0):
    stamp = stamp if isinstance(stamp, bytes) else struct.pack("<Q", stamp)
    return struct.pack("<BBBBIBB", 5, 1, 1, 0, status, time_type, data_type) + stamp + records


def assemble(payloads, arrivals=None, batch=97):
    """All the sweeps in some packets, and the assembler's counts."""
    arrivals = arrivals or [0] * len(payloads)
    assembler, sweeps = SweepAssembler(), []
    for at in range(0, len(payloads), batch):
        sweeps += assembler.add(Datagrams.of(payloads[at : at + batch], arrivals[at : at + batch], 1362))
    return sweeps + assembler.flush(), +assembler.counts


def street_packets(loop, start_ns, count, **fields):
    """The simulated street from its time 0 on, stamped from `start_ns`."""
    records = np.zeros(len(loop.tag), "<3i4,u1,u1")
    records["f0"], records["f1"], records["f2"] = loop.xyz_mm, loop.reflectivity, loop.tag
    rows = records.reshape(-1, 96)
    return [
        packet(start_ns + i * PACKET_NS, 2, rows[i % len(rows)].tobytes(), **fields) for i in range(count)
    ]


def lvx(payloads, per_frame=125, devices=1):
    file = bytearray(struct.pack("<16s4BIIB", b"livox_tech", 1, 1, 0, 0, 0xAC0EA767, 50, devices))
    file += struct.pack("<16s16sBBB6f", b"1HDDH1200100001", b"", 0, 3, 1, 1, 2, 3, 4, 5, 6) * devices
    for index, at in enumerate(range(0, len(payloads), per_frame)):
        body = b"".join(b"\0" + payload for payload in payloads[at : at + per_frame])
        file += struct.pack("<3Q", len(file), len(file) + 24 + len(body), index) + body
    return bytes(file)


def ethernet(payload, sender="192.168.1.101"):
    addresses = socket.inet_aton(sender) + socket.inet_aton("192.168.1.50")
    ip = struct.pack(">BBHIBBH", 0x45, 0, 28 + len(payload), 0, 64, 17, 0) + addresses
    return bytes(12) + b"\x08\x00" + ip + struct.pack(">4H", 65000, 56001, 8 + len(payload), 0) + payload


def pcap(frames, arrivals, order="<", link=1):
    file = [struct.pack(order + "IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, link)]
    for frame, ns in zip(frames, arrivals, strict=True):
        file += [struct.pack(order + "4I", ns // 10**9, ns % 10**9 // 1000, len(frame), len(frame)), frame]
    return b"".join(file)


def pcapng(frames, arrivals):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    options = struct.pack("<HH5s3x", 2, 5, b"enp3s") + struct.pack("<HHB3x", 9, 1, 9) + bytes(4)
    file = [block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))]
    file.append(block(1, struct.pack("<HHI", 1, 0, 65535) + options))
    for frame, ns in zip(frames, arrivals, strict=True):
        file.append(block(6, struct.pack("<5I", 0, *divmod(ns, 1 << 32), len(frame), len(frame)) + frame))
    return b"".join(file)


def read_sweeps(driver, count, deadline_s=30):
    sweeps, deadline = [], time.monotonic() + deadline_s
    while len(sweeps) < count:
        assert time.monotonic() < deadline, driver.health()
        sweeps += driver.read()
    return sweeps
