"""A Livox Horizon on loopback. It speaks the wire protocol well enough for the vendor's own SDK."""

import contextlib
import random
import select
import socket
import struct
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from ipaddress import IPv4Address

import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import MILLISECOND_NS, SECOND_NS
from depthrig.sensors.livox import control, packets
from depthrig.sensors.livox.control import Command, Frame, Kind, State
from depthrig.sensors.livox.session import LidarSettings
from depthrig.sim.devices.loop import Loop

CODE = "1HDDSIM00100001"
DRIFT = 50e-6

_IMU_PERIOD_NS = 5 * MILLISECOND_NS
_FORGETS_HOST_NS = 3200 * MILLISECOND_NS
_STARTING_NS, _WAKING_NS = 500 * MILLISECOND_NS, 900 * MILLISECOND_NS
_TIME_TYPES = {"ptp": packets.PTP, "gps": packets.GPS, "pps": packets.PPS}
_SYNC_STATUS = {packets.PTP: 1 << 13 | 1 << 14, packets.GPS: 1 << 9 | 2 << 14, packets.PPS: 1 << 9 | 3 << 14}
_DIRTY_STATUS = 1 << 30 | 1 << 6


def loopback_network(number: int) -> tuple[str, LidarSettings]:
    """A sensor's address and its driver's settings. Each 16-bit number has a pair of its own."""
    subnet = f"127.{number >> 8}.{number & 255}"
    return f"{subnet}.3", LidarSettings(CODE, "first", f"{subnet}.2", 65001, 65002, 65003)


