"""Rebuilding a drive's pairs from its raw log: a survey of the sensors' alignment, and then the labels.

The log is read twice, in order, and only this process touches the dataset. Each pair is replaced whole or
not at all, so the work can be stopped at any moment and run again.
"""

from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.scan import MILLISECOND_NS, SECOND_NS
from depthrig.core.view import make_view
from depthrig.dataset.drive import CLOSED, OPEN, REBUILDING, Drive
from depthrig.dataset.index import PAIR, Row, checksum
from depthrig.dataset.writer import DriveWriter
from depthrig.formats import messages
from depthrig.formats.images import parse_image
from depthrig.formats.rawlog import DamagedLogError, log_files, read_log
from depthrig.formats.rig import fit_rig, rig_to_dict
from depthrig.labels.alignment import conclude, doubt
from depthrig.pipeline.events import Frame, Unpaired
from depthrig.pipeline.pairer import Pairer
from depthrig.pipeline.pairs import frame_row
from depthrig.pipeline.second_pass import Recipe, label_stretch, survey_stretch
from depthrig.pipeline.stretches import Stretch, cut_stretches
from depthrig.pipeline.workers import Workers

_LABEL_S, _SURVEY_S = 5.0, 2.5  # the lengths of stretches
_SURVEYS, _SURVEY_EVERY_S = 6, (4.5, 20.0)  # about this many a drive, but neither closer nor farther apart
_FRAMES_PER_S = 10
_SAME_MOMENT_NS = 5 * MILLISECOND_NS
_STALE = "they are not in the raw log, so the camera's time offset could not be corrected"

_SURVEY_SHARE = 0.15  # of the work

Progress = Callable[[float], object]  # told how many more frames' worth of the work is done


@dataclass(frozen=True)
class Outcome:
    rows: list[Row]
    findings: dict[str, Any]  # as under "labels" in drive.json
    not_in_log: int  # pairs that were left as they were
    damage: list[str]  # to log files


class _Log:
    """A drive's raw log. A damaged file is read as far as it goes, and then the next one."""

    def __init__(self, drive: Drive) -> None:
        self._files = log_files(drive.log_folder)
        self.damage: set[str] = set()
        self.clock_state: dict[str, Any] = {}  # as the last reading left it

    def __iter__(self) -> Iterator[messages.Message]:
        for path in self._files:
            try:
                yield from read_log([path])
            except DamagedLogError as error:
                self.damage.add(str(error))

    def stretches(self, length_s: float, offset_ms: float) -> Iterator[Stretch | Unpaired]:
        pairer = Pairer(round(offset_ms * MILLISECOND_NS))
        self.clock_state = pairer.clock.state
        return cut_stretches(pairer.pair_all(self), length_s)


def relabel(
    drive: Drive,
    workers: Workers,
    *,
    rig: Rig | None = None,
    geometry: str | None = None,
    surfaces: bool = False,
    progress: Progress = lambda frames: None,
) -> Outcome:
    """Whatever is not given stays as the drive has it. A drive that has surfaces keeps them."""
    with DriveWriter(drive) as writer:
        log, info, old = _Log(drive), drive.info, {row.frame: row for row in drive.rows()}
        rig, geometry = _fitted(drive, rig), geometry or info["geometry"]
        findings, logged = _survey(drive, log, rig, workers, progress)
        findings["surfaces"] = surfaces or any(row.normal_crc32 is not None for row in old.values())
        missing = [row.frame for row in old.values() if row.status == PAIR and row.frame not in logged]
        changed = info["state"] == REBUILDING or _differs(drive, rig, make_view(rig, geometry))
        if changed and missing:
            raise DepthrigError(
                f"{len(missing)} pairs of drive {drive.id} are not in its raw log, "
                "so its rig and geometry cannot change"
            )
        unfinished_ingest = info["state"] == OPEN and "fingerprint" in info
        info["state"] = REBUILDING if changed else info["state"]
        recipe = Recipe(rig, drive.set_rig(rig, geometry), findings["surfaces"])
        drive.save()
        rebuild = _Rebuild(writer, old, changed=changed, progress=progress)
        rebuild.run(recipe, log.stretches(_LABEL_S, findings["applied_offset_ms"]), workers)
        findings["doubts"] += _left_behind(missing, info.get("labels") or {}, findings["applied_offset_ms"])
        info["clock"] = info.get("clock", {}) | log.clock_state
        info.update(labels=findings, state=OPEN if unfinished_ingest else CLOSED)
    return Outcome(drive.rows(), findings, len(missing) + rebuild.kept, sorted(log.damage))


def _left_behind(frames: list[int], earlier: dict[str, Any], offset_ms: float) -> list[dict[str, Any]]:
    """Pairs that the log lacks keep the time offset that they were made with, and any doubt about them."""
    moved = abs(offset_ms - earlier.get("applied_offset_ms", 0)) * MILLISECOND_NS >= _SAME_MOMENT_NS
    if not moved:
        return [found for found in earlier.get("doubts", ()) if found["why"] == _STALE and frames]
    runs = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
    return [doubt(int(run[0]), int(run[-1]), _STALE) for run in runs if len(run)]


