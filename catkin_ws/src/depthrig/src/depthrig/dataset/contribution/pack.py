"""Making a contribution. What leaves the house is listed here; everything else stays."""

import json
import tarfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.dataset import quality
from depthrig.dataset.contribution import papers
from depthrig.dataset.contribution.archive import DATASHEET, LICENCE, ArchiveWriter
from depthrig.dataset.contribution.blur import Finder, blur
from depthrig.dataset.contribution.review import ReviewSheet, review_figure
from depthrig.dataset.contribution.withdrawals import WITHDRAWALS, format_withdrawals, own_withdrawals
from depthrig.dataset.drive import CLOSED, Drive, count_frames
from depthrig.dataset.each import each_pair
from depthrig.dataset.frames import Frames, read_files
from depthrig.dataset.index import PAIR, Row, checksum, format_rows
from depthrig.dataset.marks import hard_errors
from depthrig.formats.files import sync
from depthrig.formats.html import Html
from depthrig.formats.layout import DRIVES, pair_path
from depthrig.formats.output import new_output
from depthrig.formats.png import decode_image, encode_png
from depthrig.formats.rig import rig_to_dict
from depthrig.labels.reflectors import parse_boxes

COPIED_KEYS = ("format_version", "uid", "simulated", "geometry", "depth_units_per_m", "view")
FIGURE_KEYS = ("calibration", "labels", "clock")  # copied with only their numbers, since text can name files


@dataclass(frozen=True)
class PackConfig:
    cities: list[str] | None = None
    drives: list[str] | None = None
    keep_poor: bool = False
    only_hard: bool = False
    simulated: bool = False
    blur: bool = True
    positions: bool = False
    licence: str = papers.DEFAULT_LICENCE
    author: str = ""


class Packed(NamedTuple):
    pairs: int
    left_out: Counter[str]
    blurred: Counter[str]  # regions, by what found them
    withdrawn: int  # frames of any drive that the contribution takes back
    review: Path | None  # none if there is no pair


def pack(root: Path, out: Path, config: PackConfig) -> Packed:
    everything = Frames.open(root)
    frames, left_out = _choose(root, everything, config)
    withdrawals = own_withdrawals(everything.drives)
    withdrawn = sum(map(len, withdrawals.values()))
    if not frames and not (withdrawn and left_out[quality.WITHDRAWN]):
        raise DepthrigError(f"there is no pair to pack: {quality.describe(left_out)}")
    finder = Finder() if config.blur and frames else None
    blurred: Counter[str] = Counter()
    indexes: dict[Drive, list[Row]] = {}
    with new_output(out, replace=True) as unfinished:
        review = ReviewSheet(unfinished, root, len(frames))
        with tarfile.open(unfinished, "w") as tar:
            archive = ArchiveWriter(tar)
            for drive, row, (files, found, figure) in each_pair(frames, partial(_anonymise, finder)):
                shared = replace(row, image_crc32=checksum(files["image"]), reflectors="")
                shared = shared if config.positions else replace(shared, latitude=None, longitude=None)
                indexes.setdefault(drive, []).append(shared)
                for kind, content in files.items():
                    archive.add(str(pair_path(Path(), row.city, row.name or 0, kind)), content)
                blurred.update(found)
                review.add(figure)
            infos = {}
            for drive, rows in indexes.items():
                name = _public_name(drive, rows[0])
                infos[name] = _public_info(drive, rows, config)
                archive.add(f"{DRIVES}/{name}/frames.csv", format_rows(rows))
                archive.add(f"{DRIVES}/{name}/drive.json", json.dumps(infos[name], indent=1) + "\n")
            archive.add(WITHDRAWALS, format_withdrawals(withdrawals))
            archive.add(LICENCE, papers.licence(config.licence, config.author))
            archive.add(DATASHEET, papers.datasheet(frames, infos, left_out, blurred, config.keep_poor))
            archive.finish()
        sync(unfinished)
        first_page = review.move_to(out)
    return Packed(len(frames), left_out, blurred, withdrawn, first_page)


def _choose(root: Path, everything: Frames, config: PackConfig) -> tuple[Frames, Counter[str]]:
    frames, left_out = quality.choose(everything, config.cities, config.drives, config.keep_poor)
    theirs = frames.by_drive(["contribution" in drive.info for drive in frames.drives])
    easy = ~theirs & config.only_hard & np.isnan(hard_errors(root, frames.names))
    left_out.update({"contributed by others": int(theirs.sum()), "not marked as hard": int(easy.sum())})
    frames = frames.take(~theirs & ~easy)
    for number in np.unique(frames.owner):
        if frames.drives[number].simulated and not config.simulated:
            raise DepthrigError(f"drive {frames.drives[number].id} is simulated; give --simulated to pack it")
    return frames, +left_out


def _anonymise(
    finder: Finder | None, drive: Drive, row: Row
) -> tuple[dict[str, bytes], dict[str, int], Html]:
    """A pair's files as they will be shared, the regions blurred, and its picture for the review sheet."""
    files = read_files(drive, row)
    image = decode_image(files["image"], cv2.IMREAD_COLOR, drive.path(row))
    found = {}
    if finder:
        found = {
            "faces": finder.faces(image),
            "plates": finder.plates(image),
            "reflectors": parse_boxes(row.reflectors),
        }
    boxes = np.concatenate([np.empty((0, 4)), *found.values()])
    if len(boxes):
        image = blur(image, boxes)
        files["image"] = encode_png(image)
    return files, {kind: len(some) for kind, some in found.items()}, review_figure(row, image, boxes)


def _public_name(drive: Drive, first: Row) -> str:
    """A drive's own name can be that of a file, such as home-to-work."""
    day = np.datetime64(first.stamp_ns, "ns").astype("datetime64[D]")
    return f"{day}-{drive.info['uid'][:8]}"


def _public_info(drive: Drive, rows: list[Row], config: PackConfig) -> dict[str, Any]:
    info = {key: drive.info[key] for key in COPIED_KEYS}
    info |= {key: _numbers_only(drive.info[key]) for key in FIGURE_KEYS if key in drive.info}
    terms = {"author": config.author, "licence": config.licence, "blurred": config.blur}
    return info | {
        "state": CLOSED,
        "source": "contribution",
        "city": rows[0].city,
        "rig": drive.rig and rig_to_dict(drive.rig),
        "counts": count_frames(Counter({PAIR: len(rows)}), {}, 0),
        "contribution": terms | {"positions": config.positions},
    }


def _numbers_only(value: Any) -> Any:
    """Numbers, truth values and short vectors, alone or in mappings."""
    if isinstance(value, dict):
        return {
            key: kept
            for key, item in value.items()
            if key.isidentifier() and (kept := _numbers_only(item)) is not None
        }
    if isinstance(value, list):
        return value if len(value) <= 16 and all(isinstance(item, int | float) for item in value) else None
    return value if isinstance(value, int | float) else None
