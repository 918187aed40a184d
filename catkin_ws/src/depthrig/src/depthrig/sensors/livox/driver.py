"""The built-in LiDAR driver: three sockets, the session and the assembler."""

import contextlib
import select
import socket
import time
from collections import Counter, deque
from ipaddress import IPv4Address

from depthrig.core.errors import DepthrigError
from depthrig.sensors.health import Health, Level
from depthrig.sensors.livox import control, packets
from depthrig.sensors.livox.session import LidarSettings, Session
from depthrig.sensors.livox.sweeps import Sweep, SweepAssembler
from depthrig.sensors.udp import BatchReceiver, Datagrams

_MOST_PACKETS_PER_S = 5200
_READ_EVERY_S = 0.05
_STREAM_ENDED_S = 0.25
_RECENT = 50  # sweeps over which the loss of packets is judged


class LidarDriver:
    """Call `read` in a loop. It connects, and reconnects, by itself."""

    def __init__(self, settings: LidarSettings) -> None:
        with contextlib.ExitStack() as stack:
            ports = settings.discovery_port, settings.command_port, settings.data_port
            bound = [stack.enter_context(_bind(settings.host, port)) for port in ports]
            self._sockets = stack.pop_all()
        self._discovery, self._commands, data = bound
        self._receiver = BatchReceiver(data, packets.MAX_PACKET_BYTES)
        self._simulated = IPv4Address(settings.host).is_loopback
        self._session = Session(settings, self._send, self._local_address)
        self._assembler = SweepAssembler()
        self._counts: Counter[str] = Counter()
        self._unused = 0  # packets since the last sweep
        self._recent: deque[tuple[int, int]] = deque(maxlen=_RECENT)  # the counts of packets used and lost
        self._read_every_s = min(_READ_EVERY_S, self.buffer_s / 3)
        self._read_at = self._data_at = time.monotonic()

    @property
    def buffer_s(self) -> float:
        """How long the driver can be held up before the kernel drops packets."""
        return self._receiver.capacity / _MOST_PACKETS_PER_S

    def read(self) -> list[Sweep]:
        """Wait up to 50 ms, and return the sweeps that have been completed."""
        self._session.poll(time.monotonic())
        wait_s = max(self._read_at - time.monotonic(), 0)
        for ready in select.select([self._discovery, self._commands], [], [], wait_s)[0]:
            with contextlib.suppress(BlockingIOError):
                datagram, (sender, _) = ready.recvfrom(2048)
                if self._may_hear(sender):
                    self._session.hear(datagram, sender, time.monotonic())
        now = time.monotonic()
        if now < self._read_at:
            return []
        datagrams, more = self._receiver.receive()
        self._read_at = now if more else now + self._read_every_s
        if len(datagrams := self._from_sensor(datagrams, now)):
            self._data_at = now
            sweeps = self._assembler.add(datagrams)
        else:
            sweeps = self._assembler.flush() if now - self._data_at > _STREAM_ENDED_S else []
        self._counts["sweeps"] += len(sweeps)
        self._unused = 0 if sweeps else self._unused + len(datagrams)
        if sweeps:
            self._recent.append((self._assembler.counts["packets"], self._assembler.counts["lost_packets"]))
        return sweeps

    def health(self) -> Health:
        health = self._session.health(time.monotonic())
        counts = {**self._counts, **self._assembler.counts, "bad_control_frames": self._session.bad_frames}
        worst = max(health, self._stream_health(), key=lambda found: found.level)
        return Health(worst.level, worst.message, health.values | counts)

    def close(self) -> None:
        self._session.close()
        self._sockets.close()

    def _stream_health(self) -> Health:
        """The session knows that points arrive, but not what becomes of them."""
        if self._unused > _MOST_PACKETS_PER_S:
            return Health(Level.ERROR, "its time stamps are unusable: check the time source, and restart it")
        if len(self._recent) == _RECENT:
            used, lost = (now - then for now, then in zip(self._recent[-1], self._recent[0], strict=True))
            if lost > 0.1 * (used + lost):
                return Health(Level.WARN, "packets are lost: check its cable, and run scripts/setup-network")
        return Health(Level.OK, "streaming")

    def _from_sensor(self, datagrams: Datagrams, now: float) -> Datagrams:
        headers = packets.view_as(datagrams.data, packets.HEADER)
        points = packets.well_formed(headers, datagrams.size) & (headers["data_type"] != packets.IMU)
        sensor = self._session.sensor
        if sensor is None and points.any():
            sensor = str(IPv4Address(int(datagrams.sender[points][0])))
        ours = datagrams.sender == (int(IPv4Address(sensor)) if sensor and self._may_hear(sensor) else -1)
        if sensor and (points & ours).any():
            self._session.hear_points(sensor, now)
        self._counts["foreign_packets"] += int((~ours).sum())
        return datagrams if ours.all() else datagrams[ours]

    def _may_hear(self, sender: str) -> bool:
        """Simulated sensors live on loopback. A real drive must never record one, nor the reverse."""
        return IPv4Address(sender).is_loopback == self._simulated

    def _local_address(self, sensor: str) -> str | None:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_DONTROUTE, 1)  # not by way of a gateway
            probe.bind((self._commands.getsockname()[0], 0))
            try:
                probe.connect((sensor, control.SENSOR_PORT))  # looks the route up, and sends nothing
            except OSError:
                return None
            return probe.getsockname()[0]

    def _send(self, frame: bytes, sensor: str) -> None:
        with contextlib.suppress(OSError):  # the cable is out; the session notices the silence
            self._commands.sendto(frame, socket.MSG_DONTROUTE, (sensor, control.SENSOR_PORT))


def _bind(host: str, port: int) -> socket.socket:
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        udp.bind((host, port))
    except OSError as error:
        udp.close()
        raise DepthrigError(
            f"cannot listen on UDP port {port} ({error.strerror}): stop the other driver or Livox Viewer"
        ) from error
    return udp
