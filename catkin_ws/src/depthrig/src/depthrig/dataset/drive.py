"""One drive of a dataset: drive.json, the index of frames and the raw log."""

import fcntl
import json
import os
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.core.scan import SECOND_NS
from depthrig.core.view import make_view
from depthrig.dataset.index import PAIR, Row, format_rows, read_rows
from depthrig.formats.files import read_json, sync, write_atomic
from depthrig.formats.layout import DRIVES, FORMAT_VERSION, drive_folders, pair_path
from depthrig.formats.rig import rig_from_dict, rig_to_dict

# `open`: being collected, or interrupted. `rebuilding`: `label` is at work, or was interrupted.
OPEN, CLOSED, REBUILDING = "open", "closed", "rebuilding"
INFO_LIMIT_BYTES = 16 << 20


class BusyError(DepthrigError):
    """Another process is writing the drive."""


class Drive:
    """`info` is drive.json. Change it, then call `save`, while holding `lock()`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.root, self.id = folder, folder.parent.parent, folder.name
        self.index_path, self.log_folder = folder / "frames.csv", folder / "raw"
        self.reload()

    def reload(self) -> None:
        path = self.folder / "drive.json"
        self.info: dict[str, Any] = read_json(path, INFO_LIMIT_BYTES)
        if not isinstance(self.info, dict) or "format_version" not in self.info:
            raise DepthrigError(f"{path} is damaged: it has no format_version")
        if (version := self.info["format_version"]) != FORMAT_VERSION:
            raise DepthrigError(f"{path} is format {version!r}; this depthrig reads format {FORMAT_VERSION}")

    @classmethod
    def create(
        cls, root: Path, name: str, *, city: str, geometry: str, simulated: bool, source: str, **more: Any
    ) -> "Drive":
        """Start an empty drive. If the name is taken, a number is added to it."""
        if simulated and not all(Drive(folder).simulated for folder in drive_folders(root)):
            raise DepthrigError(f"{root} holds real drives; write simulated data to another folder")
        (root / DRIVES).mkdir(parents=True, exist_ok=True)
        with dataset_lock(root):
            taken = {folder.name for folder in drive_folders(root)}
            names = (name if count == 1 else f"{name}-{count}" for count in range(1, len(taken) + 2))
            folder = root / DRIVES / next(name for name in names if name not in taken)
            folder.mkdir(exist_ok=True)
            info = {"format_version": FORMAT_VERSION, "state": OPEN, "simulated": simulated, "source": source}
            info |= {"city": city, "geometry": geometry, "depth_units_per_m": DEPTH_UNITS_PER_M}
            info |= {"uid": uuid.uuid4().hex}
            info |= {"rig": None, "view": None, "counts": count_frames(Counter(), {}, 0)}
            write_atomic(folder / "frames.csv", format_rows([]))
            write_atomic(folder / "drive.json", json.dumps(info | more, indent=1))
            sync(folder.parent)
        return cls(folder)

    @property
    def simulated(self) -> bool:
        return bool(self.info["simulated"])

    @property
    def rig(self) -> Rig | None:
        rig, evidence = self.info["rig"], {"evidence": self.info.get("calibration")}
        return rig and rig_from_dict(rig | evidence, self.folder / "drive.json")

    @property
    def view(self) -> Camera | None:
        """The pinhole view of the drive's pairs."""
        view = self.info["view"]
        return view and Camera(view["width"], view["height"], np.array(view["camera_matrix"], float))

    def set_rig(self, rig: Rig, geometry: str) -> Camera:
        """Record the rig, which must know its image size, and return the view that follows from it."""
        view = make_view(rig, geometry)
        described = {"width": view.width, "height": view.height, "camera_matrix": view.matrix.tolist()}
        self.info.update(geometry=geometry, rig=rig_to_dict(rig), view=described)
        self.info["calibration"] = rig.evidence
        return view

    def rows(self) -> list[Row]:
        return read_rows(self.index_path)

    def path(self, row: Row, kind: str = "image") -> Path:
        """Where one of a pair's files is."""
        if row.name is None:
            raise ValueError(f"frame {row.frame} has no pair")
        return pair_path(self.root, row.city, row.name, kind)

    def save(self) -> None:
        write_atomic(self.folder / "drive.json", json.dumps(self.info.copy(), indent=1) + "\n")

    def save_rows(self, rows: Iterable[Row]) -> None:
        """Replace the index, and save drive.json with the counts that follow from it."""
        rows = list(rows)
        write_atomic(self.index_path, format_rows(rows))
        self.recount(Counter(row.status for row in rows))
        self.save()

    def recount(self, statuses: Counter[str]) -> None:
        counts = self.info["counts"]
        self.info["counts"] = count_frames(statuses, counts["not_logged"], counts["logged"])

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the drive's only writer, or raise BusyError. The lock ends with the process."""
        with flock(self.folder, wait=False):
            self.reload()
            yield


def drive_name(start_ns: int) -> str:
    return f"{datetime.fromtimestamp(start_ns // SECOND_NS, UTC):%Y%m%dT%H%M%SZ}"


def count_frames(statuses: Counter[str], not_logged: dict[str, int], logged: int) -> dict[str, Any]:
    """drive.json's counts, in which every frame is a pair or a drop with its reason.

    `statuses` counts the index's rows. Logged frames that have no row yet are `unfinished`.
    """
    logged = max(logged, statuses.total())
    dropped = statuses + Counter(not_logged) + Counter(unfinished=logged - statuses.total())
    pairs = dropped.pop(PAIR, 0)
    frames = pairs + dropped.total()
    return {
        "frames": frames,
        "pairs": pairs,
        "dropped": dict(dropped),
        "logged": logged,
        "not_logged": not_logged,
    }


def open_drives(root: Path, only: str | None = None) -> list[Drive]:
    """A dataset's drives, or just the one named; an error if there is none."""
    folders = drive_folders(root)
    if not folders:
        raise DepthrigError(f"{root} is not a dataset: it has no {DRIVES}/*/drive.json")
    if only is not None and only not in (names := [folder.name for folder in folders]):
        raise DepthrigError(f"{root} has no drive {only!r}; it has {', '.join(names[-20:])}")
    return [Drive(folder) for folder in folders if only in (None, folder.name)]


@contextmanager
def dataset_lock(root: Path) -> Iterator[None]:
    """Held, briefly, by whoever takes a free name in the dataset. Waits for its turn."""
    with flock(root / DRIVES, wait=True):
        yield


@contextmanager
def flock(folder: Path, *, wait: bool) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise BusyError(f"drive {folder.name} is being written by another process") from None
        yield
    finally:
        os.close(descriptor)
