"""One clock: messages in, in order of arrival; frames, scans and IMU samples out, on the host's clock."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any

import numpy as np

from depthrig.core.clock import ClockFit, ClockTracker, Observation
from depthrig.core.scan import MILLISECOND_NS, SECOND_NS, Fix, Imu, Scan
from depthrig.formats import messages
from depthrig.formats.clouds import parse_cloud
from depthrig.formats.images import parse_image
from depthrig.formats.messages import Message
from depthrig.pipeline.events import Break, Frame, Unpaired

SCAN_NS = 100 * MILLISECOND_NS  # assumed until two scans show the period
SILENCE_NS = SECOND_NS
FIX_FRESH_NS = 2 * SECOND_NS
HOLD_LIMIT = 40  # frames and scans that may wait for a clock to be decided
_YEAR_2000_NS = 946_684_800 * SECOND_NS

Timed = Frame | Scan | Imu | Break | Unpaired


@dataclass
class _Cloud:
    scan: Scan
    evenly_spread: bool
    arrival_ns: int
    reference: tuple[int, int] | None
    seen: Observation | None = None
    precise: bool = False


@dataclass
class _Image:
    frame: Frame
    seen: Observation


class OneClock:
    """Keeps the order of arrival, holding messages back (under a second) while a clock is in doubt.

    `camera_offset_ns` is how late the camera's stamps are known to be.
    """

    def __init__(self, camera_offset_ns: int = 0) -> None:
        self._camera_offset_ns = camera_offset_ns
        self.state: dict[str, Any] = {}  # how each sensor's stamps are being treated
        self._camera, self._lidar = ClockTracker(), ClockTracker()
        self._held: deque[_Cloud | _Image | Imu] = deque()
        self._held_count = 0
        self._waiting: _Cloud | None = None  # the first cloud, until the second shows the period
        self._periods: deque[int] = deque(maxlen=9)
        self._last_stamp_ns: int | None = None
        self._reference: tuple[int, int] | None = None
        self._fix: tuple[Fix | None, int] = None, 0
        self._shared: deque[ClockFit] = deque(maxlen=HOLD_LIMIT)
        self._camera_doubts = 0
        self._camera_latency_ns = 0  # known once the camera has stamped on the host's clock
        self._lidar_fit: ClockFit | None = None
        self._offset_ns = self._end_ns = 0
        self._early_imu: deque[Imu] = deque(maxlen=200)

    def add(self, message: Message) -> Iterator[Timed]:
        """Raises MessageError, before changing anything, for a message that cannot be read."""
        if message.type == messages.IMU:
            self._held.append(messages.parse_imu(message))
        elif message.type == messages.TIME_REFERENCE:
            self._reference = messages.parse_time_reference(message)
        elif message.type == messages.FIX:
            self._fix = messages.parse_fix(message), message.arrival_ns
        elif message.type in messages.IMAGE_TYPES:
            self._add_image(message)
        else:
            self._add_cloud(message)
        return self._release(force=False)

    def flush(self) -> Iterator[Timed]:
        return self._release(force=True)

    def _add_image(self, message: Message) -> None:
        photo = parse_image(message)
        fix, fix_arrival_ns = self._fix
        fresh = abs(message.arrival_ns - fix_arrival_ns) < FIX_FRESH_NS
        frame = Frame(message.frame, photo, photo.stamp_ns, fix if fresh else None)
        self._hold(_Image(frame, self._camera.observe(photo.stamp_ns, message.arrival_ns)))

    def _add_cloud(self, message: Message) -> None:
        cloud = _Cloud(*parse_cloud(message), message.arrival_ns, self._reference)
        stamp_ns = cloud.scan.stamp_ns
        first = self._last_stamp_ns is None
        if self._last_stamp_ns is not None and 0 < stamp_ns - self._last_stamp_ns < 1.1 * SECOND_NS:
            self._periods.append(stamp_ns - self._last_stamp_ns)
        self._last_stamp_ns = stamp_ns
        self._observe_waiting()
        if first:
            self._waiting = cloud
        else:
            self._observe(cloud)
        self._hold(cloud)

    def _observe_waiting(self) -> None:
        if self._waiting is not None:
            self._observe(self._waiting)
            self._waiting = None

    def _observe(self, cloud: _Cloud) -> None:
        count = len(cloud.scan)
        if cloud.evenly_spread and count:
            cloud.scan = replace(cloud.scan, offset_ns=np.arange(count) * self._period_ns() // count)
        start_ns, end_ns = cloud.scan.span_ns
        if cloud.reference and start_ns <= cloud.reference[0] <= end_ns + MILLISECOND_NS:
            cloud.seen, cloud.precise = self._lidar.observe(*cloud.reference), True
        else:
            # An untimed cloud stands for the middle of its sweep, and is sent at the end of it.
            end_ns += self._period_ns() // 2 if cloud.scan.offset_ns is None else 0
            cloud.seen = self._lidar.observe(end_ns, cloud.arrival_ns)

    def _period_ns(self) -> int:
        return median_low(self._periods or [SCAN_NS])

    def _hold(self, item: _Cloud | _Image) -> None:
        self._held.append(item)
        self._held_count += 1
        # Sensors that agree on the date share a clock even if the host does not, as when a bag is played.
        camera, lidar = self._camera, self._lidar
        if (
            camera.fit
            and lidar.fit
            and min(camera.last_ns, lidar.last_ns) > _YEAR_2000_NS
            and abs(camera.last_ns - lidar.last_ns) < SECOND_NS
            and not _camera_on_host(camera.fit.offset_ns(camera.last_ns))
            and camera.fit.count > 1
        ):
            self._shared.extend(fit for fit in (camera.fit, lidar.fit) if fit not in self._shared)

    def _release(self, *, force: bool) -> Iterator[Timed]:
        while self._held:
            item = self._held[0]
            if isinstance(item, Imu):
                self._early_imu.append(item)
                self._held.popleft()
                yield from self._imu_samples()
                continue
            if item.seen is None or item.seen.fit is None:
                if not force and self._held_count <= HOLD_LIMIT and len(self._held) < 100 * HOLD_LIMIT:
                    return
                self._observe_waiting()
                (self._camera if isinstance(item, _Image) else self._lidar).settle()
            assert item.seen is not None and item.seen.fit is not None
            self._held.popleft()
            self._held_count -= 1
            if isinstance(item, _Image):
                yield self._timed_frame(item.frame, item.seen, item.seen.fit)
            else:
                yield from self._timed_scan(item, item.seen, item.seen.fit)

    def _timed_frame(self, frame: Frame, seen: Observation, fit: ClockFit) -> Frame | Unpaired:
        offset_ns, delay_ns = fit.offset_ns(seen.sensor_ns), seen.arrival_ns - seen.sensor_ns
        was_on_host = self.state.get("camera") == "as stamped"
        if _camera_on_host(offset_ns):
            self._camera_latency_ns, offset_ns, self._camera_doubts = offset_ns, 0, 0
        elif fit in self._shared or (was_on_host and _camera_on_host(delay_ns)):
            offset_ns = self._camera_doubts = 0
        elif was_on_host and delay_ns < 0 and self._camera_doubts < 2:
            # Most likely it was on its way when the host's clock was stepped back.
            self._camera_doubts += 1
            return Unpaired(frame, "clock_jump")
        else:
            offset_ns -= self._camera_latency_ns
        self.state["camera"] = "fitted" if offset_ns else "as stamped"
        return replace(frame, time_ns=frame.time_ns + offset_ns - self._camera_offset_ns)

    def _timed_scan(self, cloud: _Cloud, seen: Observation, fit: ClockFit) -> Iterator[Timed]:
        offset_ns = fit.offset_ns(seen.sensor_ns)
        if fit in self._shared or self._lidar_on_host(cloud, offset_ns):
            offset_ns = 0
        self.state["lidar"] = "fitted" if offset_ns else "as stamped"
        self.state["lidar_drift_ppm"] = round(-fit.drift * 1e6, 1) if offset_ns else None
        start_ns, end_ns = (time_ns + offset_ns for time_ns in cloud.scan.span_ns)
        if self._lidar_fit is not None:
            gap_ns = start_ns - self._end_ns
            step_ns = abs(offset_ns - self._offset_ns)
            moved = fit is not self._lidar_fit and step_ns > 10 * MILLISECOND_NS
            if moved or end_ns < self._end_ns or gap_ns > SILENCE_NS:
                reason = "clock_jump" if moved or gap_ns < 0 else "lidar_silent"
                yield Break(start_ns, gap_ns, reason, slight=moved and step_ns < 2 * SCAN_NS)
        self._lidar_fit, self._offset_ns, self._end_ns = fit, offset_ns, end_ns
        yield from self._imu_samples()
        yield replace(cloud.scan, stamp_ns=cloud.scan.stamp_ns + offset_ns)

    def _lidar_on_host(self, cloud: _Cloud, least_delay_ns: int) -> bool:
        if cloud.precise:
            return abs(least_delay_ns) < 5 * MILLISECOND_NS
        if cloud.arrival_ns == cloud.scan.stamp_ns:  # a converted recording, with no true arrivals
            return True
        # The report's driver stamps a Livox cloud when it sends it, so its points would lie in the future.
        earliest_ns = -self._period_ns() * (0.5 if cloud.evenly_spread else 1.2)
        return earliest_ns < least_delay_ns < SECOND_NS / 2

    def _imu_samples(self) -> Iterator[Imu]:
        """The waiting samples that belong to the segment in hand. Later ones wait for its next scan."""
        if self._lidar_fit is None:
            return
        samples = self._early_imu
        belongs = [abs(imu.stamp_ns + self._offset_ns - self._end_ns) < SECOND_NS / 2 for imu in samples]
        for here in belongs[: len(belongs) - belongs[::-1].index(True)] if any(belongs) else ():
            imu = samples.popleft()
            if here:
                yield Imu(imu.stamp_ns + self._offset_ns, imu.gyro, imu.accel)


def _camera_on_host(least_delay_ns: int) -> bool:
    return -20 * MILLISECOND_NS < least_delay_ns < SECOND_NS
