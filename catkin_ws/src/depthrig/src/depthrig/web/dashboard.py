"""What the page in the car shows, and what its buttons do. Nothing is computed unless a page asks."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from depthrig.core.colour import overlay
from depthrig.core.errors import DepthrigError
from depthrig.dataset.cities import CitySorter
from depthrig.formats import html
from depthrig.formats.layout import SUFFIXES, city_slug
from depthrig.pipeline.health import REASONS, Status
from depthrig.pipeline.labeller import Pair
from depthrig.pipeline.recorder import Recorder
from depthrig.web.server import LOOPBACK, PageServer, live_page

GOAL = 37_000
LOW_DISK_MINUTES = 10
FRESH_S = 3.0  # how long a driver's report or a model's picture is shown
PICTURE_S = 0.2  # however many pages are open, the overlay is drawn no more often
WIDTH_PX = 704
RATE_NAMES = {"pairs": "Pairs", "camera": "Camera", "lidar": "LiDAR", "imu": "IMU"}


class Dashboard:
    """Until `recorder` is set, the page shows `waiting` as an alarm."""

    def __init__(
        self, goal: int = GOAL, sorter: CitySorter | None = None, remember_city: Callable[[str], object] = str
    ) -> None:
        self.recorder: Recorder | None = None
        self.waiting = ""
        self.model_figures: dict[str, str] = {}  # the inference node's diagnostics
        self._goal, self._sorter, self._remember_city = goal, sorter, remember_city
        self._reports: dict[str, tuple[float, bool, str]] = {}
        self._model = (-FRESH_S, b"")
        self._drawn_at = -FRESH_S
        self._drawn: tuple[Pair | None, bytes | None] = None, None
        self._earlier = ("", 0)  # a city, and its pairs less this drive's
        self._counted_at = -FRESH_S
        self._drawing = threading.Lock()

    def server(self, port: int, host: str = LOOPBACK, token: str = "") -> PageServer:
        views = {"/status": self.status, "/overlay.jpg": self._overlay, "/model.jpg": self._model_picture}
        actions = {
            "/pause": lambda _: self._running().pause(),
            "/resume": lambda _: self._running().resume(),
            "/city": self._set_city,
            "/gps": lambda _: self._follow_gps(True),
        }
        return PageServer(live_page("depthrig", "dashboard"), views, actions, port, host, token)

    def note_driver(self, name: str, trouble: str, *, grave: bool) -> None:
        """A sensor driver's word on its health; `trouble` is empty if all is well."""
        self._reports[name] = time.monotonic(), grave, trouble

    def note_model(self, jpeg: bytes) -> None:
        self._model = time.monotonic(), jpeg

    def status(self) -> dict[str, Any]:
        if self.recorder is None:
            level, title = ("bad", "Not recording") if self.waiting else ("warn", "Starting")
            return {"level": level, "title": title, "detail": self.waiting}
        status = self.recorder.status()
        pairs = self._city_pairs(self.recorder, status)
        level, title, detail = self._headline(status, pairs)
        by_gps = bool(self._sorter and self._sorter.following)
        return {
            "level": level,
            "title": title + (" (simulated)" if status.simulated else ""),
            "detail": detail[:1].upper() + detail[1:],
            "paused": status.state == "paused",
            "pairs": pairs,
            "drive_pairs": status.pairs,
            "goal": self._goal,
            "city": status.city,
            "by_gps": by_gps,
            "gps_overridden": bool(self._sorter) and not by_gps,
            "disk_minutes": None if status.minutes_left is None else round(status.minutes_left),
            "disk_free_gb": round(status.free_bytes / 1e9, 1),
            "model": self._model_picture() is not None,
            "model_figures": self.model_figures,
            "rates": [(label, f"{status.rates_hz[name]:.1f} Hz") for name, label in RATE_NAMES.items()],
            "drops": [
                (REASONS.get(why, why).partition(";")[0], f"{count:,}")
                for why, count in status.dropped.items()
            ],
        }

    def _headline(self, status: Status, pairs: int) -> tuple[str, str, str]:
        now = time.monotonic()
        reports = {name: report for name, report in self._reports.copy().items() if now - report[0] < FRESH_S}
        troubles = [f"{name}: {trouble}" for name, (_, _, trouble) in reports.items() if trouble]
        detail = ". ".join(filter(None, [status.alarm, *troubles]))
        if status.state == "done":
            return (
                ("bad", "Stopped", status.alarm)
                if status.alarm
                else ("good", "Finished", "all files are written")
            )
        if status.state == "stalled":
            return "bad", "No pairs", detail.removeprefix("no pairs: ")
        if status.state == "paused":
            return "warn", "Paused", "nothing is being recorded"
        if status.alarm or (status.state == "collecting" and any(grave for _, grave, _ in reports.values())):
            return "bad", "Check the rig", detail
        if status.state == "starting":
            return "warn", "Starting", detail
        if status.minutes_left is not None and status.minutes_left < LOW_DISK_MINUTES:
            return "bad", "Disk nearly full", f"{status.minutes_left:.0f} minutes are left"
        return "good", "Collecting", detail or ("this city's goal is reached" if pairs >= self._goal else "")

    def _city_pairs(self, recorder: Recorder, status: Status) -> int:
        """The city's pairs from every drive. Its folder is counted when the city changes, or may have."""
        unwatched_s, self._counted_at = time.monotonic() - self._counted_at, time.monotonic()
        if self._earlier[0] != status.city or unwatched_s >= FRESH_S:
            count = 0
            with suppress(OSError), os.scandir(recorder.drive.root / status.city) as entries:
                count = sum(entry.name.endswith(SUFFIXES["depth"]) for entry in entries)
            self._earlier = status.city, count - status.pairs
        return self._earlier[1] + status.pairs

    def _overlay(self) -> bytes | None:
        pair = self.recorder.latest_pair if self.recorder else None
        with self._drawing:
            if pair and pair is not self._drawn[0] and time.monotonic() - self._drawn_at > PICTURE_S:
                picture = overlay(pair.image, pair.depth, dot_px=2)
                self._drawn, self._drawn_at = (pair, html.jpeg(picture, WIDTH_PX)), time.monotonic()
            return self._drawn[1]

    def _model_picture(self) -> bytes | None:
        received_at, jpeg = self._model
        return jpeg if time.monotonic() - received_at < FRESH_S else None

    def _running(self) -> Recorder:
        if self.recorder is None or self.recorder.done.is_set():
            raise DepthrigError("the collector is not recording")
        return self.recorder

    def _set_city(self, request: dict[str, Any]) -> None:
        if not isinstance(name := request.get("name"), str) or not name.strip():
            raise DepthrigError("give the city's name")
        self._running().set_city(name)
        self._follow_gps(False)
        self._remember_city(city_slug(name))

    def _follow_gps(self, following: bool) -> None:
        if self._sorter:
            self._sorter.following = following
