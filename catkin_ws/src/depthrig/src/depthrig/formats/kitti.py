"""KITTI raw: its calibration files and timestamps."""

from pathlib import Path

import numpy as np

from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.transforms import rigid
from depthrig.formats.files import read_text
from depthrig.formats.rig import make_camera, make_rig


def load_kitti_camera(folder: Path, camera: int = 2) -> Camera:
    """A rectified camera, from the folder that holds calib_cam_to_cam.txt."""
    path = folder / "calib_cam_to_cam.txt"
    width, height = _entry(path, f"S_rect_0{camera}", 2)
    return make_camera(width, height, _entry(path, f"P_rect_0{camera}", 3, 4)[:, :3], [], "", path)


def load_kitti_rig(folder: Path, camera: int = 2) -> Rig:
    """The rig of a rectified camera and the Velodyne, from the folder of a day's calib_*.txt."""
    cameras, lidar = folder / "calib_cam_to_cam.txt", folder / "calib_velo_to_cam.txt"
    projection = _entry(cameras, f"P_rect_0{camera}", 3, 4)
    lens, matrix = load_kitti_camera(folder, camera), projection[:, :3]
    camera_from_first = rigid(_entry(cameras, "R_rect_00", 3, 3), np.linalg.solve(matrix, projection[:, 3]))
    return make_rig(lens, camera_from_first @ rigid(_entry(lidar, "R", 3, 3), _entry(lidar, "T", 3)), lidar)


def read_timestamps(path: Path) -> list[int | None]:
    """Nanoseconds, a line each, read as UTC. KITTI leaves the line of a lost frame empty."""
    try:
        times = [np.datetime64(line.strip(), "ns") for line in read_text(path).rstrip().splitlines()]
    except ValueError as error:
        raise DepthrigError(f"{path} must hold a date and time on each line: {error}") from None
    return [None if np.isnat(time) else int(time.astype(np.int64)) for time in times]


def _entry(path: Path, key: str, *shape: int) -> np.ndarray:
    entries = dict(line.strip().partition(":")[::2] for line in read_text(path).splitlines())
    try:
        return np.array(entries[key].split(), float).reshape(shape)
    except (KeyError, ValueError):
        raise DepthrigError(f"{path} needs a line '{key}:' with {np.prod(shape)} numbers") from None
