"""Folders of captures. ACSC's layout is images/NAME.png with pcds/NAME.npy; one flat folder works too."""

import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from depthrig.calibrate.board import Board
from depthrig.calibrate.results import LENS_NAME, save_result
from depthrig.calibrate.views import View, add_cloud, check_other_sizes, view_image
from depthrig.core.camera import Camera, Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.parallel import in_parallel
from depthrig.formats.files import list_files, read_bytes, write_atomic
from depthrig.formats.pcd import CLOUD_SUFFIXES, read_cloud
from depthrig.formats.png import IMAGE_LIMIT_BYTES, IMAGE_SUFFIXES, decode_image, encode_png
from depthrig.formats.rig import fit_rig
from depthrig.formats.rig_exchange import save_acsc_camera

MAX_FILES = 2000


@dataclass(frozen=True)
class Capture:
    image: Path
    cloud: Path | None = None

    def read_image(self) -> np.ndarray:
        """Grey, as the sensor took it: a JPEG's note on which way is up is ignored."""
        flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
        return decode_image(read_bytes(self.image, IMAGE_LIMIT_BYTES), flags, self.image.name)

    def read_cloud(self) -> np.ndarray:
        if self.cloud is None:
            raise DepthrigError("no cloud has this image's name")
        return read_cloud(self.cloud)


def list_lens_captures(folder: Path) -> list[Capture]:
    """The close views in lens/ if there are any, or else the folder's images."""
    return [Capture(image) for image in _files(folder, ("lens", "images"), IMAGE_SUFFIXES)]


def list_captures(folder: Path) -> list[Capture]:
    """Each image with the cloud of its name. Failing that, the largest named like pose1_full for pose1."""
    images = _files(folder, ("images",), IMAGE_SUFFIXES)
    clouds = _files(folder, ("pcds", "pcd", "clouds"), CLOUD_SUFFIXES)
    stems = {image.stem for image in images}
    best = {
        cloud.stem if cloud.stem in stems else cloud.stem.rpartition("_")[0]: cloud
        for cloud in sorted(clouds, key=lambda cloud: (cloud.stem in stems, cloud.stat().st_size))
    }
    return [Capture(image, best.get(image.stem)) for image in images]


def lens_file(folder: Path) -> Path:
    """The lens that goes with the captures. ACSC's files cannot hold a fisheye, so camera.yaml may."""
    for name in ("intrinsic", LENS_NAME):
        if (folder / name).exists():
            return folder / name
    raise DepthrigError(f"{folder} has no files 'intrinsic' and 'distortion'; give the lens with --camera")


def save_capture(folder: Path, name: str, image: np.ndarray, cloud: np.ndarray | None) -> None:
    """Add a view to a folder that the commands can solve again. With no cloud, it is a view for the lens."""
    files = {Path("lens" if cloud is None else "images", f"{name}.png"): encode_png(image)}
    if cloud is not None:
        table = io.BytesIO()
        np.save(table, cloud)
        files[Path("pcds", f"{name}.npy")] = table.getvalue()
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        write_atomic(folder / path, content)


def save_lens(folder: Path, camera: Camera, **extra: Any) -> None:
    """Put the lens where `lens_file` finds it."""
    save_result(folder / LENS_NAME, camera, **extra)
    if camera.model != "equidistant":
        save_acsc_camera(folder, camera)


def _files(folder: Path, subfolders: tuple[str, ...], suffixes: tuple[str, ...]) -> list[Path]:
    if not folder.is_dir():
        raise DepthrigError(f"{folder} is not a folder")
    for place in filter(Path.is_dir, [*(folder / name for name in subfolders), folder]):
        files = list_files(place, suffixes)
        if len(files) > MAX_FILES:
            raise DepthrigError(f"{place} holds {len(files)} files; the limit is {MAX_FILES}")
        if files:
            return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.name))
    raise DepthrigError(f"no {', '.join(suffixes)} files are in {folder} or its {'/ or '.join(subfolders)}/")


def read_lens_views(captures: list[Capture], board: Board) -> list[View]:
    views = _read_all(captures, board, None)
    _keep_usual_size(views)
    return views


def read_views(captures: list[Capture], camera: Camera, board: Board) -> tuple[list[View], Camera]:
    """What both sensors saw in each capture, and the camera with the images' size."""
    views = _read_all(captures, board, camera)
    size = _keep_usual_size(views)
    if size:
        camera = fit_rig(Rig(camera, np.eye(4)), *size).camera
    missed = [(v, c) for v, c in zip(views, captures, strict=True) if len(v.directions) and not v.pattern]
    if len(missed) > sum(view.pattern is not None for view in views):
        for view, capture in missed[:3]:
            check_other_sizes(view, capture.read_cloud(), camera, board)
    return views, camera


def _read_all(captures: list[Capture], board: Board, camera: Camera | None) -> list[View]:
    """A view to a thread. BLAS's own threads would only spin against them."""
    with threadpool_limits(1):
        return list(in_parallel(lambda capture: _read_view(capture, board, camera), captures))


def _read_view(capture: Capture, board: Board, camera: Camera | None) -> View:
    try:
        view = view_image(capture.image.name, capture.read_image(), board)
    except (DepthrigError, OSError) as error:
        return View(capture.image.name, fault=f"camera: {error}")
    if camera and not view.fault:
        try:
            add_cloud(view, capture.read_cloud(), camera, board)
        except (DepthrigError, OSError) as error:
            view.fault = f"LiDAR: {error}"
    return view


def _keep_usual_size(views: list[View]) -> tuple[int, int] | None:
    """The commonest size of image among those that show the board. Others are marked as odd."""
    shown = [view for view in views if view.corners is not None]
    if not shown:
        return None
    size = Counter(view.size for view in shown).most_common(1)[0][0]
    for view in shown:
        if view.size != size:
            view.fault = "camera: the image is {}x{}, but the others are {}x{}".format(*view.size, *size)
    return size