def _differs(drive: Drive, rig: Rig, view: Camera) -> bool:
    old_rig, old_view = drive.rig, drive.view
    if old_rig is None or old_view is None:
        return False
    return (
        rig_to_dict(old_rig) != rig_to_dict(rig)
        or old_view.size != view.size
        or (old_view.matrix != view.matrix).any()
    )


def _fitted(drive: Drive, rig: Rig | None) -> Rig:
    """The drive's own rig, or the given one if it suits the logged images."""
    if rig is None:
        if (rig := drive.rig) is None:
            raise DepthrigError(f"drive {drive.id} has no calibration; give one with --rig")
        return rig
    for message in _Log(drive):
        if message.type in messages.IMAGE_TYPES:
            with suppress(messages.MessageError):
                height, width = parse_image(message).bgr().shape[:2]
                return fit_rig(rig, width, height)
    raise DepthrigError(f"the raw log of drive {drive.id} holds no readable image")


def _survey(
    drive: Drive, log: _Log, rig: Rig, workers: Workers, progress: Progress
) -> tuple[dict[str, Any], set[int]]:
    """What sample stretches say of the time offset and the rig, and which frames the log holds."""
    logged: set[int] = set()
    even_s = drive.info["counts"]["logged"] / _FRAMES_PER_S / _SURVEYS
    every_ns = SECOND_NS * min(max(even_s, _SURVEY_EVERY_S[0]), _SURVEY_EVERY_S[1])

    def samples() -> Iterator[tuple[Rig, Stretch]]:
        last_ns = None
        for item in log.stretches(_SURVEY_S, 0.0):
            frames = [item.frame] if isinstance(item, Unpaired) else [p.frame for p in item.pairings]
            logged.update(frame.number for frame in frames)
            progress(_SURVEY_SHARE * len(frames))
            if isinstance(item, Stretch) and (last_ns is None or abs(item.span_ns[0] - last_ns) >= every_ns):
                last_ns = item.span_ns[0]
                yield rig, item

    return conclude([found for found in workers.map(survey_stretch, samples()) if found]), logged


class _Rebuild:
    """`changed`: the rig or the geometry is new, so nothing of the old pairs can stay."""

    def __init__(
        self, writer: DriveWriter, old: dict[int, Row], *, changed: bool, progress: Progress
    ) -> None:
        self._writer, self._old, self._changed, self._progress = writer, old, changed, progress
        self._drive = writer.drive
        info = self._drive.info
        known = {0: info["city"], **dict(info.get("city_changes", ()))}
        self._cities = known | {frame: row.city for frame, row in old.items()}
        self._placed = sorted(self._cities)
        self.kept = 0

    def run(self, recipe: Recipe, items: Iterator[Stretch | Unpaired], workers: Workers) -> None:
        for rebuilt in workers.map(label_stretch, self._tasks(recipe, items)):
            for row, files in rebuilt:
                self._store(row, files)
            self._writer.commit()
        self._writer.commit()
        rows = self._drive.rows()
        self._drive.save_rows(row if row.status == PAIR else replace(row, name=None) for row in rows)

    def _tasks(
        self, recipe: Recipe, items: Iterator[Stretch | Unpaired]
    ) -> Iterator[tuple[Recipe, Stretch, list[Row]]]:
        for item in items:
            if isinstance(item, Unpaired):
                self._store(replace(self._row(item.frame), status=item.reason), {})
            else:
                yield recipe, item, [self._row(pairing.frame) for pairing in item.pairings]

    def _row(self, frame: Frame) -> Row:
        """A frame keeps its city, name and marks, and its image if that is still right and whole."""
        if (old := self._old.get(frame.number)) is None:
            return frame_row(frame, self._cities[self._placed[bisect(self._placed, frame.number) - 1]])
        row = frame_row(frame, old.city)
        row.withdrawn, row.name = old.withdrawn, old.name if old.status == PAIR else None
        if not self._changed and old.status == PAIR:
            path = self._drive.path(old)
            if path.is_file() and checksum(path.read_bytes()) == old.image_crc32:
                return replace(old, time_ns=frame.time_ns, normal_crc32=None, boundary_crc32=None)
        return row

    def _store(self, row: Row, files: dict[str, bytes]) -> None:
        """A pair that cannot be rebuilt stays, unless it is now known to be of another view or moment."""
        self._progress(1 - _SURVEY_SHARE)
        if row.status != PAIR:
            old = self._old.get(row.frame)
            if (
                old
                and old.status == PAIR
                and not self._changed
                and abs((old.time_ns or 0) - (row.time_ns or 0)) < _SAME_MOMENT_NS
            ):
                self.kept += 1
                return
            row.drop_files()
        self._writer.add(row, files)
