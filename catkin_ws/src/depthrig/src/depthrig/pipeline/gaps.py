"""The silences and clock jumps of a drive, as drive.json lists them."""

from collections import defaultdict, deque
from statistics import median_low

from depthrig.core.scan import SECOND_NS
from depthrig.pipeline.events import Break, Frame

GAP_NS = SECOND_NS // 4
LIMIT = 10_000


class Gaps:
    def __init__(self) -> None:
        self.noted: list[dict[str, object]] = []
        self._last_ns: dict[str, int] = {}
        self._lengths: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=9))

    def frame(self, frame: Frame) -> None:
        if frame.jump_ns:
            self._note("camera_clock_jump", frame.time_ns, -frame.jump_ns)
        self._follow("no_frames", frame.time_ns)

    def scan(self, time_ns: int) -> None:
        self._follow("lidar_silent", time_ns)

    def segment(self, jump: Break) -> None:
        self._note(jump.reason, jump.time_ns, jump.jump_ns)
        self._last_ns.pop("lidar_silent", None)
        if jump.reason == "clock_jump":
            self._last_ns.clear()

    def _follow(self, reason: str, time_ns: int) -> None:
        length_ns = time_ns - self._last_ns.get(reason, time_ns)
        self._last_ns[reason] = time_ns
        lengths = self._lengths[reason]
        if length_ns > max(GAP_NS, 1.5 * median_low(lengths or [0])):  # a slow sensor's beat is no gap
            self._note(reason, time_ns, length_ns)
        lengths.append(length_ns)

    def _note(self, reason: str, end_ns: int, length_ns: int) -> None:
        if len(self.noted) < LIMIT:
            self.noted.append(
                {"reason": reason, "end_ns": end_ns, "seconds": round(length_ns / SECOND_NS, 3)}
            )
