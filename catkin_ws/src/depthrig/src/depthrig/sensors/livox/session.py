"""The conversation with a Horizon: find it, shake hands, wake it, start it and keep it alive.

No sockets and no clock: the driver passes in what it hears and the time, in monotonic seconds.
"""

import math
import socket
from collections.abc import Callable
from dataclasses import dataclass

from depthrig.core.errors import DepthrigError
from depthrig.sensors.health import Health, Level
from depthrig.sensors.livox import control
from depthrig.sensors.livox.control import Command, Frame, Kind, State

_HEARTBEAT_S = 0.5
_RETRY_S = 0.25
_LINK_LOST_S = 3.0
_SILENCE_S = 1.0
_NO_ANSWER = "the LiDAR at {} does not answer: check its cable, power and firewall"
_SEARCHING = (
    "no LiDAR heard: check its power and cable, run scripts/setup-network, and close Livox Viewer "
    "(it serves one host at a time)"
)


@dataclass(frozen=True)
class LidarSettings:
    code: str = ""  # the serial number or broadcast code; empty takes the first Horizon heard
    returns: str = "first"
    host: str = "0.0.0.0"  # broadcasts reach no other address
    discovery_port: int = control.DISCOVERY_PORT
    # Fixed, so that a restarted driver picks up the stream that the sensor is still sending.
    command_port: int = 55501
    data_port: int = 56001

    def __post_init__(self) -> None:
        if self.returns not in control.RETURN_MODES:
            raise DepthrigError(f"returns is {self.returns!r}; use {', '.join(control.RETURN_MODES)}")


