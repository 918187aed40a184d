"""Image files to predictions, each at the focal length that its camera really has."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from depthrig.core.camera import Camera, pinhole
from depthrig.core.errors import DepthrigError
from depthrig.core.parallel import in_parallel
from depthrig.core.view import Rectifier
from depthrig.dataset.frames import Frames, pair_view
from depthrig.formats.files import list_files, read_bytes
from depthrig.formats.layout import drive_folders, pair_path
from depthrig.formats.png import IMAGE_LIMIT_BYTES, IMAGE_SUFFIXES, decode_image
from depthrig.learn.frames import centred_pinhole
from depthrig.learn.outputs import NOT_IMAGES, encode_maps
from depthrig.learn.runtime import Predictor, fit_lens


def find_images(sources: Sequence[Path]) -> dict[Path, Path]:
    """Each image under the name that its results will take: its path within a folder, less the suffix."""
    images: dict[Path, Path] = {}
    for source in sources:
        found = {source: Path(source.stem)}
        if source.is_dir():
            found = {
                path: path.relative_to(source).with_suffix("")
                for path in list_files(source, IMAGE_SUFFIXES, nested=True)
                if not path.stem.endswith(NOT_IMAGES)
            }
        if not found or not source.exists():
            raise DepthrigError(f"{source} is not an image, or a folder with images")
        for path, name in found.items():
            if images.setdefault(name, path) != path:
                raise DepthrigError(f"{images[name]} and {path} would both be written as {name}_depth.png")
    return images


class FilePredictor:
    """The camera is `lens` if given, else a pinhole of `focal_px`, else that of the image's dataset."""

    def __init__(
        self, predictor: Predictor, lens: Camera | None, focal_px: float | None, *, layout: bool
    ) -> None:
        if layout and not predictor.spec.normals:
            raise DepthrigError("--layout needs a model that was trained with --normals")
        if focal_px is not None and not 0 < focal_px < np.inf:
            raise DepthrigError(f"--focal must be above 0, not {focal_px}")
        self._predictor, self._lens, self._focal_px, self._layout = predictor, lens, focal_px, layout
        self._rectifier, self._dataset_cameras = cache(_rectifier), cache(_dataset_cameras)

    def write(self, images: dict[Path, Path], out: Path) -> None:
        for folder in {(out / name).resolve().parent for name in images}:
            if drive_folders(folder) or drive_folders(folder.parent):
                raise DepthrigError(
                    f"{folder} belongs to a dataset, whose labels must stay; choose another --out"
                )
        for name, path in images.items():
            if (out / name).resolve().parent == path.resolve().parent:
                raise DepthrigError(
                    f"predictions beside {path} could replace its labels; choose another --out"
                )
        jobs = in_parallel(lambda name: self._write_one(images[name], out / name), images)
        for _ in tqdm(jobs, "predicting", len(images), leave=False, disable=None):
            pass

    def _write_one(self, path: Path, stem: Path) -> None:
        # A calibration is of the sensor as it lies, whichever way a JPEG says is up.
        flags = cv2.IMREAD_COLOR | (cv2.IMREAD_IGNORE_ORIENTATION if self._lens else 0)
        image, camera = self._as_pinhole(decode_image(read_bytes(path, IMAGE_LIMIT_BYTES), flags, path), path)
        maps = self._predictor(image, camera)
        if self._lens is not None:
            maps["depth"] = (
                maps["depth"] * self._rectifier(self._lens, image.shape[1], image.shape[0])[0].valid
            )
        if self._layout and camera is None:
            raise DepthrigError("--layout needs the camera: give --rig or --focal")
        files = encode_maps(
            maps, image, self._predictor.spec.boundary_threshold, camera if self._layout else None
        )
        stem.parent.mkdir(parents=True, exist_ok=True)
        for ending, content in files.items():
            stem.with_name(f"{stem.name}_{ending}").write_bytes(content)

    def _as_pinhole(self, image: np.ndarray, path: Path) -> tuple[np.ndarray, Camera | None]:
        height, width = image.shape[:2]
        geometry = self._predictor.spec.geometry
        camera = self._dataset_cameras((real := path.resolve()).parent.parent).get(real)
        if self._lens is not None:
            if camera is not None:
                raise DepthrigError(f"{path} is a dataset's image, already rectified; leave out --rig")
            rectifier, camera = self._rectifier(self._lens, width, height)
            return rectifier(image), camera
        if self._focal_px:
            return image, centred_pinhole(width, height, self._focal_px)
        if camera is not None or geometry.focal_px is None:
            return image, camera
        if (width, height) != (geometry.width, geometry.height):
            raise DepthrigError(
                f"{path} is {width} x {height}, not the model's {geometry.width} x {geometry.height}, "
                "and metres depend on its focal length: give --rig, or --focal in pixels"
            )
        return image, geometry.view(geometry.focal_px)


def _rectifier(lens: Camera, width: int, height: int) -> tuple[Rectifier, Camera]:
    view = pinhole(width, height, *lens.focal, *lens.centre)
    return Rectifier(fit_lens(lens, width, height), view), view


def _dataset_cameras(root: Path) -> dict[Path, Camera]:
    """Of every pair, withdrawn ones too."""
    if not drive_folders(root):
        return {}
    frames = Frames.open(root)
    views = {owner: pair_view(frames.drives[owner]) for owner in set(frames.owner)}
    places = zip(frames.cities, frames.names, frames.owner, strict=True)
    return {pair_path(root, city, name): views[owner] for city, name, owner in places}
