"""Adding a contribution to a dataset.

It is unpacked and checked in a hidden folder. Each drive is then built with its files in `staging`, and
enters the dataset by one rename; from then on `recover` can finish the job after a kill. What a
contribution has already added is passed over, so merging it again completes a merge that stopped.
"""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from depthrig.core.errors import DepthrigError
from depthrig.dataset.check import MERGING, check, unfinished_merge
from depthrig.dataset.contribution.archive import DATASHEET, LICENCE, unpack
from depthrig.dataset.contribution.withdrawals import (
    WITHDRAWALS,
    Withdrawals,
    format_withdrawals,
    read_withdrawals,
)
from depthrig.dataset.drive import Drive, count_frames, dataset_lock, flock, open_drives
from depthrig.dataset.edit import place, set_withdrawn, take_names
from depthrig.dataset.index import PAIR, Row
from depthrig.dataset.writer import STAGING, close_interrupted, staged_path
from depthrig.formats.files import sync, write_atomic
from depthrig.formats.layout import DRIVES, drive_folders

log = logging.getLogger(__name__)


class Merged(NamedTuple):
    added: int
    present: int  # already in the dataset, and left as they were
    renamed: int
    withdrawn: int  # by their contributor, in this contribution or in another


def merge(path: Path, root: Path) -> Merged:
    with _scratch(path, root) as scratch:
        unpack(path, scratch)
        incoming = _verified(path, scratch)
        close_interrupted(root)
        with dataset_lock(root):
            ours = [Drive(folder) for folder in drive_folders(root)]
            if len({drive.simulated for drive in [*ours, *incoming]}) > 1:
                raise DepthrigError(
                    f"{path} and {root} would mix simulated and real drives; use another folder"
                )
            offered = {drive: [row for row in drive.rows() if row.status == PAIR] for drive in incoming}
            new = {drive: _unseen(drive, rows, ours) for drive, rows in offered.items()}
            asked = read_withdrawals(scratch)
            try:
                withdrawn = _mark_new(new, _remember(asked, root, ours)) + _mark_earlier(ours, asked)
                renamed = _admit({drive: rows for drive, rows in new.items() if rows}, root)
            except (DepthrigError, OSError, KeyboardInterrupt) as error:
                remedy = f"{path} may be only partly merged: merge it again to finish"
                raise DepthrigError(f"{str(error) or 'interrupted'}; {remedy}") from error
    added = sum(map(len, new.values()))
    return Merged(added, sum(map(len, offered.values())) - added, renamed, withdrawn)


@contextmanager
def _scratch(path: Path, root: Path) -> Iterator[Path]:
    """An empty folder on the dataset's disk, for one merge at a time. It replaces what a killed one left."""
    scratch = root / MERGING.parent
    (root / DRIVES).mkdir(parents=True, exist_ok=True)
    with flock(root, wait=True):
        if (earlier := unfinished_merge(root)) not in (None, path.resolve()):
            log.warning("the merge of %s was interrupted; merge it again to finish", earlier)
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            write_atomic(root / MERGING, bytes(path.resolve()))
            yield scratch
        finally:
            shutil.rmtree(scratch)


def _verified(path: Path, scratch: Path) -> list[Drive]:
    if not drive_folders(scratch):
        if any(scratch.glob("*/*.png")) or not read_withdrawals(scratch):
            raise DepthrigError(f"{path} is refused: it holds no drive")
        return []
    problems = check(scratch, decode=True).problems
    if problems:
        named = "; ".join(problem.replace(f"{scratch}/", "") for problem in problems[:10])
        raise DepthrigError(f"{path} is refused, with {len(problems)} problem(s): {named}")
    drives = open_drives(scratch)
    for drive in drives:
        match drive.info:
            case {"uid": str(), "city": str(), "contribution": dict()}:
                continue
        raise DepthrigError(f"{path}: drive {drive.id} was not written by `depthrig pack`")
    if len({drive.info["uid"] for drive in drives}) < len(drives):
        raise DepthrigError(f"{path} holds one drive twice")
    return drives


def _unseen(drive: Drive, rows: list[Row], ours: list[Drive]) -> list[Row]:
    copies = (other for other in ours if other.info.get("uid") == drive.info["uid"])
    seen = {row.frame for other in copies for row in other.rows()}
    return [row for row in rows if row.frame not in seen]


def _remember(offered: Withdrawals, root: Path, ours: list[Drive]) -> Withdrawals:
    """Add to the dataset's list, and return it. No contribution has a say over the drives collected here."""
    known = read_withdrawals(root)
    own = {drive.info.get("uid") for drive in ours if "contribution" not in drive.info}
    updated = known | {uid: known.get(uid, set()) | offered[uid] for uid in offered.keys() - own}
    if updated != known:
        write_atomic(root / WITHDRAWALS, format_withdrawals(updated))
    return updated


def _mark_new(new: dict[Drive, list[Row]], withdrawals: Withdrawals) -> int:
    """For a contribution that arrives after the one that withdraws some of its frames."""
    late = [
        row
        for drive, rows in new.items()
        for row in rows
        if row.frame in withdrawals.get(drive.info["uid"], ())
    ]
    for row in late:
        row.withdrawn = 1
    return len(late)


def _mark_earlier(ours: list[Drive], withdrawals: Withdrawals) -> int:
    return sum(
        set_withdrawn(drive, withdrawals[drive.info["uid"]], True)
        for drive in ours
        if "contribution" in drive.info and drive.info["uid"] in withdrawals
    )


def _admit(new: dict[Drive, list[Row]], root: Path) -> int:
    """Move unpacked drives' pairs into the dataset. Returns how many had to take another name."""
    for drive, rows in new.items():
        (drive.folder / STAGING).mkdir()
        for row in rows:
            for kind in row.checksums():
                drive.path(row, kind).rename(staged_path(drive, row, kind))
        for paper in LICENCE, DATASHEET:
            shutil.copyfile(drive.root / paper, drive.folder / paper)
    pairs = [row for rows in new.values() for row in rows]
    before = [row.name for row in pairs]
    take_names(root, pairs)
    with ExitStack() as locks:
        for drive, rows in new.items():
            locks.enter_context(drive.lock())
            drive.info["counts"] = count_frames(Counter(), {}, 0)
            drive.save_rows(rows)
        if new:
            os.sync()
        folders = [drive.folder.rename(_free_folder(root, drive.id)) for drive in new]
        sync(root / DRIVES)
        for folder, rows in zip(folders, new.values(), strict=True):
            place(Drive(folder), rows)
            (folder / STAGING).rmdir()
    return sum(row.name != name for row, name in zip(pairs, before, strict=True))


def _free_folder(root: Path, name: str) -> Path:
    folders = (root / DRIVES / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())
