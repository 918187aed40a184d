"""One clock: messages in, in order of arrival; frames, scans and IMU samples out, on the host's clock."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any

import numpy as np

from depthrig.core.clock import JUMP_NS, LONGEST_DELAY_NS, WARM_UP, ClockFit, ClockTracker, Observation
from depthrig.core.scan import MILLISECOND_NS, SECOND_NS, Fix, Imu, Scan
from depthrig.formats import messages
from depthrig.formats.clouds import parse_cloud
from depthrig.formats.images import parse_image
from depthrig.formats.messages import Message
from depthrig.pipeline.events import Break, Frame, Unpaired
from depthrig.pipeline.references import Reference, References
from depthrig.pipeline.sensor_clock import BURST_NS, SensorClock

SCAN_NS = 100 * MILLISECOND_NS  # assumed until the first scans show the period
SILENCE_NS = SECOND_NS
FIX_FRESH_NS = 2 * SECOND_NS
REPLAYED_NS = 60 * SECOND_NS
HOLD_LIMIT = 60  # frames and scans that may wait for a clock to be decided
_YEAR_2000_NS = 946_684_800 * SECOND_NS

Timed = Frame | Scan | Imu | Break | Unpaired


@dataclass
class _Cloud:
    scan: Scan
    evenly_spread: bool
    arrival_ns: int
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
        self._camera = ClockTracker()
        self._lidar = ClockTracker(witness=self._camera)
        self._camera_clock, self._lidar_clock = SensorClock(self._lidar), SensorClock(self._camera)
        self._held: deque[_Cloud | _Image | Imu] = deque()
        self._held_count = 0
        self._waiting: list[_Cloud] | None = []  # the first clouds, until they have shown the period
        self._unstamped, self._points = False, 0
        self._periods: deque[int] = deque(maxlen=9)
        self._last_stamp_ns: int | None = None
        self._references = References()
        self._fix: tuple[Fix | None, int] = None, 0
        self._shared: deque[ClockFit] = deque(maxlen=HOLD_LIMIT)
        self._lidar_fit: ClockFit | None = None
        self._offset_ns = self._end_ns = 0
        self._early_imu: deque[Imu] = deque(maxlen=200)

    def add(self, message: Message) -> Iterator[Timed]:
        """Raises MessageError, before changing anything, for a message that cannot be read."""
        if message.type == messages.IMU:
            self._held.append(messages.parse_imu(message))
        elif message.type == messages.TIME_REFERENCE:
            self._references.add(Reference(*messages.parse_time_reference(message), message.arrival_ns))
        elif message.type == messages.FIX:
            self._fix = messages.parse_fix(message), message.arrival_ns
        elif message.type in messages.IMAGE_TYPES:
            self._add_image(message)
        else:
            self._add_cloud(message)
        return self._release(force=False)

    def flush(self) -> Iterator[Timed]:
        return self._release(force=True)

    @property
    def _live(self) -> bool:
        """Whether a time reference shows that the drivers' host is this one."""
        latest = self._references.latest
        return latest is not None and latest.arrival_ns - latest.host_ns < REPLAYED_NS

    def _replayed(self, seen: Observation) -> bool:
        """Stamped so long ago that it is being played back, at any speed: its arrival says nothing."""
        return seen.lag_ns > REPLAYED_NS and not self._live

    def _add_image(self, message: Message) -> None:
        photo = parse_image(message)
        fix, fix_arrival_ns = self._fix
        fresh = abs(message.arrival_ns - fix_arrival_ns) < FIX_FRESH_NS
        frame = Frame(message.frame, photo, photo.stamp_ns, fix if fresh else None)
        self._hold(_Image(frame, self._camera.observe(photo.stamp_ns, message.arrival_ns)))

    def _add_cloud(self, message: Message) -> None:
        cloud = _Cloud(*parse_cloud(message), message.arrival_ns)
        stamp_ns = cloud.scan.stamp_ns
        sound = self._last_stamp_ns is None or self._note_gap(cloud, stamp_ns - self._last_stamp_ns)
        self._points = len(cloud.scan)
        self._unstamped, self._last_stamp_ns = stamp_ns == self._last_stamp_ns == 0, stamp_ns
        if not sound:
            return
        if self._waiting is None:
            self._observe(cloud)
        else:
            self._waiting.append(cloud)
            if len(self._waiting) == WARM_UP:
                self._observe_waiting()
        self._hold(cloud)

    def _note_gap(self, cloud: _Cloud, gap_ns: int) -> bool:
        """Learn the period. False for a cloud that was stamped as it was sent, and sent off the beat."""
        if cloud.evenly_spread and abs(len(cloud.scan) - self._points) > self._points / 4:
            self._periods.clear()  # another rate
            return True
        usual_ns = median_low(self._periods) if cloud.evenly_spread and len(self._periods) > 3 else None
        as_sent = cloud.evenly_spread and 0 < cloud.arrival_ns - cloud.scan.stamp_ns < JUMP_NS
        # The same points cannot have taken longer, however many clouds are lost.
        lost = usual_ns and not as_sent and gap_ns > 1.5 * usual_ns
        if not lost and (BURST_NS if as_sent else 0) < gap_ns < 1.1 * SECOND_NS:
            self._periods.append(gap_ns)
        return not (as_sent and usual_ns and abs(gap_ns - usual_ns) > JUMP_NS)

    def _observe_waiting(self) -> None:
        if waiting := self._waiting:
            self._waiting = None
            for cloud in waiting:
                self._observe(cloud)
            self._compare_dates()

    def _observe(self, cloud: _Cloud) -> None:
        count = len(cloud.scan)
        if cloud.evenly_spread and count:
            cloud.scan = replace(cloud.scan, offset_ns=np.arange(count) * self._period_ns() // count)
        # An untimed cloud stands for the middle of its sweep, and is sent at the end of it.
        rest_ns = self._period_ns() // 2 if cloud.scan.offset_ns is None else 0
        if self._unstamped:
            cloud.scan = replace(cloud.scan, stamp_ns=cloud.arrival_ns - cloud.scan.span_ns[1] - rest_ns)
        start_ns, end_ns = cloud.scan.span_ns
        if (lag_ns := self._references.lag_ns(start_ns, end_ns, cloud.arrival_ns)) is not None:
            cloud.seen, cloud.precise = self._lidar.observe(end_ns, end_ns + lag_ns), True
        elif self._live and self._references.flowing(cloud.arrival_ns) and self._lidar.fit:
            # Its clock has just jumped. An arrival among references would pass for a second jump.
            cloud.seen = Observation(end_ns, cloud.arrival_ns, fit=self._lidar.fit, doubtful=True)
        else:
            cloud.seen = self._lidar.observe(end_ns + rest_ns, cloud.arrival_ns)

    def _period_ns(self) -> int:
        """A low one of the recent gaps, since a lost cloud doubles a gap."""
        return sorted(self._periods or [SCAN_NS])[len(self._periods) // 5]

    def _hold(self, item: _Cloud | _Image) -> None:
        self._held.append(item)
        self._held_count += 1
        self._compare_dates()

    def _compare_dates(self) -> None:
        """Sensors that agree on the date share a clock even if the host does not, as when a bag is played."""
        if self._camera.fit is None or self._last_stamp_ns is None:
            return
        camera_ns, lidar_ns = self._camera.recent[-1].sensor_ns, self._last_stamp_ns
        fits = [self._camera.fit, self._lidar.fit]
        if (reference := self._references.latest) and abs(reference.sensor_ns - lidar_ns) < LONGEST_DELAY_NS:
            fits, lidar_ns = fits[:1], lidar_ns + reference.lag_ns  # it is fitted to its driver's host
        # In a fast replay, one topic can run some seconds ahead of the other.
        replay = self._shared and self._replayed(self._camera.recent[-1])
        if camera_ns > _YEAR_2000_NS and abs(camera_ns - lidar_ns) < (30 if replay else 1) * SECOND_NS:
            self._shared.extend(fit for fit in fits if fit and fit not in self._shared)

    def _release(self, *, force: bool) -> Iterator[Timed]:
        while self._held:
            item = self._held[0]
            if isinstance(item, Imu):
                self._early_imu.append(item)
                self._held.popleft()
                yield from self._imu_samples()
                continue
            if item.seen is None or item.seen.fit is None:
                tracker = self._camera if isinstance(item, _Image) else self._lidar
                needless = item.seen is not None and tracker.fit in self._shared and self._replayed(item.seen)
                full = self._held_count > HOLD_LIMIT or len(self._held) >= 100 * HOLD_LIMIT
                if not (force or needless or full):
                    return
                if item.seen is None:
                    self._observe_waiting()
                tracker.settle()
                self._compare_dates()
            assert item.seen is not None and item.seen.fit is not None
            self._held.popleft()
            self._held_count -= 1
            if isinstance(item, _Image):
                yield self._timed_frame(item.frame, item.seen, item.seen.fit)
            elif not item.seen.doubtful:
                yield from self._timed_scan(item, item.seen, item.seen.fit)

    def _later(self, fit: ClockFit) -> list[Observation]:
        held = (item.seen for item in self._held if not isinstance(item, Imu))
        return [seen for seen in held if seen and seen.fit is fit]

    def _timed_frame(self, frame: Frame, seen: Observation, fit: ClockFit) -> Frame | Unpaired:
        offset_ns: int | None = 0
        jump_ns, shared = 0, fit in self._shared
        if not (shared and self._replayed(seen)):
            plausible = shared or -JUMP_NS < fit.offset_ns(seen.sensor_ns) < SECOND_NS
            offset_ns = self._camera_clock.exposure_offset_ns(
                seen,
                fit,
                self._later(fit),
                plausible=plausible,
                vouched=shared and bool(self._references.latest),
            )
            jump_ns = self._camera_clock.jump_ns
        if offset_ns is None:
            return Unpaired(frame, "clock_jump")
        self.state["camera"] = "fitted" if offset_ns else "as stamped"
        return replace(frame, time_ns=frame.time_ns + offset_ns - self._camera_offset_ns, jump_ns=jump_ns)

    def _timed_scan(self, cloud: _Cloud, seen: Observation, fit: ClockFit) -> Iterator[Timed]:
        offset_ns, shared = fit.offset_ns(seen.sensor_ns), fit in self._shared
        if cloud.precise:  # its latency is known to be nearly nothing
            offset_ns = 0 if abs(offset_ns) < 5 * MILLISECOND_NS else offset_ns
        elif shared and self._replayed(seen):
            offset_ns = 0
        else:
            plausible = self._plausible(cloud, offset_ns, shared=shared)
            offset_ns = self._lidar_clock.offset_ns(seen, fit, self._later(fit), plausible=plausible)
        self.state["per_point_time"] = cloud.scan.offset_ns is not None
        if cloud.scan.offset_ns is None and len(cloud.scan):
            # A spinning LiDAR crosses the camera's view in a quarter of a sweep. A Livox takes all of it.
            self.state["smeared"] = not (cloud.scan.xyz[:, 0] < 0).any()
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

    def _plausible(self, cloud: _Cloud, least_delay_ns: int, *, shared: bool) -> bool:
        if cloud.arrival_ns == cloud.scan.stamp_ns:  # a converted recording, with no true arrivals
            return True
        # The report's driver stamps a Livox cloud as it sends it, so its points would lie in the future.
        if cloud.evenly_spread and abs(least_delay_ns + self._period_ns()) < JUMP_NS:
            return False
        return shared or -1.2 * self._period_ns() < least_delay_ns < SECOND_NS / 2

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
