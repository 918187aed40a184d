"""The labelled frames under a folder, whether collected or KITTI's, and their split by city."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from depthrig.core.camera import Camera, pinhole
from depthrig.core.errors import DepthrigError
from depthrig.dataset import quality
from depthrig.dataset.reader import Dataset
from depthrig.dataset.splits import split
from depthrig.formats.kitti import load_kitti_camera
from depthrig.formats.layout import UNSORTED, city_slug, drive_folders
from depthrig.formats.png import read_image
from depthrig.formats.rig import read_numbers
from depthrig.learn.spec import Geometry

NO_TEST_CITY = "none"
_USUAL_TEST_CITIES = ("berkeley", "kitti-test", "kitti-val")


@dataclass(frozen=True, slots=True)
class Frame:
    city: str
    drive: str
    name: str
    paths: dict[str, Path]  # image and depth; perhaps normal and boundary
    camera: Camera
    simulated: bool = False

    @property
    def key(self) -> str:
        return f"{self.city}/{self.name}"


def find_frames(root: Path, kitti_raw: Path | None = None, *, keep_poor: bool = False) -> list[Frame]:
    """Each drive's frames come in time order."""
    if drive_folders(root):
        dataset = Dataset(root, keep_poor=keep_poor)
        if dataset.left_out.total():
            logging.warning("%s: %s", root, quality.describe(dataset.left_out))
        frames = collected(dataset)
    else:
        frames = _kitti(root, kitti_raw)
    if not frames:
        raise DepthrigError(
            f"{root} has no usable pairs, as a dataset (drives/*/drive.json) or in KITTI's layout"
        )
    return frames


def collected(dataset: Dataset) -> list[Frame]:
    firsts = zip(*np.unique(dataset.drives, return_index=True), strict=True)
    drives = {drive: (dataset.camera(index), bool(dataset.simulated[index])) for drive, index in firsts}
    columns = zip(dataset.cities.tolist(), dataset.drives.tolist(), dataset.names.tolist(), strict=True)
    return [
        Frame(city, drive, str(name), dataset.paths(index), *drives[drive])
        for index, (city, drive, name) in enumerate(columns)
    ]


def _kitti(root: Path, given_raw: Path | None) -> list[Frame]:
    """The depth benchmark's `train` and `val` beside the raw days, and its `val_selection_cropped`."""
    raw = given_raw or _inside(root, "raw")

    @cache
    def camera_of(day: str, side: str) -> Camera:
        if not (raw / day).is_dir():
            raise DepthrigError(
                f"KITTI's images are in its raw data, and {raw} has no {day}; give --kitti-raw"
            )
        return load_kitti_camera(raw / day, int(side[-1]))

    frames = []
    for folder in sorted(
        _inside(root, "data_depth_annotated").glob("*/*_sync/proj_depth/groundtruth/image_0[23]")
    ):
        part, drive, side = folder.parts[-5], folder.parts[-4], folder.name
        camera, images = camera_of(drive[:10], side), raw / drive[:10] / drive / side / "data"
        if not images.is_dir():
            raise DepthrigError(f"{folder} has labels, but their images are not in {images}")
        for depth in sorted(folder.glob("[!.]*.png")):
            paths = {"image": images / depth.name, "depth": depth}
            name = f"{drive}_{side}_{depth.stem}"
            frames.append(Frame(city_slug(f"kitti {part}"), f"{drive}/{side}", name, paths, camera))
    size = None
    for depth in sorted(root.glob("groundtruth_depth/[!.]*.png")):
        name = depth.stem.replace("groundtruth_depth", "image", 1)
        paths = {"image": root / "image" / f"{name}.png", "depth": depth}
        size = size or read_image(paths["image"]).shape[1::-1]
        numbers = read_numbers(root / "intrinsics" / f"{name}.txt").ravel()
        if len(numbers) != 9:
            raise DepthrigError(f"{root}/intrinsics/{name}.txt must hold the nine numbers of a camera matrix")
        camera = pinhole(size[0], size[1], *numbers[[0, 4, 2, 5]])
        frames.append(Frame("kitti-selection", name.partition("_image")[0], name, paths, camera))
    return frames


def _inside(root: Path, name: str) -> Path:
    return root / name if (root / name).is_dir() else root


def check_cities(present: set[str], cities: list[str]) -> set[str]:
    """The folder names of cities as typed, all of which must be present."""
    slugs = {city_slug(city) for city in cities}
    if missing := sorted(slugs - present):
        raise DepthrigError(
            f"there are no pairs of {missing[0]}; the cities are {', '.join(sorted(present))}"
        )
    return slugs


def in_cities(frames: list[Frame], cities: list[str]) -> list[Frame]:
    slugs = check_cities({frame.city for frame in frames}, cities)
    return [frame for frame in frames if frame.city in slugs]


def choose_cities(frames: list[Frame], cities: list[str], test_city: str | None) -> tuple[list[str], str]:
    """The training cities, in order, and the test city: by default the report's, or else the smallest."""
    counts = Counter(frame.city for frame in frames)
    chosen = list(dict.fromkeys(city_slug(city) for city in cities))
    if test_city is None:
        free = sorted(counts.keys() - {UNSORTED, *chosen})
        free = [city for city in _USUAL_TEST_CITIES if city in free] + sorted(free, key=counts.__getitem__)
        test_city = free[0] if len(set(free)) > (0 if chosen else 1) else NO_TEST_CITY
    test_city = city_slug(test_city)
    if test_city in chosen:
        raise DepthrigError(f"{test_city} cannot be both a training city and the test city")
    if test_city != NO_TEST_CITY:
        check_cities(set(counts), [test_city])
    # Unsorted frames may have been taken in the test city.
    chosen = chosen or sorted(counts.keys() - ({test_city, UNSORTED} if test_city in counts else set()))
    if not chosen:
        raise DepthrigError(f"with {test_city} held out, no city is left to train on")
    return chosen, test_city


def split_frames(
    frames: list[Frame], cities: list[str], test_city: str, validation: float
) -> dict[str, list[Frame]]:
    """Validation takes the last stretch of each training drive; the test city serves for nothing else."""
    usable = in_cities(frames, cities)
    parts = split(np.array([frame.drive for frame in usable]), val=validation, test=0)
    if not len(parts["train"]):
        raise DepthrigError("validation takes every frame; lower --validation")
    return {
        "train": [usable[index] for index in parts["train"]],
        "val": [usable[index] for index in parts["val"]],
        "test": [frame for frame in frames if frame.city == test_city],
    }


def fit_geometry(frames: list[Frame], width: int, height: int) -> Geometry:
    """The commonest camera's middle, shrunk first if a crop would keep under three quarters of both sides."""
    camera = Counter(frame.camera for frame in frames).most_common(1)[0][0]
    scale = max(width / camera.width, height / camera.height)
    scale = scale if scale < 0.75 else 1.0
    centre = (camera.centre - (np.array(camera.size) - 1) / 2) * scale + (np.array([width, height]) - 1) / 2
    return Geometry(width, height, float(camera.focal.mean() * scale), *centre.tolist())
