"""Guide one person through a calibration: the lens from close views, then the extrinsic from far ones.

It reads no clock and knows no ROS. One thread feeds it; any thread may read `status` and the pictures.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from depthrig.calibrate import report
from depthrig.calibrate.board import Board, SpoiledView
from depthrig.calibrate.folder import save_capture, save_lens
from depthrig.calibrate.image_corners import find_corners
from depthrig.calibrate.results import save_result
from depthrig.calibrate.views import (
    View,
    add_cloud,
    board_position,
    check_other_sizes,
    check_square,
    extrinsic_from_views,
    lens_from_views,
    view_image,
)
from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.formats import html
from depthrig.formats.rig import fit_rig

STILL_S = 0.6
SETTLE_S = 0.3  # A scan that arrives sooner than this may hold points from before the board stopped.
MIN_GATHER_S, MAX_GATHER_S = 1.0, 4.0
ENOUGH_POINTS = 2500
SILENCE_S = 3.0
_STILL_SQUARES = 0.12
_MIN_LENS_SHARE = 0.1  # of the image's side
_NEAREST_SQUARES, _FAR_SQUARES = 30, 70  # 2.4 m and 5.6 m, for squares of 8 cm
_SIDE_DEG = 10.0
_SIDES = ("left", "centre", "right")


@dataclass(frozen=True)
class _Stage:
    title: str
    rows: tuple[str, ...]
    views_in_each: int
    fewest: int
    most: int  # With this many views it is solved even if a place, perhaps behind the bonnet, stays empty.


_LENS = _Stage("Lens", ("top", "middle", "bottom"), 1, 12, 24)
_EXTRINSIC = _Stage("Camera and LiDAR", ("far", "near"), 2, 12, 24)


@dataclass(eq=False)
class _Hold:
    """The frames since the board last moved."""

    start_s: float
    frames: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # grey, corners
    next_try_s: float = MIN_GATHER_S
    judged: bool = False

    def typical(self) -> tuple[np.ndarray, np.ndarray]:
        """The frame nearest to the board's mean position, which is where the LiDAR will find it."""
        centres = np.array([corners.mean(axis=0) for _, corners in self.frames])
        return self.frames[int(np.linalg.norm(centres - centres.mean(axis=0), axis=1).argmin())]


