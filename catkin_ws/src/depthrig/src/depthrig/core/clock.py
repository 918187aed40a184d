"""A sensor's clock against the host's, fitted from when its messages arrive.

A message can only arrive late, so arrival less stamp is the clocks' offset plus a delay that is never
negative. The fit is the line under all the observations.
"""

from collections import deque
from dataclasses import dataclass
from statistics import median, median_low

from depthrig.core.scan import MILLISECOND_NS, SECOND_NS

MEMORY_S = 60
DRIFT_AFTER_S = 8
MAX_DRIFT = 500e-6
JUMP_NS = 25 * MILLISECOND_NS
LONGEST_DELAY_NS = 5 * SECOND_NS
WARM_UP = 5  # observations before a fit is used
CONFIRM = 8  # equally late observations in a row that mean a jump, not a delay


class ClockFit:
    """Offset and drift over one stretch in which neither clock jumps."""

    def __init__(self, sensor_ns: int, arrival_ns: int) -> None:
        self.drift = 0.0
        self._origin_ns, self._base_ns = sensor_ns, arrival_ns - sensor_ns
        self._level_ns = 0.0
        self._earliest: deque[tuple[int, int]] = deque(maxlen=MEMORY_S)  # the best of each second
        self.add(sensor_ns, arrival_ns)

    def offset_ns(self, sensor_ns: int) -> int:
        """What to add to a time on the sensor's clock to put it on the host's."""
        return self._base_ns + round(self._level_ns + self.drift * (sensor_ns - self._origin_ns))

    def delay_ns(self, sensor_ns: int, arrival_ns: int) -> int:
        return arrival_ns - sensor_ns - self.offset_ns(sensor_ns)

    def add(self, sensor_ns: int, arrival_ns: int) -> None:
        x, y = sensor_ns - self._origin_ns, arrival_ns - sensor_ns - self._base_ns
        points = self._earliest
        if points and x // SECOND_NS <= points[-1][0] // SECOND_NS:
            if y >= points[-1][1] or x < points[-1][0]:
                return
            points.pop()
        points.append((x, y))
        span_s = (x - points[0][0]) / SECOND_NS
        if span_s >= DRIFT_AFTER_S:
            limit = MAX_DRIFT * min(span_s / 25, 1)
            self.drift = max(-limit, min(limit, _lower_slope(list(points))))
        self._level_ns = min(y - self.drift * x for x, y in points)


def _lower_slope(points: list[tuple[int, int]]) -> float:
    """The slope of the lower convex hull half way along: the line that lies closest under the points."""
    hull: list[tuple[int, int]] = []
    for x, y in points:
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0):
                break
            hull.pop()
        hull.append((x, y))
    middle = (hull[0][0] + hull[-1][0]) / 2
    after = next(i for i, (x, _) in enumerate(hull) if x > middle)
    (x0, y0), (x1, y1) = hull[after - 1 : after + 1]
    return (y1 - y0) / (x1 - x0)


@dataclass(slots=True)
class Observation:
    sensor_ns: int
    arrival_ns: int
    # How much longer than usual it has been since the one before, by its stamp and by its arrival.
    stamp_skip_ns: int = 0
    arrival_skip_ns: int = 0
    fit: ClockFit | None = None  # set once it is known which stretch this belongs to
    doubtful: bool = False  # it may have been late, or on a clock that had not yet followed the host's step

    @property
    def lag_ns(self) -> int:
        return self.arrival_ns - self.sensor_ns


