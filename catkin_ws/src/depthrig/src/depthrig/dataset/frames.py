"""Every pair of a dataset as one table, read from the drives' indexes without opening an image."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

import numpy as np

from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError
from depthrig.dataset.drive import Drive, open_drives
from depthrig.dataset.index import PAIR, Row, checksum
from depthrig.dataset.writer import close_interrupted
from depthrig.formats.files import read_bytes
from depthrig.formats.layout import city_slug
from depthrig.formats.png import IMAGE_LIMIT_BYTES


@dataclass(eq=False)
class Frames:
    """Pairs, drive by drive in time order. Pair i is `rows[i]` of `drives[owner[i]]`."""

    drives: list[Drive]
    owner: np.ndarray
    rows: list[Row]

    @classmethod
    def of(cls, indexes: dict[Drive, list[Row]]) -> "Frames":
        pairs = [[row for row in rows if row.status == PAIR] for rows in indexes.values()]
        owner = np.repeat(np.arange(len(pairs)), [len(rows) for rows in pairs])
        return cls(list(indexes), owner, [row for rows in pairs for row in rows])

    @classmethod
    def open(cls, root: Path) -> "Frames":
        settle(root)
        return cls.of({drive: drive.rows() for drive in open_drives(root)})

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> tuple[Drive, Row]:
        return self.drives[self.owner[position]], self.rows[position]

    def take(self, positions: np.ndarray) -> "Frames":
        """The pairs that a mask or a list of positions picks."""
        positions = np.arange(len(self))[positions]
        return Frames(self.drives, self.owner[positions], [self.rows[i] for i in positions.tolist()])

    def column(self, name: str) -> np.ndarray:
        """A numeric column of the index, NaN where it is empty."""
        return np.array(list(map(attrgetter(name), self.rows)), float)

    def by_drive(self, values: Sequence[object]) -> np.ndarray:
        """One value for each drive, spread over its pairs."""
        return np.array(values)[self.owner]

    @cached_property
    def names(self) -> np.ndarray:
        return np.array([row.name for row in self.rows], np.int64)

    @cached_property
    def cities(self) -> np.ndarray:
        return np.array([row.city for row in self.rows], str)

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
        files[kind] = read_bytes(drive.path(row, kind), IMAGE_LIMIT_BYTES)
        if checksum(files[kind]) != expected:
            raise DepthrigError(
                f"{drive.path(row, kind)} is damaged; see `depthrig check`, or withdraw the frame"
            )
    return files


def pair_view(drive: Drive) -> Camera:
    """The pinhole view of a drive that has pairs."""
    if drive.view is None:
        raise DepthrigError(f"{drive.folder / 'drive.json'} is damaged: the drive has pairs but no view")
    return drive.view
