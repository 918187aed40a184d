"""Folders in which each image has its own cloud: KITTI raw drives, and the report's city folders."""

import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from depthrig.core.camera import Rig
from depthrig.core.errors import DepthrigError
from depthrig.formats import messages
from depthrig.formats.clouds import cloud_bytes
from depthrig.formats.files import list_files, read_bytes
from depthrig.formats.images import compressed_bytes
from depthrig.formats.kitti import load_kitti_rig, read_timestamps
from depthrig.formats.messages import Message
from depthrig.formats.pcd import CLOUD_LIMIT_BYTES, read_cloud
from depthrig.formats.png import IMAGE_LIMIT_BYTES, IMAGE_SUFFIXES
from depthrig.pipeline.sources.source import Source

_POINT = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity")])
_Shot = tuple[int, Path, Path]  # stamp, image, cloud

log = logging.getLogger(__name__)


def kitti_drives(folder: Path) -> list[Path]:
    """The KITTI raw drives at, or up to two levels under, a folder."""
    return sorted(
        path.parent for above in ("", "*/", "*/*/") for path in folder.glob(f"{above}velodyne_points")
    )


def open_kitti(drive: Path) -> Source:
    """The left colour camera. KITTI fires it as the scanner faces forward, so the two share a stamp."""
    drive = drive.resolve()
    if drive.name.endswith("_extract"):
        raise DepthrigError(f"{drive} is not synchronised or rectified; use KITTI's _sync download")
    times = drive / "image_02" / "timestamps.txt"
    stamps = {f"{number:010}": stamp for number, stamp in enumerate(read_timestamps(times))}
    shots = []
    # Where a JPEG was made of each PNG and both were kept, the PNG sorts last and is taken.
    for name, image in {
        path.stem: path for path in list_files(times.parent / "data", IMAGE_SUFFIXES)
    }.items():
        if (stamp := stamps.get(name)) is None:
            raise DepthrigError(f"{times} has no time for {image.name}; it needs a line for each image")
        shots.append((stamp, image, drive / "velodyne_points" / "data" / f"{name}.bin"))
    calibration = next(
        (path for path in (drive, drive.parent) if (path / "calib_cam_to_cam.txt").exists()), None
    )
    rig = load_kitti_rig(calibration) if calibration else None
    return _source(drive, shots, _read_velodyne, rig)


def report_shots(folder: Path) -> list[_Shot]:
    """The frames of one of the report's city folders: `<count>_<ns>.png`, and a `.npy` beside each."""
    return sorted(
        (int(match[1]), path, path.with_suffix(".npy"))
        for path in list_files(folder, IMAGE_SUFFIXES)
        if (match := re.fullmatch(r"\d+_(\d{10,19})", path.stem))
    )


def open_report_folder(folder: Path) -> Source:
    return _source(folder.resolve(), report_shots(folder), read_cloud, None)


def _source(folder: Path, shots: list[_Shot], read: Callable[[Path], np.ndarray], rig: Rig | None) -> Source:
    clouds = sum(cloud.exists() for _, _, cloud in shots)
    return Source(folder.name, len(shots), partial(_messages, shots, read), rig, others=clouds)


def image_message(path: Path, stamp_ns: int) -> Message:
    """An image file, unchanged, as a CompressedImage that arrives as it is stamped."""
    data = compressed_bytes(stamp_ns, read_bytes(path, IMAGE_LIMIT_BYTES), path.suffix[1:].lower())
    return Message(messages.COMPRESSED_IMAGE, data, stamp_ns)


def _read_velodyne(path: Path) -> np.ndarray:
    data = read_bytes(path, CLOUD_LIMIT_BYTES)
    if len(data) % _POINT.itemsize:
        raise DepthrigError(f"{path} is cut off")
    return np.frombuffer(data, "<f4")


def _messages(shots: list[_Shot], read: Callable[[Path], np.ndarray]) -> Iterator[Message]:
    for stamp_ns, image, cloud in shots:
        yield image_message(image, stamp_ns)
        if cloud.exists():
            try:
                data = cloud_bytes(
                    stamp_ns, np.ascontiguousarray(read(cloud), "<f4").ravel().view(_POINT), "lidar"
                )
            except DepthrigError as error:
                log.warning("%s", error)
                data = memoryview(b"")  # the recorder counts it as unreadable
            yield Message(messages.POINT_CLOUD, data, stamp_ns)
