"""Changes to a finished drive: which city its pairs are in, and which are withdrawn."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import Fix
from depthrig.dataset.cities import CityTracker, Limit
from depthrig.dataset.drive import Drive, dataset_lock
from depthrig.dataset.frames import Frames
from depthrig.dataset.index import PAIR, Row
from depthrig.dataset.quality import image_numbers
from depthrig.dataset.writer import STAGING, free_name, recover, staged_path
from depthrig.formats.files import sync
from depthrig.formats.layout import DRIVES, UNSORTED


def move(drive: Drive, target: str | list[Limit], source: str | None = None) -> Counter[str]:
    """Move the frames (only `source`'s, if given) to a city, or by position. Counts the pairs moved.

    Files pass through the drive's staging folder, so after a kill `recover` puts them wherever the index,
    old or new, says.
    """
    with drive.lock():
        rows = recover(drive)
        targets = [target] * len(rows) if isinstance(target, str) else _cities_by_position(rows, target)
        moved = [
            replace(row, city=city) if source in (None, row.city) else row
            for row, city in zip(rows, targets, strict=True)
        ]
        changes = [
            (old, new)
            for old, new in zip(rows, moved, strict=True)
            if old.city != new.city and old.status == PAIR
        ]
        for old, _ in changes:
            for kind in old.checksums():
                if not old.withdrawn and not drive.path(old, kind).exists():
                    raise DepthrigError(f"{drive.path(old, kind)} is missing; see `depthrig check`")
        with dataset_lock(drive.root):
            take_names(drive.root, [new for _, new in changes])
            (drive.folder / STAGING).mkdir()
            try:
                for old, _ in changes:
                    for kind in old.checksums():
                        _rename(old, drive.path(old, kind), staged_path(drive, old, kind))
                sync(drive.folder / STAGING)
                if len(cities := {row.city for row in moved}) == 1:
                    drive.info["city"] = cities.pop()
                if isinstance(target, str):
                    for change in drive.info.get("city_changes", ()):
                        change[1] = target if source in (None, change[1]) else change[1]
                drive.save_rows(moved)
                place(drive, [new for _, new in changes])
            finally:
                recover(drive)
    for city in {old.city for old, _ in changes}:
        with suppress(OSError):  # it still holds something
            (drive.root / city).rmdir()
    return Counter(new.city for _, new in changes)


def _cities_by_position(rows: list[Row], limits: list[Limit]) -> list[str]:
    """A frame in no known city stays where it is."""
    tracker, cities = CityTracker(limits), []
    for row in rows:
        fix = None
        if row.latitude is not None and row.longitude is not None:
            fix = Fix(row.stamp_ns, row.latitude, row.longitude)
        city = tracker.locate(row.time_ns or row.stamp_ns, fix)
        cities.append(row.city if city is None or city == UNSORTED else city)
    return cities


def take_names(root: Path, rows: Iterable[Row]) -> None:
    """Give each pair the next free name if its own is taken in its city. Hold the dataset's lock."""
    taken: dict[str, set[int]] = {}
    for row in rows:
        names = taken.setdefault(row.city, set())
        row.name = free_name(root, row.city, row.name or row.stamp_ns, names)
        names.add(row.name)
    for city in taken:
        _require_reachable(root / city)


def _require_reachable(folder: Path) -> None:
    """Once the index names a city, its pairs are out of reach until a rename can take them there."""
    nearest = folder if os.path.lexists(folder) else folder.parent
    if not nearest.is_dir():
        raise DepthrigError(f"{folder} is a file, where the city's folder must go")
    if not os.access(nearest, os.W_OK) or nearest.stat().st_dev != (folder.parent / DRIVES).stat().st_dev:
        raise DepthrigError(f"{nearest} must be writable, and on the same disk as the dataset's drives")


def _rename(row: Row, old: Path, new: Path) -> None:
    """The files of a withdrawn pair may have been deleted."""
    if not row.withdrawn or old.exists():
        old.rename(new)


def place(drive: Drive, rows: list[Row]) -> None:
    """Move staged pairs, which the index already lists, into their cities."""
    cities = {drive.root / row.city for row in rows}
    for folder in cities:
        folder.mkdir(exist_ok=True)
    for row in rows:
        for kind in reversed(row.checksums()):
            _rename(row, staged_path(drive, row, kind), drive.path(row, kind))
    for folder in cities:
        sync(folder)


class Span(NamedTuple):
    first: int
    last: int
    folder: str  # of a single pair, if it was given: two cities can each have a pair of one name


def parse_span(text: str) -> Span:
    """The names that a word covers: a name, a pair's file, or FIRST..LAST."""
    name = r"(?:.*/)?(\d{1,19})(?:(?:_[a-z]+)?\.png)?"
    stretch = re.fullmatch(rf"{name}\.\.{name}", text)
    match = stretch or re.fullmatch(name, text)
    if not match or int(match[1]) > int(match.groups()[-1]):
        raise DepthrigError(f"{text!r} is not a frame's name, one of its files, or FIRST..LAST")
    return Span(int(match[1]), int(match.groups()[-1]), "" if stretch else Path(text).parent.name)


def withdraw(root: Path, spans: list[Span], undo: bool = False) -> int:
    """Mark these pairs and their exact copies. Returns how many; none is marked if a name is unknown."""
    frames = Frames.open(root)
    cities, order = set(frames.table["city"]), np.argsort(frames.names)
    names = frames.names[order].astype(np.uint64)
    chosen = np.zeros(len(frames), bool)
    for first, last, folder in spans:
        start, stop = np.searchsorted(names, np.array([first, last + 1], np.uint64))
        hits, where = order[start:stop], root
        if folder in cities:
            hits, where = hits[frames.table["city"][hits] == folder], root / folder
        if not len(hits):
            raise DepthrigError(
                f"{where} has no pair named {first}" + (f" to {last}" if last > first else "")
            )
        chosen[hits] = True
    images = image_numbers(frames)
    marked = frames.take(np.isin(images, images[chosen]))
    return sum(
        set_withdrawn(frames.drives[number], set(marked.table["frame"][marked.owner == number]), not undo)
        for number in np.unique(marked.owner)
    )


def set_withdrawn(drive: Drive, frames: set[int], withdrawn: bool) -> int:
    with drive.lock():
        rows = recover(drive)
        changed = [row for row in rows if row.frame in frames and row.withdrawn != withdrawn]
        for row in changed:
            row.withdrawn = int(withdrawn)
        if changed:
            drive.save_rows(rows)
    return len(changed)
