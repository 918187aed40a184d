"""Gathers packets into sweeps of 100 ms on the sensor's own clock, live or from a file."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from depthrig.core.scan import MILLISECOND_NS, SECOND_NS, Imu, Scan
from depthrig.formats import messages
from depthrig.formats.clouds import cloud_bytes, points_of
from depthrig.formats.messages import Message
from depthrig.sensors.livox import packets
from depthrig.sensors.udp import Datagrams

SWEEP_NS = 100 * MILLISECOND_NS
_FEWEST_PACKETS = 3  # a stamp that no neighbour supports is a damaged one
_MOST_PACKETS = 4096  # a dual-return sweep has 500; only a stuck clock gives more
_IMU_REACH_NS = 500 * MILLISECOND_NS
_POINT = np.dtype(
    [(name, "<f4") for name in ("x", "y", "z", "intensity")]
    + [("offset_time", "<u4"), ("tag", "u1"), ("line", "u1")]
)


@dataclass(frozen=True)
class Sweep:
    scan: Scan
    imu: list[Imu]
    # The least-delayed packet ties the two clocks: its last point's time, and when it reached the host.
    sensor_ns: int
    arrival_ns: int

    def as_messages(self) -> list[Message]:
        """ROS messages, in the order to publish them. The cloud's `offset_time` is in ns after its stamp."""
        contents: list[tuple[str, bytes | memoryview]] = [
            (messages.TIME_REFERENCE, messages.time_reference_bytes(self.sensor_ns, self.arrival_ns)),
            *((messages.IMU, messages.imu_bytes(sample)) for sample in self.imu),
            (messages.POINT_CLOUD, cloud_bytes(self.scan.stamp_ns, points_of(self.scan, _POINT))),
        ]
        done_ns = self.arrival_ns + max(self.scan.span_ns[1] - self.sensor_ns, 0)
        return [Message(kind, data, done_ns) for kind, data in contents]


class SweepAssembler:
    def __init__(self, rate_hz: int = packets.HORIZON_RATE_HZ) -> None:
        self.counts: Counter[str] = Counter()  # "packets" were used; every other key is a kind of loss
        self._rate_hz = rate_hz
        self._pending = Datagrams.of([], [], packets.MAX_PACKET_BYTES)
        self._stamps = np.zeros(0, np.int64)
        self._last_pps: tuple[int, int] | None = None  # unwrapped stamp, arrival
        self._next_ns = 0

    def add(self, datagrams: Datagrams) -> list[Sweep]:
        """The sweeps that these datagrams complete."""
        headers = packets.view_as(datagrams.data, packets.HEADER)
        stamps = packets.packet_stamps(headers)
        good = packets.well_formed(headers, datagrams.size) & (stamps >= 0)
        if (pps := good & (headers["time_type"] == packets.PPS)).any():
            stamps[pps] = self._unwrap(stamps[pps], datagrams.arrival_ns[pps])
        if not good.all():
            self.counts["malformed_packets"] += int((~good).sum())
            datagrams, stamps = datagrams[good], stamps[good]
        self._pending += datagrams
        self._stamps = np.concatenate([self._stamps, stamps])
        return self._cut(keep_last=len(self._pending) < _MOST_PACKETS)

    def flush(self) -> list[Sweep]:
        """The unfinished sweep, when the stream has stopped."""
        return self._cut(keep_last=False)

    def _unwrap(self, stamps: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
        """PPS stamps restart at each pulse. Arrival times say how many whole seconds have passed."""
        last_stamp, last_arrival = self._last_pps or (int(stamps[0]) + SECOND_NS, int(arrivals[0]))
        expected = last_stamp + arrivals - last_arrival
        seconds = np.maximum((expected - stamps + SECOND_NS // 2) // SECOND_NS, 0)
        unwrapped = stamps + seconds * SECOND_NS
        typical = np.argsort(unwrapped - arrivals)[len(stamps) // 2]
        self._last_pps = int(unwrapped[typical]), int(arrivals[typical])
        return unwrapped

    def _cut(self, keep_last: bool) -> list[Sweep]:
        headers = packets.view_as(self._pending.data, packets.HEADER)
        points = np.flatnonzero(headers["data_type"] != packets.IMU)
        keys = np.stack([self._stamps // SWEEP_NS, headers["time_type"], headers["data_type"]])[:, points]
        ends = points[1:][np.diff(keys).any(axis=0)].tolist()
        if not keep_last and len(self._pending):
            ends.append(len(self._pending))
        sweeps, start = [], 0
        for end in ends:
            if sweep := self._sweep(self._pending[start:end], self._stamps[start:end]):
                sweeps.append(sweep)
            start = end
        self._pending, self._stamps = self._pending[start:], self._stamps[start:]
        return sweeps

    def _sweep(self, run: Datagrams, stamps: np.ndarray) -> Sweep | None:
        data_types = packets.view_as(run.data, packets.HEADER)["data_type"]
        rows = np.flatnonzero(data_types != packets.IMU)
        rows = rows[np.unique(stamps[rows], return_index=True)[1]]  # in order, without repeats
        if len(rows) < _FEWEST_PACKETS:
            self.counts["stray_packets"] += len(run)
            return None
        scan = packets.decode_points(run.data[rows], stamps[rows], self._rate_hz)
        near = (data_types == packets.IMU) & (np.abs(stamps - scan.stamp_ns) < _IMU_REACH_NS)
        imu = packets.decode_imu(run.data[near], stamps[near])
        offsets = packets.firing_offsets_ns(int(data_types[rows[0]]), self._rate_hz)
        self._count_lost(stamps[rows], int(offsets[-1] + offsets[1]))
        self.counts["packets"] += len(rows) + len(imu)
        self.counts["stray_packets"] += len(run) - len(rows) - len(imu)
        promptest = rows[np.argmin(run.arrival_ns[rows] - stamps[rows])]
        return Sweep(scan, imu, int(stamps[promptest] + offsets[-1]), int(run.arrival_ns[promptest]))

    def _count_lost(self, stamps: np.ndarray, period_ns: int) -> None:
        """Packets carry no counter, so a loss shows only as a gap. One over a second is a new clock."""
        gaps = np.diff(stamps, prepend=self._next_ns - period_ns if self._next_ns else stamps[0])
        gaps = gaps[(gaps > 1.5 * period_ns) & (gaps < SECOND_NS)]
        self.counts["lost_packets"] += int(np.rint(gaps / period_ns).sum()) - len(gaps)
        self._next_ns = int(stamps[-1]) + period_ns
