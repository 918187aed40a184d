"""Whether to believe one sensor's stamps, or its fitted clock.

Arrival times cannot tell a sensor's latency from its clock's offset, so stamps are left alone if they
can be. If its clock then parts from the host's, it is fitted, less the latency that it had.
"""

from collections import deque
from collections.abc import Sequence
from statistics import median_low

from depthrig.core.clock import JUMP_NS, WARM_UP, ClockFit, ClockTracker, Observation
from depthrig.core.scan import MILLISECOND_NS, SECOND_NS

BURST_NS = 10 * MILLISECOND_NS  # messages closer together than this were held up
_PROVEN = 100  # observations after which the least latency is taken to be the sensor's own


class SensorClock:
    def __init__(self, other: ClockTracker) -> None:
        self.jump_ns = 0  # by how much the last observation's lag jumped, if a clock was the cause
        self._parted = False  # the other sensor, too, showed the host's clock stepping away from this one
        self._other = other
        self._fit: ClockFit | None = None
        self._fitted = True
        self._latency_ns: int | None = None  # unknown until its stamps have been believed
        self._believed = self._least_ns = 0  # how many have been, and the least latency among them
        self._arrival_ns = 0
        self._lags: deque[int] = deque(maxlen=20)

    def exposure_offset_ns(
        self,
        seen: Observation,
        fit: ClockFit,
        later: Sequence[Observation],
        *,
        plausible: bool,
        vouched: bool,
    ) -> int | None:
        """As `offset_ns`, but None if the time cannot be known. `vouched`: a time reference has its date."""
        overtaken = self._overtaken(seen, later)
        offset_ns = None if overtaken else self.offset_ns(seen, fit, later, plausible=plausible)
        if vouched and not self._parted:  # a lag is then only lateness
            self.jump_ns = 0
            return None if seen.lag_ns < -JUMP_NS else 0
        return offset_ns

    def _overtaken(self, seen: Observation, later: Sequence[Observation]) -> bool:
        """Whether a message was stamped before the host's clock stepped back, and arrived after."""
        lasting = later if len(later) >= WARM_UP - 1 else ()  # a few more like it may have been held up too
        others = [min(self._lags, default=seen.lag_ns), *(other.lag_ns for other in lasting)]
        return seen.fit is not self._fit and seen.lag_ns < min(others) - JUMP_NS

    def offset_ns(
        self, seen: Observation, fit: ClockFit, later: Sequence[Observation], *, plausible: bool
    ) -> int:
        """What to add to an observation's stamp. `later` are the next ones of the same fit.

        `plausible`: its stamps could be the host's.
        """
        self.jump_ns = 0
        if fit is not self._fit:
            if self._lags:
                self._restart(seen, min(other.lag_ns for other in later or [seen]))
            self._fit = fit
            self._lags.clear()
        self._lags.append(seen.lag_ns)
        self._arrival_ns = seen.arrival_ns
        if self._latency_ns is None and plausible:
            self._fitted = False
            self._latency_ns = self._least_ns = fit.offset_ns(seen.sensor_ns)
        if self._fitted:
            return fit.offset_ns(seen.sensor_ns) - (self._latency_ns or 0)
        self._believed += 1
        self._least_ns = min(self._least_ns, fit.offset_ns(seen.sensor_ns))
        return 0

    def _restart(self, first: Observation, level_ns: int) -> None:
        step_ns = level_ns - min(self._lags)
        own_ns = first.arrival_skip_ns - first.stamp_skip_ns
        margin_ns = abs(own_ns) / 2
        near = self._other.around(first.arrival_ns)
        changes = [other.arrival_skip_ns - other.stamp_skip_ns for other in near]
        # The other sensor's lag changed alike, and for good: not in one message that a step overtook.
        together = (
            any(abs(change - own_ns) < margin_ns for change in changes) and abs(sum(changes)) > margin_ns
        )
        host_stepped = any(abs(other.arrival_skip_ns - own_ns) < margin_ns for other in near)
        stamps_jumped = abs(first.arrival_skip_ns) < margin_ns < abs(first.stamp_skip_ns)
        early = level_ns < -JUMP_NS < min(self._lags)  # no latency makes a message arrive before its stamp
        # Least lags differ by chance too, and the more so the more the arrivals scatter.
        chance_ns = JUMP_NS + 3 * (median_low(self._lags) - min(self._lags))
        explained = together or early or host_stepped or stamps_jumped or abs(own_ns) > SECOND_NS
        if abs(step_ns) > chance_ns and explained and not self._drained(first, step_ns, level_ns):
            self.jump_ns = step_ns
        if self._latency_ns is None:
            return
        if not self.jump_ns:
            self._latency_ns += step_ns
        if self._fitted:
            # Latency cannot fall below its least: the rest undoes a step, or lateness that passed for one.
            self._latency_ns = max(self._latency_ns, self._least_ns)
        if self.jump_ns or self._fitted:
            self._fitted = abs(level_ns - self._latency_ns) > chance_ns
            self._parted = self._fitted and (self._parted or (bool(self.jump_ns) and (together or early)))

    def _drained(self, first: Observation, step_ns: int, level_ns: int) -> bool:
        """Whether a fall in lag is the end of lateness: which may have been there from the start."""
        gap_ns = first.arrival_ns - self._arrival_ns
        if self._fitted or not step_ns < 0 <= level_ns or gap_ns < 0:
            return False
        return level_ns > self._least_ns - JUMP_NS or gap_ns < BURST_NS or self._believed < _PROVEN
