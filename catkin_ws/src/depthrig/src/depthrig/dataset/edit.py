"""Changes to a finished drive: which city its pairs are in, and which are withdrawn."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import Fix
from depthrig.dataset.cities import CityTracker, Limit
from depthrig.dataset.drive import Drive, dataset_lock, open_drives
from depthrig.dataset.index import PAIR, Row, read_table
from depthrig.dataset.writer import STAGING, free_name, recover, staged_path
from depthrig.formats.files import sync
from depthrig.formats.layout import UNSORTED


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
                if not drive.path(old, kind).exists():
                    raise DepthrigError(f"{drive.path(old, kind)} is missing; see `depthrig check`")
        with dataset_lock(drive.root):
            take_names(drive.root, [new for _, new in changes])
            (drive.folder / STAGING).mkdir()
            try:
                for old, _ in changes:
                    for kind in old.checksums():
                        drive.path(old, kind).rename(staged_path(drive, old, kind))
                sync(drive.folder / STAGING)
                if len(cities := {row.city for row in moved}) == 1:
                    drive.info["city"] = cities.pop()
                drive.save_rows(moved)
                place(drive, [new for _, new in changes])
            finally:
                recover(drive)
    for city in {old.city for old, _ in changes}:
        if not any((drive.root / city).iterdir()):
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


def place(drive: Drive, rows: list[Row]) -> None:
    """Move staged pairs, which the index already lists, into their cities."""
    cities = {drive.root / row.city for row in rows}
    for folder in cities:
        folder.mkdir(exist_ok=True)
    for row in rows:
        for kind in reversed(row.checksums()):
            staged_path(drive, row, kind).rename(drive.path(row, kind))
    for folder in cities:
        sync(folder)


def parse_span(text: str) -> range:
    """The names that a word covers: a name, a pair's file, or FIRST..LAST."""
    name = r"(?:.*/)?(\d{1,19})(?:(?:_[a-z]+)?\.png)?"
    match = re.fullmatch(rf"{name}\.\.{name}", text) or re.fullmatch(name, text)
    if not match or int(match[1]) > int(match.groups()[-1]):
        raise DepthrigError(f"{text!r} is not a frame's name, one of its files, or FIRST..LAST")
    return range(int(match[1]), int(match.groups()[-1]) + 1)


def withdraw(root: Path, spans: list[range], undo: bool = False) -> int:
    """Mark the pairs with these names, in any city. Returns how many; none is marked if a name is unknown."""
    indexes = {drive: read_table(drive.index_path)["name"].tolist() for drive in open_drives(root)}
    known = {name for names in indexes.values() for name in names}
    chosen: set[int] = set()
    for span in spans:
        hits = known & {span.start} if len(span) == 1 else {name for name in known if name in span}
        if not hits:
            raise DepthrigError(
                f"{root} has no pair named {span.start}" + (f" to {span[-1]}" if len(span) > 1 else "")
            )
        chosen |= hits
    return sum(
        set_withdrawn(drive, lambda row: row.name in chosen, not undo)
        for drive, names in indexes.items()
        if not chosen.isdisjoint(names)
    )


def set_withdrawn(drive: Drive, wanted: Callable[[Row], bool], withdrawn: bool) -> int:
    with drive.lock():
        rows = recover(drive)
        changed = [row for row in rows if wanted(row) and row.withdrawn != withdrawn]
        for row in changed:
            row.withdrawn = int(withdrawn)
        if changed:
            drive.save_rows(rows)
    return len(changed)
