"""frames.csv: a row for each frame in a drive's raw log.

Rows are only appended while a drive is written. If a frame has several, the last one counts.
"""

import csv
import io
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from itertools import starmap
from operator import attrgetter
from pathlib import Path
from typing import Any, get_args

import numpy as np
from isal import isal_zlib

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import read_text
from depthrig.formats.layout import SUFFIXES, city_slug

INDEX_LIMIT_BYTES = 256 << 20
PAIR = "pair"
EMPTY = -99999  # what an empty number is in a table


@dataclass(slots=True)
class Row:
    frame: int  # its number in the drive and in the raw log, from 1
    stamp_ns: int  # the image's stamp, as recorded
    city: str
    status: str = PAIR  # or the reason why it has no pair
    name: int | None = None  # what the pair's files are called: the stamp, or the next free nanosecond
    withdrawn: int = 0
    time_ns: int | None = None  # the best estimate of mid-exposure on the host's clock
    segment: int | None = None  # counts up when a clock jumps or the LiDAR falls silent
    lidar_offset_ms: float | None = None  # the middle of the window's points, less the exposure
    labels: int | None = None
    motion: str = ""  # how the points were moved to the exposure
    window_ms: float | None = None
    confidence: float | None = None
    speed_mps: float | None = None
    sharpness: float | None = None
    brightness: float | None = None
    clipped: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    probe: str = ""  # 32 patch means in hexadecimal, which show a still camera
    reflectors: str = ""  # pixel boxes of retro-reflective patches: "left top right bottom", repeated
    image_crc32: int | None = None
    depth_crc32: int | None = None
    normal_crc32: int | None = None
    boundary_crc32: int | None = None

    def checksums(self) -> dict[str, int]:
        """The CRC-32 of each file that this frame has, by kind."""
        return {kind: crc for kind in SUFFIXES if (crc := getattr(self, f"{kind}_crc32")) is not None}

    def drop_files(self) -> None:
        self.labels = self.image_crc32 = self.depth_crc32 = self.normal_crc32 = self.boundary_crc32 = None


COLUMNS = tuple(field.name for field in fields(Row))
_TYPES = tuple((get_args(field.type) or (field.type,))[0] for field in fields(Row))
RECORD = np.dtype(
    [(name, object if kind is str else kind) for name, kind in zip(COLUMNS, _TYPES, strict=True)]
)
_values: Callable[[Row], tuple[Any, ...]] = attrgetter(*COLUMNS)


def checksum(content: bytes) -> int:
    return isal_zlib.crc32(content)


def format_rows(rows: Iterable[Row], *, header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([COLUMNS] * header)
    writer.writerows([round(v, 7) if isinstance(v, float) else v for v in _values(row)] for row in rows)
    return text.getvalue()


def read_rows(path: Path) -> list[Row]:
    return to_rows(read_table(path))


def read_table(path: Path) -> np.ndarray:
    return parse_table(read_text(path, INDEX_LIMIT_BYTES), path)


def parse_table(text: str, source: object) -> np.ndarray:
    """One `RECORD` a frame, in order. A last line that was cut off is passed over."""
    ended, _, last = text.rpartition("\n")
    complete = last.count(",") == len(COLUMNS) - 1  # an editor may drop the last newline
    whole = (text if complete else ended) + "\n"
    # NumPy's parser is several times as fast as any in Python, but takes no empty number.
    filled = whole.replace("\r", "").replace(",,", f",{EMPTY},").replace(",,", f",{EMPTY},")
    header, *lines = filled.replace(",\n", f",{EMPTY}\n").split("\n")
    try:
        if header.replace('"', "") != ",".join(COLUMNS):
            raise ValueError("its columns are not those of this format")
        if not any(lines):
            return np.empty(0, RECORD)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "loadtxt")  # such as a name that a spreadsheet rounded
            table = np.loadtxt(lines, RECORD, comments=None, delimiter=",", quotechar='"', ndmin=1)
        table = table[len(table) - 1 - np.unique(table["frame"][::-1], return_index=True)[1]]
        for name, kind in zip(COLUMNS, _TYPES, strict=True):
            if kind is str:
                shared = {str(EMPTY): ""}  # one object for each different text
                table[name] = [shared.setdefault(word, word) for word in table[name].tolist()]
        _require_sound(table)
    except (ValueError, Warning, DepthrigError) as error:
        remedy = "if a spreadsheet saved it, restore it: spreadsheets round the 19-digit stamps"
        raise DepthrigError(f"{source} is damaged: {error}; {remedy}") from None
    return table


def to_rows(table: np.ndarray) -> list[Row]:
    return list(starmap(Row, ([None if v == EMPTY else v for v in record] for record in table.tolist())))


def _require_sound(table: np.ndarray) -> None:
    for city in set(table["city"]):
        if city != city_slug(city):
            raise ValueError(f"{city!r} is not the name of a city's folder")
    if (table["frame"] < 0).any() or (table["stamp_ns"] == EMPTY).any():
        raise ValueError("a row lacks its frame or its stamp")
    bytes.fromhex(" ".join(table["probe"]))
