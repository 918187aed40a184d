"""Every pair of a dataset as one table, read from the drives' indexes without opening an image."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError
from depthrig.dataset.drive import Drive, open_drives
from depthrig.dataset.index import EMPTY, PAIR, RECORD, Row, checksum, read_table, to_rows
from depthrig.dataset.writer import close_interrupted
from depthrig.formats.files import read_bytes
from depthrig.formats.layout import city_slug
from depthrig.formats.png import IMAGE_LIMIT_BYTES


@dataclass(eq=False)
class Frames:
    """Pairs, drive by drive in time order. Pair i is the record `table[i]` of `drives[owner[i]]`."""

    drives: list[Drive]
    owner: np.ndarray
    table: np.ndarray

    @classmethod
    def of(cls, indexes: dict[Drive, np.ndarray]) -> "Frames":
        pairs = [table[table["status"] == PAIR] for table in indexes.values()]
        owner = np.repeat(np.arange(len(pairs)), [len(table) for table in pairs])
        return cls(list(indexes), owner, np.concatenate([np.empty(0, RECORD), *pairs]))

    @classmethod
    def open(cls, root: Path) -> "Frames":
        settle(root)
        return cls.of({drive: read_table(drive.index_path) for drive in open_drives(root)})

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, position: int) -> tuple[Drive, Row]:
        return self.drives[self.owner[position]], to_rows(self.table[[position]])[0]

    def take(self, positions: np.ndarray) -> "Frames":
        """The pairs that a mask or a list of positions picks."""
        return Frames(self.drives, self.owner[positions], self.table[positions])

    def column(self, name: str) -> np.ndarray:
        """A numeric column of the index, NaN where it is empty."""
        values = self.table[name].astype(float)
        values[values == EMPTY] = np.nan
        return values

    def by_drive(self, values: Sequence[object]) -> np.ndarray:
        """One value for each drive, spread over its pairs."""
        return np.array(values or [False])[self.owner]

    @cached_property
    def names(self) -> np.ndarray:
        return self.table["name"].copy()

    @cached_property
    def cities(self) -> np.ndarray:
        return self.table["city"].astype(str)

    def within(self, cities: Sequence[str] | None = None, drives: Sequence[str] | None = None) -> np.ndarray:
        """A mask of the pairs in the given cities and drives. A name that matches nothing is an error."""
        mask = np.ones(len(self), bool)
        if cities:
            mask &= _among(self.cities, [city_slug(city) for city in cities], "city")
        if drives:
            mask &= _among(self.by_drive([drive.id for drive in self.drives]), drives, "drive")
        return mask


def _among(values: np.ndarray, wanted: Sequence[str], what: str) -> np.ndarray:
    known = set(values.tolist())
    for name in wanted:
        if name not in known:
            raise DepthrigError(
                f"no pairs in {what} {name!r}; there is {', '.join(sorted(known)[-20:]) or 'none'}"
            )
    return np.isin(values, wanted)


def settle(root: Path) -> list[str]:
    """Finish the commits that a killed writer left, where the disk is writable. Returns those drives."""
    with suppress(OSError):
        return close_interrupted(root)
    return []


def read_files(drive: Drive, row: Row) -> dict[str, bytes]:
    """A pair's files by kind, each verified, so that damage is never copied under a fresh checksum."""
    files = {}
    for kind, expected in row.checksums().items():
        path, remedy = drive.path(row, kind), "see `depthrig check`, or withdraw the frame"
        if not path.exists():
            raise DepthrigError(f"{path} is missing; {remedy}")
        files[kind] = read_bytes(path, IMAGE_LIMIT_BYTES)
        if checksum(files[kind]) != expected:
            raise DepthrigError(f"{path} is damaged; {remedy}")
    return files


def pair_view(drive: Drive) -> Camera:
    """The pinhole view of a drive that has pairs."""
    view = drive.view
    if view is None or view.matrix.shape != (3, 3) or not all(isinstance(side, int) for side in view.size):
        raise DepthrigError(
            f"{drive.folder / 'drive.json'} is damaged: its pairs have no view and camera matrix"
        )
    return view
