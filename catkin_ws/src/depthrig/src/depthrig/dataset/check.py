"""Verifying a dataset: every file against its index, and every index against its drive.json."""

import csv
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from depthrig.core.errors import DepthrigError
from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.core.view import GEOMETRIES, make_view
from depthrig.dataset import quality
from depthrig.dataset.drive import CLOSED, REBUILDING, BusyError, Drive
from depthrig.dataset.frames import Frames, pair_view, settle
from depthrig.dataset.index import EMPTY, checksum, read_table, to_rows
from depthrig.formats.layout import DRIVES, SUFFIXES, drive_folders
from depthrig.formats.png import IMAGE_LIMIT_BYTES, decode_image, png_header
from depthrig.formats.rawlog import log_files, read_log

READERS = 4  # files in flight; a disk reaches its speed only with several
BATCH = 64
# Each kind's bit depth and colour type, as a PNG's header gives them.
PIXELS = {"image": (8, 2), "depth": (16, 0), "normal": (8, 2), "boundary": (8, 0)}
MERGING = Path(".merging", "source")  # names the tar that `merge` is unpacking beside it


@dataclass
class Findings:
    """`frames` holds the pairs of the drives that could be read. Each problem starts with a file's path."""

    frames: Frames
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    busy: set[Drive] = field(default_factory=set)
    bytes_read: int = 0


def check(root: Path, *, decode: bool = False) -> Findings:
    """Read everything once. `decode` also decodes each picture, for files that we did not write."""
    if not drive_folders(root):
        raise DepthrigError(f"{root} is not a dataset: it has no {DRIVES}/*/drive.json")
    found = Findings(Frames.of({}))
    found.notes += [f"drive {name} was interrupted; its last commit is now finished" for name in settle(root)]
    if tar := unfinished_merge(root):
        found.notes.append(f"the merge of {tar} is unfinished; unless it is still running, merge it again")
    # Listed before the indexes are read: a file that a running collector adds is in its index first.
    unclaimed = _pair_files(root)
    indexes = {}
    for folder in sorted(path for path in (root / DRIVES).glob("[!.]*") if path.is_dir()):
        try:
            drive = Drive(folder)
            table = _checked_index(drive, found)
            quality.faults(Frames.of({drive: table[:0]}))  # reads all that rating takes from drive.json
            indexes[drive] = table
        except (DepthrigError, OSError) as error:
            found.problems.append(str(error) if str(folder) in str(error) else f"{folder}: {error}")
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            found.problems.append(f"{folder / 'drive.json'} is damaged: {error!r}")
    every_index_read = len(indexes) == len(drive_folders(root))
    found.frames = Frames.of(indexes)
    del indexes
    _strike_claimed(unclaimed, root, found)
    if every_index_read:
        found.problems += [f"{root / name} is in no drive's index" for name in sorted(unclaimed)]
    _read_everything(found, decode)
    return found


def unfinished_merge(root: Path) -> Path | None:
    """The contribution that is being merged, or was when `merge` was killed."""
    with suppress(OSError):
        return Path(os.fsdecode((root / MERGING).read_bytes()))
    return None


def write_scores(frames: Frames, path: Path) -> None:
    """A CSV of every pair: its figures, a 0 or 1 for each fault, and whether it is used."""
    faults = quality.faults(frames)
    figures = ("labels", "speed_mps", "confidence", "sharpness", "brightness", "clipped")
    flags = np.array([*faults.values(), ~np.any(list(faults.values()), axis=0)], np.uint8).T
    records = frames.table[["city", "name", *figures]]
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(
            ["drive", "city", "name", *figures, *(name.replace(" ", "_") for name in faults), "good"]
        )
        for owner, record, marks in zip(frames.owner, records, flags, strict=True):
            values = (None if value == EMPTY else value for value in record.item())
            table.writerow([frames.drives[owner].id, *values, *marks.tolist()])


def _pair_files(root: Path) -> set[str]:
    """Everything in the cities' folders that is named like a pair's file."""
    cities = [
        path
        for path in root.glob("[!.]*")
        if path.is_dir() and path.name != DRIVES and os.access(path, os.R_OK)
    ]
    endings = set(SUFFIXES.values())
    return {
        f"{city.name}/{entry.name}"
        for city in cities
        for entry in os.scandir(city)
        if entry.name.lstrip("0123456789") in endings
    }


