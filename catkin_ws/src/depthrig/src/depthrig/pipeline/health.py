"""How a recording is going, and if there are no pairs, why."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

SILENT_S = 5.0
RATE_OVER_S = 3.0

REASONS = {
    "surplus": "the camera runs faster than 10 Hz",
    "paused": "collection is paused",
    "queue_full": "the computer cannot keep up with the sensors",
    "disk_full": "the disk is full; free some space and collection will resume",
    "disk_error": "the disk cannot be written",
    "bad_image": "the camera's images cannot be read",
    "no_rig": "there is no calibration, so only the raw log is kept; run 'depthrig label --rig' later",
    "wrong_size": "the rig was made for another image size",
    "no_lidar": "no LiDAR points were taken when the images were",
    "no_points": "the LiDAR hears no echo; is it covered?",
    "no_labels": "no LiDAR point falls in the camera's view; check the rig",
    "clock_jump": "a clock keeps jumping",
    "label_error": "labelling failed; the raw log is kept",
    "limit": "the pair limit is reached",
}


def summary(counts: dict[str, Any]) -> str:
    """drive.json's counts in words."""
    drops = ", ".join(f"{count} {reason}" for reason, count in sorted(counts["dropped"].items()))
    return f"{counts['pairs']} pairs from {counts['frames']} frames" + (
        f" (dropped: {drops})" if drops else ""
    )


@dataclass(frozen=True)
class Status:
    state: str  # starting, collecting, stalled, paused or done
    alarm: str  # what the driver must know; empty if all is well
    drive: str
    city: str
    simulated: bool
    pairs: int
    frames: int
    dropped: dict[str, int]
    rates_hz: dict[str, float]  # camera, lidar, imu, pairs
    free_bytes: int
    minutes_left: float | None


class Health:
    """Counts what passes. `note` may be called from any thread, `tick` from one."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.last_drop = ""
        self._clock, self._started = clock, clock()
        self._counts = Counter(dict.fromkeys(("camera", "lidar", "imu", "pairs", "bytes"), 0))
        self._last: dict[str, float] = {}
        self._history = deque([(self._started, self._counts.copy())])
        self.rates: dict[str, float] = dict.fromkeys(self._counts, 0.0)

    def note(self, what: str, count: int = 1) -> None:
        self._counts[what] += count
        self._last[what] = self._clock()

    def restart(self) -> None:
        """Give the sensors their five seconds afresh."""
        self._started = self._clock()

    def tick(self) -> None:
        now, counts = self._clock(), self._counts.copy()
        self._history.append((now, counts))
        while now - self._history[1][0] > RATE_OVER_S:
            self._history.popleft()
        then, earlier = self._history[0]
        self.rates = {what: (counts[what] - earlier[what]) / max(now - then, 1e-3) for what in counts}

    def silent(self, what: str) -> bool:
        return self._clock() - max(self._last.get(what, 0), self._started) > SILENT_S

    def why(self, problem: str) -> str:
        """Why there are no pairs. `problem` is the last error met, if any."""
        now = self._clock()
        missing = [
            what for what in ("camera", "lidar") if now - self._last.get(what, -SILENT_S) > SILENT_S / 2
        ]
        if missing:
            names = " or the ".join(what.replace("lidar", "LiDAR") for what in missing)
            return f"nothing is arriving from the {names}; check the cable and the power"
        return problem or REASONS.get(self.last_drop, "the sensors' clocks are not settled")
