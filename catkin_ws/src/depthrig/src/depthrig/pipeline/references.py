"""The built-in driver's time references: when each cloud's last packet reached the host.

They come on a topic of their own, so on a busy computer they run ahead of their clouds, lag, or are lost.
"""

from collections import deque
from typing import NamedTuple

from depthrig.core.clock import JUMP_NS, LONGEST_DELAY_NS
from depthrig.core.scan import MILLISECOND_NS


class Reference(NamedTuple):
    sensor_ns: int
    host_ns: int
    arrival_ns: int

    @property
    def lag_ns(self) -> int:
        return self.host_ns - self.sensor_ns


class References:
    def __init__(self) -> None:
        self._recent: deque[Reference] = deque(maxlen=64)

    def add(self, reference: Reference) -> None:
        self._recent.append(reference)

    @property
    def latest(self) -> Reference | None:
        return self._recent[-1] if self._recent else None

    def flowing(self, arrival_ns: int) -> bool:
        return bool(self._recent) and abs(arrival_ns - self._recent[-1].arrival_ns) < LONGEST_DELAY_NS

    def lag_ns(self, start_ns: int, end_ns: int, arrival_ns: int) -> int | None:
        """The host's clock less the sensor's, by a cloud's own reference or else a near one."""
        for reference in reversed(self._recent):
            own = start_ns <= reference.sensor_ns <= end_ns + MILLISECOND_NS
            if own and (
                reference is self.latest or abs(arrival_ns - reference.arrival_ns) < LONGEST_DELAY_NS
            ):
                return reference.lag_ns
        near = [
            reference
            for reference in self._recent
            if -JUMP_NS < arrival_ns - (end_ns + reference.lag_ns) < LONGEST_DELAY_NS
            and abs(reference.sensor_ns - end_ns) < LONGEST_DELAY_NS
        ]
        return min(near, key=lambda reference: abs(reference.sensor_ns - end_ns)).lag_ns if near else None