def _checked_index(drive: Drive, found: Findings) -> np.ndarray:
    """A drive's index, after checking it and its drive.json against each other."""
    described = drive.folder / "drive.json"
    try:
        with drive.lock():
            table = read_table(drive.index_path)
    except BusyError:
        found.notes.append(f"drive {drive.id} is being written, and was not checked")
        found.busy.add(drive)
        return read_table(drive.index_path)
    pairs = Frames.of({drive: table}).table
    if drive.info["state"] == REBUILDING:
        found.problems.append(f"{described}: `depthrig label` was interrupted; run it again")
    elif drive.info["state"] != CLOSED:
        found.notes.append(f"drive {drive.id} is unfinished; if it was an ingest, run that again")
    if frame := quality.knocked_from(drive):
        found.notes.append(f"drive {drive.id}: the rig was knocked by frame {frame}; recalibrate and relabel")
    if drive.info["counts"]["pairs"] != len(pairs):
        found.problems.append(
            f"{drive.index_path} has {len(pairs)} pairs; drive.json says {drive.info['counts']['pairs']}"
        )
    if drive.info["depth_units_per_m"] != DEPTH_UNITS_PER_M or not isinstance(drive.info["simulated"], bool):
        raise DepthrigError(
            f"{described} is damaged: depth_units_per_m or simulated is not as the format says"
        )
    if any((pairs[name] < 0).any() for name in ("name", "image_crc32", "depth_crc32")):
        raise DepthrigError(f"{drive.index_path} is damaged: a pair lacks its name, its image or its depth")
    rig = drive.rig
    if rig is None and not len(pairs):
        found.notes.append(
            f"drive {drive.id} has no calibration and no pairs yet; run `depthrig label --rig`"
        )
        return table
    view = pair_view(drive)
    expected = (
        make_view(rig, drive.info["geometry"]) if rig and drive.info["geometry"] in GEOMETRIES else None
    )
    if not (expected and view.size == expected.size and np.allclose(view.matrix, expected.matrix, 0, 1e-3)):
        found.problems.append(
            f"{described}: the pairs' camera matrix does not follow from its rig and geometry"
        )
    return table


def _strike_claimed(unclaimed: set[str], root: Path, found: Findings) -> None:
    """Take out the files that the indexes list. A pair that is listed twice is a problem."""
    table = found.frames.table
    stems = np.array([f"{city}/{name}" for city, name in table[["city", "name"]].tolist()], object)
    found.problems += [
        f"{root / stem}.png is in the indexes {count} times"
        for stem, count in Counter(stems).items()
        if count > 1
    ]
    for kind, suffix in SUFFIXES.items():
        unclaimed.difference_update(stem + suffix for stem in stems[table[f"{kind}_crc32"] != EMPTY])


def _read_everything(found: Findings, decode: bool) -> None:
    with (
        ThreadPoolExecutor(READERS) as pool,
        tqdm(total=len(found.frames), unit="pair", disable=None, leave=False) as bar,
    ):
        for number, drive in enumerate(found.frames.drives):
            if drive in found.busy:
                continue
            pairs = found.frames.table[slice(*np.searchsorted(found.frames.owner, [number, number + 1]))]
            batches = [pairs[start : start + BATCH] for start in range(0, len(pairs), BATCH)]
            for batch, (size, problems) in zip(
                batches, pool.map(partial(_read_pairs, drive, decode), batches), strict=True
            ):
                found.bytes_read += size
                found.problems += problems
                bar.update(len(batch))
            logs = log_files(drive.log_folder)
            unlogged = set(pairs["frame"].tolist()) if logs else set()
            for path, (frames, problems) in zip(logs, pool.map(_read_log, logs), strict=True):
                found.bytes_read += path.stat().st_size
                found.problems += problems
                unlogged -= frames
            if unlogged:
                found.notes.append(
                    f"drive {drive.id}: {len(unlogged)} pairs are not in the raw log and cannot be relabelled"
                )


def _read_log(path: Path) -> tuple[set[int], list[str]]:
    try:
        return {message.frame for message in read_log([path])}, []
    except (DepthrigError, OSError) as error:
        return set(), [str(error)]


def _read_pairs(drive: Drive, decode: bool, pairs: np.ndarray) -> tuple[int, list[str]]:
    """The bytes read, and the problems. Paths are text here: `Path` would cost as much as the reading."""
    total, problems, root, size = 0, [], str(drive.root), pair_view(drive).size
    for row in to_rows(pairs):
        for kind, crc in row.checksums().items():
            path = f"{root}/{row.city}/{row.name}{SUFFIXES[kind]}"
            try:
                with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                    content = file.read(min(os.fstat(file.fileno()).st_size, IMAGE_LIMIT_BYTES))
            except OSError as error:
                missing = isinstance(error, FileNotFoundError)
                if not missing:
                    problems.append(f"{path} cannot be read: {error.strerror}")
                elif not row.withdrawn:
                    problems.append(f"{path} is missing")
                continue
            total += len(content)
            if fault := _fault(content, crc, (*size, *PIXELS[kind]), decode):
                problems.append(f"{path} {fault}")
    return total, problems


def _fault(content: bytes, crc: int, header: tuple[int, ...], decode: bool) -> str:
    if checksum(content) != crc:
        return "does not match its checksum in the index"
    if png_header(content) != header:
        return "is not a {}x{} PNG of {} bits and colour type {}".format(*header)
    if decode:
        try:
            decode_image(content, cv2.IMREAD_UNCHANGED, "")
        except DepthrigError:
            return "cannot be decoded"
    return ""
