"""The windower: for each frame, the points taken in the 100 ms centred on its exposure."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from depthrig.core.scan import HALF_WINDOW_NS, MILLISECOND_NS, SECOND_NS, Scan, join_scans
from depthrig.pipeline.events import Break, Frame, Pairing, Unpaired

UNTIMED_REACH_NS = 75 * MILLISECOND_NS  # half a period, and room for jitter
DOUBT_NS = 4 * HALF_WINDOW_NS  # this close to a step, a frame may have been stamped on either side
KEEP_NS = 3 * SECOND_NS
WAIT_LIMIT = 20  # frames that may wait for a silent LiDAR


@dataclass
class _Waiting:
    frame: Frame
    behind: bool  # its time is before an earlier frame's: a step back, which the scans have yet to show
    confirmed: bool = False  # a scan has arrived since, so no clock jumped in between


class Windower:
    """Gives exactly one Pairing or Unpaired for each frame."""

    def __init__(self) -> None:
        self.segment = 0
        self._scans: deque[tuple[int, int, Scan]] = deque()
        self._waiting: deque[_Waiting] = deque()
        self._latest_ns = self._doubt_until_ns = 0
        self._stale = range(0)  # after a step back: times of frames that were stamped before it

    def add_frame(self, frame: Frame) -> Iterator[Pairing | Unpaired]:
        if frame.time_ns in self._stale:
            yield Unpaired(frame, "clock_jump")
            return
        self._stale = range(0)
        self._waiting.append(_Waiting(frame, behind=frame.time_ns < self._latest_ns))
        self._latest_ns = max(self._latest_ns, frame.time_ns)
        if len(self._waiting) > WAIT_LIMIT:
            yield self._give_up()

    def add_scan(self, scan: Scan, start_ns: int, end_ns: int) -> Iterator[Pairing | Unpaired]:
        """`scan` holds the usable points of a sweep that ran from `start_ns` to `end_ns`."""
        fresh = not self._scans  # the first of its segment
        self._scans.append((start_ns, end_ns, scan))
        while end_ns - self._scans[0][1] > KEEP_NS:
            self._scans.popleft()
        for waiting in self._waiting:
            # After a step back, a scan from the frame's future was stamped before the step.
            ahead = waiting.behind and not fresh and start_ns > waiting.frame.time_ns + HALF_WINDOW_NS
            waiting.confirmed |= not ahead
        while self._waiting and self._waiting[0].confirmed:
            wait_ns = (
                self._waiting[0].frame.time_ns + (0 if scan.offset_ns is None else HALF_WINDOW_NS) - end_ns
            )
            if 0 < wait_ns < SECOND_NS:
                break
            yield self._pair(self._waiting.popleft().frame)

    def add_break(self, jump: Break) -> Iterator[Pairing | Unpaired]:
        """End the segment. Frames that it does not cover wait for the next."""
        back = jump.jump_ns < -HALF_WINDOW_NS
        while self._waiting:
            waiting = self._waiting[0]
            outcome = self._pair(waiting.frame)
            if not waiting.confirmed and (waiting.behind or (isinstance(outcome, Unpaired) and not back)):
                break
            # A slow camera's first frame after a step back is still later than its last before it.
            doubt = jump.slight or (back and abs(waiting.frame.time_ns - jump.time_ns) < DOUBT_NS)
            yield Unpaired(waiting.frame, "clock_jump") if doubt and not waiting.confirmed else outcome
            self._waiting.popleft()
        self._scans.clear()
        self.segment, self._latest_ns = self.segment + 1, 0
        old_ns, clear_ns = jump.time_ns - jump.jump_ns, jump.time_ns + DOUBT_NS
        stale = range(max(clear_ns, old_ns - SECOND_NS), old_ns + DOUBT_NS)
        self._stale = stale if back and not self._waiting else range(0)
        self._doubt_until_ns = clear_ns if jump.slight else 0

    def flush(self) -> Iterator[Pairing | Unpaired]:
        while self._waiting:
            yield self._give_up()

    def _give_up(self) -> Pairing | Unpaired:
        waiting = self._waiting.popleft()
        if waiting.behind and not waiting.confirmed:
            self._latest_ns = 0
            return Unpaired(waiting.frame, "clock_jump")
        return self._pair(waiting.frame)

    def _pair(self, frame: Frame) -> Pairing | Unpaired:
        if frame.time_ns < self._doubt_until_ns:
            return Unpaired(frame, "clock_jump")
        window = cut_window([*self._scans], frame.time_ns)
        if window is None:
            return Unpaired(frame, "no_lidar")
        return Pairing(frame, window, self.segment) if len(window) else Unpaired(frame, "no_points")


def cut_window(scans: list[tuple[int, int, Scan]], centre_ns: int) -> Scan | None:
    """The points around a moment, stamped with it, from (start, end, scan) entries; None if there are none.

    With no per-point time it is the nearest whole scan, with that scan's own stamp.
    """
    low, high = centre_ns - HALF_WINDOW_NS, centre_ns + HALF_WINDOW_NS
    parts = [
        scan.select((scan.offset_ns >= low - scan.stamp_ns) & (scan.offset_ns < high - scan.stamp_ns))
        for start_ns, end_ns, scan in scans
        if scan.offset_ns is not None and start_ns < high and end_ns >= low
    ]
    if parts:
        return join_scans(parts, centre_ns)
    untimed = [
        s for _, _, s in scans if s.offset_ns is None and abs(s.stamp_ns - centre_ns) <= UNTIMED_REACH_NS
    ]
    return min(untimed, key=lambda scan: abs(scan.stamp_ns - centre_ns), default=None)