class Session:
    def __init__(
        self,
        settings: LidarSettings,
        send: Callable[[bytes, str], None],
        local_address: Callable[[str], str | None],
    ) -> None:
        """`local_address` gives the host's address on a sensor's subnet, or None if it has none."""
        self.sensor: str | None = None
        self.connections = 0
        self.bad_frames = 0
        self._settings, self._send, self._local_address = settings, send, local_address
        self._code = settings.code.strip().upper()
        self._firmware = ""
        self._problem = _SEARCHING
        self._state: int | None = None
        self._status = 0
        self._unanswered: list[tuple[Command, bytes]] = []  # sent one at a time, each until acknowledged
        self._sequence = 0
        self._answered = self._beat = self._asked = self._greeted = self._started = self._points = -math.inf

    def hear(self, datagram: bytes, sender: str, now: float) -> None:
        """Take in anything that reached the discovery or the command port."""
        frame = control.decode_frame(datagram)
        if frame and frame.command == Command.BROADCAST and len(frame.payload) >= control.BROADCAST.size:
            self._on_broadcast(frame.payload, sender, now)
        elif not frame or sender != self.sensor or not frame.payload:
            self.bad_frames += 1
        elif frame.command == Command.ABNORMAL_STATUS:
            self._status = int.from_bytes(frame.payload[:4], "little")
        elif frame.kind == Kind.ACK:
            self._on_ack(frame, now)

    def hear_points(self, sender: str, now: float) -> None:
        """Points with no session are the stream of a driver that died a moment ago: take it over."""
        if self.sensor is None:
            self._begin(sender, [(Command.DEVICE_INFO, b"")], now)
        self._points = now

    def poll(self, now: float) -> None:
        """Send what is due."""
        if self.sensor and now - self._answered > _LINK_LOST_S:
            self._problem = _NO_ANSWER.format(self.sensor)
            self.sensor, self._state = None, None
        if self.sensor is None:
            return
        quiet = now - max(self._points, self._started) > _SILENCE_S
        if self._state == State.NORMAL and quiet and not self._unanswered:
            self._start(now)
        if self._unanswered and now - self._asked >= _RETRY_S:
            self._request(*self._unanswered[0])
            self._asked = now
        greeting = self._unanswered and self._unanswered[0][0] == Command.HANDSHAKE
        if not greeting and now - self._beat >= _HEARTBEAT_S:
            self._request(Command.HEARTBEAT)
            self._beat = now

    def close(self) -> None:
        if self.sensor:
            self._request(Command.SAMPLING, b"\0")
            self._request(Command.DISCONNECT)
            self.sensor = None

    def health(self, now: float) -> Health:
        values: dict[str, object] = {"code": self._code, "address": self.sensor or ""}
        values |= {"firmware": self._firmware, "status_word": f"{self._status:#010x}"}
        values |= {"time_sync": control.sync_source(self._status), "connections": self.connections}
        faults = "; ".join(control.status_faults(self._status))
        if self.sensor is None:
            return Health(Level.ERROR, self._problem, values)
        if now - self._answered > _SILENCE_S:
            return Health(Level.ERROR, _NO_ANSWER.format(self.sensor), values)
        if self._state == State.ERROR:
            return Health(Level.ERROR, faults or "in its error state: switch it off and on", values)
        if self._state != State.NORMAL:
            return Health(Level.WARN, "starting: this takes up to half a minute", values)
        if now - self._points > _SILENCE_S:
            remedy = f"let UDP port {self._settings.data_port} through the firewall"
            return Health(Level.ERROR, f"connected, but no points arrive: {remedy}", values)
        level = control.status_level(self._status)
        return Health(level, faults or ("reports a fault" if level else "streaming"), values)

    def _on_broadcast(self, payload: bytes, sender: str, now: float) -> None:
        raw_code, device_type, _ = control.BROADCAST.unpack_from(payload)
        code = raw_code.partition(b"\0")[0].decode("ascii", "replace")
        if device_type != control.HORIZON:
            self._problem = f"{code} at {sender} is not a Horizon: use the vendor's driver for it"
        elif not code.startswith(self._code) or (not self._code and self.sensor not in (None, sender)):
            self._problem = f"heard {code} at {sender}, but not {self._code}: check its power and cable"
        elif (host := self._local_address(sender)) is None:
            self._problem = (
                f"{code} is at {sender}, and no interface is on that subnet: run scripts/setup-network"
            )
        elif now - self._greeted > _RETRY_S:  # a sensor that broadcasts has forgotten any session
            self._code = code  # another unit would need another calibration
            ports = self._settings.data_port, self._settings.command_port, self._settings.data_port
            handshake = control.HANDSHAKE.pack(socket.inet_aton(host), *ports)
            self._begin(sender, [(Command.HANDSHAKE, handshake), (Command.DEVICE_INFO, b"")], now)

    def _begin(self, sensor: str, requests: list[tuple[Command, bytes]], now: float) -> None:
        if self.sensor != sensor or self._state is not None:
            self._answered = now
        self.sensor, self._unanswered, self._state, self._greeted = sensor, requests, None, now
        self._asked = self._beat = self._started = self._points = -math.inf

    def _start(self, now: float) -> None:
        self._unanswered = [
            (Command.COORDINATES, b"\0"),
            (Command.SET_RETURN_MODE, bytes([control.RETURN_MODES[self._settings.returns]])),
            (Command.SET_IMU_RATE, b"\1"),
            (Command.SAMPLING, b"\1"),
        ]
        self._started = now

    def _on_ack(self, frame: Frame, now: float) -> None:
        refused = frame.payload[0] != 0
        if frame.command == Command.HEARTBEAT and len(frame.payload) >= control.HEARTBEAT_ACK.size:
            _, self._state, _, word = control.HEARTBEAT_ACK.unpack_from(frame.payload)
            self._answered = now
            if self._state != State.INITIALISING:  # then the word is a percentage
                self._status = word
            if self._state in (State.POWER_SAVING, State.STANDBY):
                self._request(Command.SET_MODE, bytes([State.NORMAL]))
        elif self._unanswered and frame.command == self._unanswered[0][0]:
            if frame.command == Command.HANDSHAKE and refused:
                return
            # Any other refusal is passed over: every mode is decoded, and silence repeats the requests.
            del self._unanswered[0]
            self._asked = -math.inf
            if frame.command == Command.DEVICE_INFO:
                self._firmware = ".".join(map(str, frame.payload[1:5]))
                self.connections += 1

    def _request(self, command: Command, payload: bytes = b"") -> None:
        self._sequence = self._sequence % 0xFFFF + 1
        if self.sensor:
            self._send(Frame(Kind.REQUEST, self._sequence, command, payload).encode(), self.sensor)
