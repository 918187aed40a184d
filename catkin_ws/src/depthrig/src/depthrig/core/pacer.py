"""Thinning a faster camera to 10 Hz."""

from collections import deque

from depthrig.core.scan import MILLISECOND_NS, SECOND_NS

PERIOD_NS = 100 * MILLISECOND_NS


class Pacer:
    """Picks ten frames a second from a faster camera, by their stamps. Up to 11 Hz, it keeps them all."""

    def __init__(self) -> None:
        self._stamps: deque[int] = deque(maxlen=20)
        self._due_ns = 0

    def keeps(self, stamp_ns: int) -> bool:
        stamps = self._stamps
        if stamps and not 0 <= stamp_ns - stamps[-1] < SECOND_NS:
            stamps.clear()
        stamps.append(stamp_ns)
        gaps = len(stamps) - 1
        # With few frames seen, jitter can pass for a higher rate: allow for it.
        if not gaps or stamp_ns - stamps[0] > gaps * 0.9 * PERIOD_NS - 0.3 * PERIOD_NS:
            self._due_ns = stamp_ns + PERIOD_NS
            return True
        if stamp_ns < self._due_ns - min((stamp_ns - stamps[0]) / gaps, PERIOD_NS) * 0.49:
            return False
        self._due_ns = max(self._due_ns, stamp_ns - PERIOD_NS // 2) + PERIOD_NS
        return True