class Guide:
    """With a `camera`, the lens stage is skipped, and `evidence` is that lens's. `say` feeds the terminal."""

    def __init__(
        self,
        board: Board,
        out: Path,
        captures: Path,
        camera: Camera | None = None,
        say: Callable[[str], None] = print,
        simulated: bool = False,
        evidence: dict[str, Any] | None = None,
    ) -> None:
        self._board, self._out, self._captures, self._camera, self._say = board, out, captures, camera, say
        self._simulated, self._evidence = simulated, dict(evidence or {})
        self._stage = _EXTRINSIC if camera else _LENS
        self._views: list[tuple[str, View]] = []  # this stage's, each with its place
        self._sections: list[html.Html] = []
        self._clouds: deque[tuple[float, np.ndarray]] = deque(maxlen=500)
        self._hold: _Hold | None = None
        self._size: tuple[int, int] | None = None
        self._image_s = -np.inf
        self._judged = 0
        self._advice = ""  # why the last attempt to solve was refused
        self._finish_asked = False
        self._figures: dict[str, str] = {}
        self._live: tuple[np.ndarray, np.ndarray | None] | None = None
        self.done = False
        self.last_picture: np.ndarray | None = None
        self.status: dict[str, Any] = {}
        self._show("Waiting", "No images yet.")

    def add_cloud(self, time_s: float, cloud: np.ndarray) -> None:
        """An (N, 4) scan, and when it arrived."""
        self._clouds.append((time_s, cloud))
        while self._clouds[0][0] < time_s - MAX_GATHER_S - 1:
            self._clouds.popleft()

    def add_image(self, time_s: float, grey: np.ndarray) -> None:
        if self.done:
            return
        if time_s - self._image_s > SILENCE_S:
            self._hold = None
        self._image_s, self._live = time_s, (grey, None)
        try:
            self._check_size(grey)
            corners = find_corners(grey, self._board)
            self._live = grey, corners
            self._watch(time_s, grey, corners)
        except SpoiledView as error:
            self._hold = None
            self._show("Show the board", str(error).removeprefix("camera: ").capitalize() + ".")
        except (DepthrigError, OSError) as error:
            self._hold = None
            self._show("Problem", str(error), "bad")

    def finish_stage(self) -> None:
        """Ask, from any thread, to solve with the views so far."""
        self._finish_asked = True

    def tick(self, time_s: float) -> None:
        """Call a few times a second, whether or not data comes."""
        if self._finish_asked and not self.done:
            self._finish_asked = False
            self._solve()
        if time_s - self._image_s > SILENCE_S and not self.done:
            self._show("No camera", "No images are arriving; 'depthrig doctor' says why.", "bad")

    def live_picture(self) -> np.ndarray | None:
        """The latest image, with the board and the outlines of the views that were taken."""
        if self._live is None:
            return None
        grey, corners = self._live
        picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
        outlines = [(view.corners, (255, 170, 40)) for _, view in self._taken()] + [(corners, (60, 230, 60))]
        for points, colour in outlines:
            if points is not None:
                outline = cv2.convexHull(np.rint(points).astype(np.int32))
                cv2.polylines(picture, [outline], True, colour, 1 + picture.shape[1] // 640, cv2.LINE_AA)
        return picture

    def _check_size(self, grey: np.ndarray) -> None:
        size = grey.shape[1], grey.shape[0]
        if self._size is None and self._camera:
            self._camera = fit_rig(Rig(self._camera, np.eye(4)), *size).camera
            save_lens(self._captures, self._camera, evidence=self._evidence)
        self._size = self._size or size
        if size != self._size:
            raise DepthrigError(
                "the images changed from {}x{} to {}x{}; start again".format(*self._size, *size)
            )

    def _watch(self, time_s: float, grey: np.ndarray, corners: np.ndarray) -> None:
        hold = self._hold
        if hold is None or self._board.shift(corners, hold.typical()[1]) > _STILL_SQUARES:
            hold = self._hold = _Hold(time_s)
        if hold.judged:
            return
        place, obstacle = (
            self._far_place(corners, self._camera) if self._camera else self._near_place(corners)
        )
        if not obstacle and self._camera and (not self._clouds or time_s - self._clouds[-1][0] > SILENCE_S):
            self._hold = None
            self._show("No LiDAR", "No points are arriving; 'depthrig doctor' says why.", "bad")
        elif obstacle:
            self._hold = None
            self._show(obstacle, self._wanted(), "warn")
        else:
            hold.frames.append((grey, corners))
            held_s = time_s - hold.start_s
            if self._camera:
                self._gather(hold, held_s - SETTLE_S, place, self._camera)
            elif held_s >= STILL_S:
                self._judge(hold, place, self._view(hold), None)
            else:
                self._show("Hold still", f"At {place}.", progress=held_s / STILL_S)

    def _near_place(self, corners: np.ndarray) -> tuple[str, str]:
        """Which ninth of the image the board is in, and what to do if the view would add nothing."""
        assert self._size
        column, row = np.digitize(corners.mean(axis=0) / self._size, [0.33, 0.67])
        place = f"{_LENS.rows[row]} {_SIDES[column]}"
        area_px = cv2.contourArea(cv2.convexHull(corners.astype(np.float32)))
        if area_px < _MIN_LENS_SHARE**2 * np.prod(self._size):
            return place, "Come closer"
        taken = [view.corners for _, view in self._taken() if view.corners is not None]
        return place, "Move on" if any(self._board.shift(corners, other) < 0.5 for other in taken) else ""

    def _far_place(self, corners: np.ndarray, camera: Camera) -> tuple[str, str]:
        def squares(pixels: np.ndarray) -> np.ndarray:
            return board_position(pixels, camera, self._board) / self._board.square_m

        position = squares(corners)
        distance = np.linalg.norm(position)
        side_deg = min(_SIDE_DEG, 0.3 * np.degrees(np.arctan(camera.width / 2 / camera.focal[0])))
        side = _SIDES[np.digitize(np.degrees(np.arctan2(position[0], position[2])), [-side_deg, side_deg])]
        place = f"{'far' if distance > _FAR_SQUARES else 'near'} {side}"
        if distance < _NEAREST_SQUARES:
            return place, "Step back"
        taken = [squares(view.corners) for _, view in self._taken() if view.corners is not None]
        return place, "Move on" if any(np.linalg.norm(position - other) < 4 for other in taken) else ""

    def _view(self, hold: _Hold) -> View:
        return view_image(f"{self._judged:06}.png", hold.typical()[0], self._board)

    def _gather(self, hold: _Hold, gathered_s: float, place: str, camera: Camera) -> None:
        """Look for the board in the scans since it stopped, until it has enough points or time is up."""
        self._show("Hold still", f"Scanning the board at {place}.", progress=gathered_s / MAX_GATHER_S)
        scans = [cloud for time_s, cloud in self._clouds if hold.start_s + SETTLE_S < time_s <= self._image_s]
        if gathered_s < hold.next_try_s or not scans:
            return
        hold.next_try_s = gathered_s + 0.5
        view, cloud = self._view(hold), np.concatenate(scans)
        add_cloud(view, cloud, camera, self._board)
        enough = view.pattern is not None and len(view.pattern.shade) >= ENOUGH_POINTS
        if not enough and gathered_s < MAX_GATHER_S:
            return
        if not self._taken():
            try:
                if view.pattern:
                    check_square([view.pattern], self._board)
                else:
                    check_other_sizes(view, cloud, camera, self._board)
            except DepthrigError as error:
                view.fault = f"LiDAR: {error}"
        self._judge(hold, place, view, cloud)

    def _judge(self, hold: _Hold, place: str, view: View, cloud: np.ndarray | None) -> None:
        if not view.fault:
            save_capture(self._captures, Path(view.name).stem, hold.typical()[0], cloud)
        hold.judged = True
        self._judged += 1
        self._views = [*self._views, (place, view)]
        self.last_picture = report.draw_view(view)
        self._say(f"{view.name}, {place}: {_verdict(view)}")
        if view.fault:
            self._show("Not usable", f"{view.fault}. Move a little and try again.", "bad")
            return
        self._show("Got it", self._wanted(), "good")
        count = len(self._taken())
        if count >= self._stage.most or (count >= self._stage.fewest and not self._missing()):
            self._solve()

    def _solve(self) -> None:
        views = [view for _, view in self._views]
        try:
            if self._camera:
                self._solve_extrinsic(views, self._camera)
            else:
                self._solve_lens(views)
        except (DepthrigError, OSError) as error:
            self._advice = f"Not solved yet: {error}."
            self._say(self._advice)
            self._show("Keep going", self._wanted(), "warn")

    def _solve_lens(self, views: list[View]) -> None:
        camera, evidence = lens_from_views(views, self._board)
        save_lens(self._captures, camera, evidence={"lens": evidence})
        self._sections.append(report.lens_section(views, camera, evidence))
        self._evidence["lens"] = evidence
        self._announce({"Lens": report.describe_lens(camera)} | report.summary(evidence))
        self._camera, self._stage, self._views, self._advice = camera, _EXTRINSIC, [], ""
        self._show("Step back", f"The lens is solved. {self._wanted()}", "good")

    def _solve_extrinsic(self, views: list[View], camera: Camera) -> None:
        camera_from_lidar, evidence = extrinsic_from_views(views, camera, self._board)
        rig = Rig(camera, camera_from_lidar)
        page = report.report_page(report.extrinsic_section(views, rig, evidence), *self._sections)
        lines = save_result(
            self._out, rig, page, simulated=self._simulated, evidence=self._evidence | {"extrinsic": evidence}
        )
        self._announce(report.summary(evidence) | {"Mounting": report.describe_mounting(rig)})
        self.last_picture = report.draw_view(self._taken()[-1][1], rig)
        self.done, self._advice = True, ""
        self._show("Done", ". ".join(lines) + f". The captures are in {self._captures}.", "good")

    def _announce(self, figures: dict[str, str]) -> None:
        self._figures = figures
        for name, value in figures.items():
            self._say(f"{name}: {value}")

    def _taken(self) -> list[tuple[str, View]]:
        return [(place, view) for place, view in self._views if not view.reason]

    def _needs(self) -> list[list[tuple[str, int]]]:
        """For each place, laid out as the camera sees them, how many more views it needs."""
        taken, stage = Counter(place for place, _ in self._taken()), self._stage
        places = [[f"{row} {side}" for side in _SIDES] for row in stage.rows]
        return [[(place, max(stage.views_in_each - taken[place], 0)) for place in row] for row in places]

    def _missing(self) -> list[str]:
        return [place for row in self._needs() for place, need in row if need]

    def _wanted(self) -> str:
        missing = self._missing()
        where = (
            f"Still missing, as the camera sees it: {', '.join(missing)}." if missing else "Any new place."
        )
        if self._stage is _LENS:
            return f"{where} Tilt the board by about 30 degrees, differently each time."
        nearest, far = (squares * self._board.square_m for squares in (_NEAREST_SQUARES, _FAR_SQUARES))
        return f"{where} Near is {nearest:.1f} to {far:.1f} m; far is beyond."

    def _show(self, headline: str, detail: str, level: str = "", progress: float = 0.0) -> None:
        changed = (headline, detail) != (self.status.get("headline"), self.status.get("detail"))
        if changed and headline not in ("Hold still", "Not usable"):
            self._say(f"{headline}. {detail}")
        self.status = {
            "stage": self._stage.title,
            "done": self.done,
            "headline": headline,
            "detail": detail,
            "level": level,
            "advice": self._advice,
            "progress": round(min(max(progress, 0.0), 1.0), 2),
            "judged": self._judged,
            "taken": len(self._taken()),
            "fewest": self._stage.fewest,
            "needs": self._needs(),
            "views": [[view.name, place, _verdict(view)] for place, view in reversed(self._views)],
            "figures": list(self._figures.items()),
        }


def _verdict(view: View) -> str:
    if view.reason:
        return view.reason
    return f"good, {len(view.pattern.shade)} points" if view.pattern else "good"
