"""Putting the camera's stamps on the host's clock.

Arrival times cannot tell a camera's latency from its clock's offset, so stamps are left alone if they
can be. If its clock then jumps, the latency seen until that moment is taken off the new fit.
"""

from collections import deque
from collections.abc import Sequence

from depthrig.core.clock import JUMP_NS, ClockFit, ClockTracker, Observation
from depthrig.core.scan import MILLISECOND_NS, SECOND_NS

_LATENCIES_NS = range(-20 * MILLISECOND_NS, SECOND_NS)


class CameraClock:
    def __init__(self, lidar: ClockTracker) -> None:
        self.fitted = False
        self.jump_ns = 0  # by how much its clock jumped at the last frame, against the host's
        self._lidar = lidar
        self._fit: ClockFit | None = None
        self._latency_ns: int | None = None  # unknown until it has stamped on the host's clock
        self._lags: deque[int] = deque(maxlen=20)

    def offset_ns(
        self, seen: Observation, fit: ClockFit, later: Sequence[Observation], *, shared: bool
    ) -> int | None:
        """What to add to a frame's stamp; None if it was stamped before a step and arrived after it.

        `later` are the next observations of the same fit. `shared`: the LiDAR's stamps show the same date.
        """
        self.jump_ns = 0
        if fit is not self._fit:
            level_ns = min(other.lag_ns for other in later or [seen])
            alone = not later or seen.lag_ns < level_ns - JUMP_NS
            if alone and self._lags and seen.lag_ns < min(self._lags) - JUMP_NS:
                return None
            self._begin(seen, min(level_ns, seen.lag_ns), shared=shared)
            self._fit = fit
        self._lags.append(seen.lag_ns)
        if shared and self._latency_ns is None:  # the LiDAR started later
            self.fitted, self._latency_ns = False, min(self._lags)
        return fit.offset_ns(seen.sensor_ns) - (self._latency_ns or 0) if self.fitted else 0

    def _begin(self, first: Observation, level_ns: int, *, shared: bool) -> None:
        if self._latency_ns is None:
            self.fitted = not shared and level_ns not in _LATENCIES_NS
            self._latency_ns = None if self.fitted else level_ns
            self.jump_ns = level_ns - min(self._lags, default=level_ns)
        else:
            step_ns = level_ns - min(self._lags)
            margin_ns = abs(step_ns) / 2
            with_lidar = any(
                abs(jump.arrival_ns - first.arrival_ns) < SECOND_NS
                and abs(jump.arrival_skip_ns - jump.stamp_skip_ns - step_ns) < margin_ns
                for jump in self._lidar.jumps
            )
            stamps_jumped = abs(first.arrival_skip_ns) < margin_ns < abs(first.stamp_skip_ns)
            if abs(step_ns) > JUMP_NS and (stamps_jumped or with_lidar or abs(step_ns) > SECOND_NS):
                self.jump_ns = step_ns
            if shared and (with_lidar or abs(step_ns) > SECOND_NS):
                self.fitted, self._latency_ns = False, level_ns
            elif self.jump_ns:
                self.fitted = abs(level_ns - self._latency_ns) > JUMP_NS
            else:
                self._latency_ns += step_ns
        self._lags.clear()