class SimulatedHorizon:
    """Call `step` in a loop. Packets leave in bursts, each up to `burst_ms` late."""

    def __init__(self, loop: Loop, address: str, broadcast_to: tuple[str, int], burst_ms: float = 20) -> None:
        if not (IPv4Address(address).is_loopback and IPv4Address(broadcast_to[0]).is_loopback):
            raise DepthrigError("the simulated Horizon runs on loopback addresses only")
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind((address, control.SENSOR_PORT))
        self._broadcast_to, self._burst_s, self._random = broadcast_to, burst_ms / 1000, random.Random(0)
        self._tables = {
            kind: _point_packets(loop, kind) for kind in (packets.SINGLE_RETURN, packets.DUAL_RETURN)
        }
        self._tables[packets.IMU] = np.zeros(len(loop.imu), packets.LAYOUTS[packets.IMU])
        self._tables[packets.IMU]["gyro"], self._tables[packets.IMU]["accel"] = np.hsplit(loop.imu, 2)
        self._plugged_at = self._sent_until = self._broadcast_at = self._heard_at = self._status = 0
        self._host: tuple[str, int] | None = None  # its address and command port
        self._data_port = self._imu_port = 0
        self._power_on(time.monotonic_ns() - 30 * SECOND_NS)

    def fault(self, name: str, amount: float = 0) -> None:
        """unplug or reboot for some seconds; ptp, gps or pps, some seconds ahead of UTC; standby; dirty."""
        now, amount_ns = time.monotonic_ns(), round(amount * SECOND_NS)
        if name == "unplug":
            self._plugged_at = now + amount_ns
        elif name == "reboot":
            self._plugged_at = now + amount_ns
            self._power_on(self._plugged_at)
        elif name in _TIME_TYPES:
            self._time_type, self._master_offset_ns = _TIME_TYPES[name], time.time_ns() - now + amount_ns
        elif name == "standby":
            self._mode, self._sampling = State.STANDBY, False
        elif name == "dirty":
            self._status = _DIRTY_STATUS
        else:
            raise DepthrigError(f"the simulated LiDAR has no fault {name!r}")

    def monotonic_of(self, stamp_ns: int) -> int:
        """The truth: when an unsynchronised stamp was really taken."""
        return self._booted_at + round(stamp_ns / (1 + DRIFT))

    def step(self) -> None:
        select.select([self._socket], [], [], self._random.uniform(0, self._burst_s))
        now = time.monotonic_ns()
        with contextlib.suppress(BlockingIOError):
            while True:
                datagram, sender = self._socket.recvfrom(2048)
                if now >= self._plugged_at and (request := control.decode_frame(datagram)):
                    self._answer(request, sender, now)
        if self._host and now - self._heard_at > _FORGETS_HOST_NS:
            self._host, self._sampling = None, False
        if now >= self._plugged_at and self._host and self._sampling:
            self._stream(self._host[0], max(self._sent_until, now - SECOND_NS), now)
        if not self._host and now >= self._broadcast_at:
            self._broadcast_at = now + SECOND_NS
            hello = Frame(
                Kind.MESSAGE, 0, Command.BROADCAST, control.BROADCAST.pack(CODE.encode(), control.HORIZON, 0)
            )
            if now >= self._plugged_at:
                self._socket.sendto(hello.encode(), self._broadcast_to)
        self._sent_until = now

    def close(self) -> None:
        self._socket.close()

    def _power_on(self, now: int) -> None:
        self._booted_at, self._ready_at, self._mode = now, now + _STARTING_NS, State.NORMAL
        self._host = None
        self._sampling = self._imu_on = False
        self._data_type, self._time_type, self._master_offset_ns = (
            packets.SINGLE_RETURN,
            packets.UNSYNCHRONISED,
            0,
        )

    def _answer(self, request: Frame, sender: tuple[str, int], now: int) -> None:
        payload = request.payload
        if request.command == Command.HANDSHAKE and len(payload) == control.HANDSHAKE.size and not self._host:
            packed, self._data_port, command_port, self._imu_port = control.HANDSHAKE.unpack(payload)
            if IPv4Address(packed).is_loopback:
                self._host, self._heard_at = (socket.inet_ntoa(packed), command_port), now
                self._reply(request, b"\0", sender)
        elif host := self._host:
            self._reply(request, self._obey(request.command, payload[0] if payload else 0, now), host)

    def _obey(self, command: int, value: int, now: int) -> bytes:
        state = State.INITIALISING if now < self._ready_at else self._mode
        match command:
            case Command.HEARTBEAT:
                self._heard_at = now
                return control.HEARTBEAT_ACK.pack(0, state, 0, self._status_word() if state else 50)
            case Command.DEVICE_INFO:
                return bytes([0, 6, 15, 0, 0])
            case Command.SAMPLING if state == State.NORMAL:
                self._sampling = bool(value)
            case Command.DISCONNECT:
                self._host, self._sampling = None, False
            case Command.SET_MODE if State.NORMAL <= value <= State.STANDBY:
                if value != self._mode:
                    self._mode, self._ready_at, self._sampling = State(value), now + _WAKING_NS, False
            case Command.SET_RETURN_MODE:
                self._data_type = packets.DUAL_RETURN if value == 2 else packets.SINGLE_RETURN
            case Command.SET_IMU_RATE:
                self._imu_on = bool(value)
            case Command.COORDINATES if value == 0:
                pass
            case _:
                return b"\1"
        return b"\0"

    def _reply(self, request: Frame, payload: bytes, to: tuple[str, int]) -> None:
        self._socket.sendto(Frame(Kind.ACK, request.sequence, request.command, payload).encode(), to)

    def _status_word(self) -> int:
        return self._status | _SYNC_STATUS.get(self._time_type, 0)

    def _stream(self, host: str, since: int, until: int) -> None:
        """Send each packet whose last record was taken in this span of the monotonic clock."""
        firings = self._tables[self._data_type]["records"].shape[1]
        streams = [(self._data_type, firings * SECOND_NS // packets.HORIZON_RATE_HZ, self._data_port)]
        if self._imu_on:
            streams.insert(0, (packets.IMU, _IMU_PERIOD_NS, self._imu_port))
        for data_type, period_ns, port in streams:
            numbers = np.arange(since // period_ns, until // period_ns)
            burst = self._tables[data_type].take(numbers, mode="wrap")
            header = burst["header"]
            header["version"], header["slot"], header["lidar"] = packets.VERSION, 1, 1
            header["status"], header["time_type"], header["data_type"] = (
                self._status_word(),
                self._time_type,
                data_type,
            )
            header["time"] = self._stamps(numbers * period_ns)
            with contextlib.suppress(BlockingIOError):
                for packet in burst.view(np.uint8).reshape(-1, burst.itemsize):
                    self._socket.sendto(packet, (host, port))

    def _stamps(self, monotonic_ns: np.ndarray) -> np.ndarray:
        if self._time_type == packets.UNSYNCHRONISED:
            return np.rint((monotonic_ns - self._booted_at) * (1 + DRIFT))
        master_ns = monotonic_ns + self._master_offset_ns
        if self._time_type == packets.GPS:
            return np.array([_gps_stamp(ns) for ns in master_ns.tolist()], np.uint64)
        return master_ns % SECOND_NS if self._time_type == packets.PPS else master_ns


@contextlib.contextmanager
def running_horizon(loop: Loop) -> Iterator[tuple[SimulatedHorizon, LidarSettings]]:
    """A Horizon in a thread, and its driver's settings. A reserved port keeps the addresses its own."""
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address, settings = loopback_network(reserved.getsockname()[1])
        horizon = SimulatedHorizon(loop, address, (settings.host, settings.discovery_port))
        stop = threading.Event()

        def serve() -> None:
            while not stop.is_set():
                horizon.step()

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield horizon, settings
        finally:
            stop.set()
            thread.join()
            horizon.close()


def _gps_stamp(utc_ns: int) -> int:
    hours, ns = divmod(utc_ns, 3600 * SECOND_NS)
    date = datetime.fromtimestamp(hours * 3600, UTC)
    return int.from_bytes(
        struct.pack("<4BI", date.year - 2000, date.month, date.day, date.hour, ns // 1000), "little"
    )


def _point_packets(loop: Loop, data_type: int) -> np.ndarray:
    """The whole loop as packets. Nothing in the street gives a second echo."""
    layout = packets.LAYOUTS[data_type]
    table = np.zeros(len(loop.tag) // layout["records"].shape[0], layout)
    first = table["records"]["echoes"][..., 0]
    for name, values in (("xyz", loop.xyz_mm), ("reflectivity", loop.reflectivity), ("tag", loop.tag)):
        first[name] = values.reshape(first[name].shape)
    return table