class ClockTracker:
    """Sorts one sensor's observations into stretches, starting a new fit when either clock jumps.

    A late message may be a delay or a jump, which only the next ones tell apart, so an observation's
    `fit` stays None until then. `witness` is another sensor's tracker: a step of the host's clock
    shows in its arrivals too, and a slow cable does not.
    """

    def __init__(self, witness: "ClockTracker | None" = None) -> None:
        self.fit: ClockFit | None = None
        self.recent: deque[Observation] = deque(maxlen=64)
        self._witness = witness
        self._steps: deque[int] = deque(maxlen=9)
        self._young: list[Observation] = []
        self._late: list[Observation] = []
        self._delays: deque[int] = deque(maxlen=20)

    def observe(self, sensor_ns: int, arrival_ns: int) -> Observation:
        seen, step_ns = Observation(sensor_ns, arrival_ns), 0
        if self.recent:
            last = self.recent[-1]
            self._steps.append(step_ns := sensor_ns - last.sensor_ns)
            usual_ns = median_low(self._steps)
            seen.stamp_skip_ns, seen.arrival_skip_ns = (
                step_ns - usual_ns,
                arrival_ns - last.arrival_ns - usual_ns,
            )
        self.recent.append(seen)
        delay = self.fit.delay_ns(sensor_ns, arrival_ns) if self.fit else 0
        # A young fit may rest on messages that were held up, so only a gross difference counts.
        limit = SECOND_NS if self._young else max(JUMP_NS, 4 * median(self._delays or [0]))
        stepped_back = step_ns < -JUMP_NS or (self._young and JUMP_NS < delay < -2 * seen.stamp_skip_ns)
        if self.fit is None or stepped_back or delay < -limit:
            self.settle()
            self._restart([seen])
        elif delay > limit:
            self._late.append(seen)
            self._judge_late(limit)
        else:
            self._doubt_late(seen)
            self._accept([*self._take_late(), seen])
            self._delays.append(max(delay, 0))
        return seen

    def around(self, arrival_ns: int) -> list[Observation]:
        """The recent observations that arrived within half a second of a moment."""
        return [seen for seen in self.recent if abs(seen.arrival_ns - arrival_ns) < SECOND_NS / 2]

    def settle(self) -> None:
        """Decide every waiting observation now: no more are coming."""
        if self._late and self._late[0].stamp_skip_ns < -JUMP_NS:
            self._restart(self._take_late())
        self._accept(self._take_late())
        self._release_young()

    def _judge_late(self, limit: float) -> None:
        if self.fit is None or len(self._late) < CONFIRM:
            return
        delays = [self.fit.delay_ns(seen.sensor_ns, seen.arrival_ns) for seen in self._late]
        # A backlog grows or drains. After a jump, the least delay stays the same.
        steady = abs(min(delays[: CONFIRM // 2]) - min(delays[CONFIRM // 2 :])) < min(limit / 2, 2 * JUMP_NS)
        if steady and self._explained(self._late[0], min(delays)):
            self._restart(self._take_late())
        else:
            self._accept([self._late.pop(0)])

    def _doubt_late(self, on_time: Observation) -> None:
        """Lateness is suspect if it began with a leap of the witness's stamps, and ends with one of ours."""
        if self._late and self._witness:
            half_ns = (min(seen.lag_ns for seen in self._late) - on_time.lag_ns) / 2
            near = self._witness.around(self._late[0].arrival_ns)
            if on_time.stamp_skip_ns > half_ns and any(seen.stamp_skip_ns > half_ns for seen in near):
                for seen in self._late:
                    seen.doubtful = True

    def _explained(self, first: Observation, step_ns: int) -> bool:
        """Whether anything but lateness speaks for a jump of this size."""
        if self._witness is None or abs(first.stamp_skip_ns) > step_ns / 2 or step_ns > LONGEST_DELAY_NS:
            return True
        near = self._witness.around(first.arrival_ns)
        return not near or any(seen.arrival_skip_ns > step_ns / 2 for seen in near)

    def _restart(self, observations: list[Observation]) -> None:
        self._release_young()
        self.fit = ClockFit(observations[0].sensor_ns, observations[0].arrival_ns)
        self._young = observations[:1]
        self._accept(observations[1:])

    def _accept(self, observations: list[Observation]) -> None:
        if self.fit is None:
            return
        settled = not self._young
        for seen in observations:
            self.fit.add(seen.sensor_ns, seen.arrival_ns)
        self._young += observations
        lags = [seen.lag_ns for seen in self._young]
        draining = len(lags) < WARM_UP or min(lags[:-3]) - min(lags) > JUMP_NS
        if settled or not draining:
            self._release_young()

    def _release_young(self) -> None:
        for seen in self._young:
            seen.fit = self.fit
        self._young = []

    def _take_late(self) -> list[Observation]:
        late, self._late = self._late, []
        return late
