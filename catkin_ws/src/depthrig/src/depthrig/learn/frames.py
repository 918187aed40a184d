"""The labelled frames under a folder, whether collected or KITTI's, and their split by city."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from depthrig.core.camera import Camera, pinhole
from depthrig.core.errors import DepthrigError
from depthrig.dataset import quality
from depthrig.dataset.export.kitti import LABEL_FOLDERS, is_simulated
from depthrig.dataset.reader import Dataset
from depthrig.dataset.splits import split
from depthrig.formats.files import list_files
from depthrig.formats.kitti import load_kitti_camera
from depthrig.formats.layout import UNSORTED, city_slug, drive_folders
from depthrig.formats.png import IMAGE_SUFFIXES, read_image
from depthrig.formats.rig import read_numbers
from depthrig.learn.spec import Geometry

NO_TEST_CITY = "none"
_USUAL_TEST_CITIES = ("berkeley", "kitti-test", "kitti-val")


@dataclass(frozen=True, slots=True)
class Frame:
    city: str
    drive: str
    name: str
    paths: Mapping[str, Path]  # image and depth; perhaps normal and boundary
    camera: Camera
    simulated: bool = False

    @property
    def key(self) -> str:
        return f"{self.city}/{self.name}"


@dataclass(slots=True, eq=False)
class _PairPaths(Mapping[str, Path]):
    """Made only when asked for: a large dataset's paths would take most of the time that opening it takes."""

    dataset: Dataset
    index: int

    def __getitem__(self, kind: str) -> Path:
        return self.dataset.paths(self.index)[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self.dataset.frames[self.index][1].checksums())

    def __len__(self) -> int:
        return len(self.dataset.paths(self.index))


class _HasCity(Protocol):
    @property
    def city(self) -> str: ...


Placed = TypeVar("Placed", bound=_HasCity)
Split = dict[str, list[Frame]]  # train, val and test


def find_frames(root: Path, kitti_raw: Path | None = None, *, keep_poor: bool = False) -> list[Frame]:
    """Each drive's frames come in time order."""
    if drive_folders(root):
        dataset = Dataset(root, keep_poor=keep_poor)
        if dataset.left_out.total():
            logging.warning("%s: %s", root, quality.describe(dataset.left_out))
        frames = _collected(dataset)
    else:
        frames = _kitti(root, kitti_raw)
    if not frames:
        raise DepthrigError(
            f"{root} has no usable pairs, as a dataset (drives/*/drive.json) or in KITTI's layout"
        )
    return frames


def _collected(dataset: Dataset) -> list[Frame]:
    firsts = zip(*np.unique(dataset.drives, return_index=True), strict=True)
    drives = {drive: (dataset.camera(index), bool(dataset.simulated[index])) for drive, index in firsts}
    columns = zip(dataset.cities.tolist(), dataset.drives.tolist(), dataset.names.tolist(), strict=True)
    return [
        Frame(city, drive, str(name), _PairPaths(dataset, index), *drives[drive])
        for index, (city, drive, name) in enumerate(columns)
    ]


def _kitti(root: Path, given_raw: Path | None) -> list[Frame]:
    """The depth benchmark's `train` and `val` beside the raw days, and its `val_selection_cropped`."""
    raw, labels = kitti_folders(root, given_raw)

    @cache
    def camera_of(day: str, side: str) -> Camera:
        if not (raw / day).is_dir():
            raise DepthrigError(
                f"KITTI's images are in its raw data, and {raw} has no {day}; give --kitti-raw"
            )
        return load_kitti_camera(raw / day, int(side[-1]))

    frames, simulated = [], is_simulated(root)
    for folder in sorted(labels.glob("*/*_sync/proj_depth/groundtruth/image_0[23]")):
        part, drive, side = folder.parts[-5], folder.parts[-4], folder.name
        camera, images = camera_of(drive[:10], side), raw / drive[:10] / drive / side / "data"
        if not images.is_dir():
            raise DepthrigError(f"{folder} has labels, but their images are not in {images}")
        saved = {path.stem: path for path in list_files(images, IMAGE_SUFFIXES)}
        for depth in list_files(folder, [".png"]):
            paths = {"image": saved.get(depth.stem, images / depth.name)} | kitti_labels(depth)
            name = f"{drive}_{side}_{depth.stem}"
            frames.append(
                Frame(city_slug(f"kitti {part}"), f"{drive}/{side}", name, paths, camera, simulated)
            )
    size = None
    for depth in list_files(root / "groundtruth_depth", [".png"]):
        name = depth.stem.replace("groundtruth_depth", "image", 1)
        paths = {"image": root / "image" / f"{name}.png", "depth": depth}
        size = size or read_image(paths["image"]).shape[1::-1]
        numbers = read_numbers(root / "intrinsics" / f"{name}.txt")
        if len(numbers) != 9:
            raise DepthrigError(f"{root}/intrinsics/{name}.txt must hold the nine numbers of a camera matrix")
        camera = pinhole(size[0], size[1], *numbers[[0, 4, 2, 5]])
        frames.append(Frame("kitti-selection", name.partition("_image")[0], name, paths, camera))
    return frames


def kitti_folders(root: Path, given_raw: Path | None) -> tuple[Path, Path]:
    """Where the raw days are, and where `train` and `val` are."""
    raw, labels = (
        root / name if (root / name).is_dir() else root for name in ("raw", "data_depth_annotated")
    )
    return given_raw or raw, labels


def kitti_labels(depth: Path) -> dict[str, Path]:
    """A depth file, with the normals and boundaries that `export` puts beside KITTI's `groundtruth`."""
    above, side = depth.parent.parent.parent, depth.parent.name
    paths = {kind: above / folder / side / depth.name for kind, folder in LABEL_FOLDERS.items()}
    if paths.pop("depth") != depth:
        return {"depth": depth}
    return {"depth": depth} | {kind: path for kind, path in paths.items() if path.exists()}


def centred_pinhole(width: int, height: int, focal_px: float) -> Camera:
    return pinhole(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)


def in_cities(items: Sequence[Placed], cities: list[str]) -> list[Placed]:
    """Those in the cities as typed, all of which must be present."""
    present = {city: city_slug(city) for city in {item.city for item in items} if city}
    slugs = {city_slug(city) for city in cities}
    if missing := sorted(slugs - set(present.values())):
        raise DepthrigError(
            f"there are no pairs of {missing[0]}; the cities are {', '.join(sorted(present))}"
        )
    return [item for item in items if present.get(item.city) in slugs]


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
        in_cities(frames, [test_city])
    # Unsorted frames may have been taken in the test city.
    chosen = chosen or sorted(counts.keys() - ({test_city, UNSORTED} if test_city in counts else set()))
    if not chosen:
        raise DepthrigError(f"with {test_city} held out, no city is left to train on")
    return chosen, test_city


def split_frames(frames: list[Frame], cities: list[str], test_city: str, validation: float) -> Split:
    """The test city serves for nothing else."""
    test = [frame for frame in frames if frame.city == test_city]
    return hold_back(in_cities(frames, cities), validation) | {"test": test}


def hold_back(frames: list[Frame], validation: float) -> Split:
    """Validation takes the last stretch of each drive, and training what comes before."""
    parts = split(np.array([frame.drive for frame in frames]), val=validation, test=0)
    if not len(parts["train"]):
        raise DepthrigError("validation takes every frame; lower --validation")
    return {part: [frames[index] for index in parts[part]] for part in ("train", "val")}


def by_rig(frames: Iterable[Frame]) -> list[list[Frame]]:
    """Drives with the same view come from the same rig."""
    rigs = defaultdict(list)
    for frame in frames:
        rigs[frame.camera.size, frame.camera.matrix.tobytes()].append(frame)
    return list(rigs.values())


def fit_geometry(frames: list[Frame], width: int, height: int) -> Geometry:
    """The commonest camera's middle, shrunk first if a crop would keep under three quarters of both sides."""
    camera = max(by_rig(frames), key=len)[0].camera
    scale = max(width / camera.width, height / camera.height)
    scale = scale if scale < 0.75 else 1.0
    centre = (camera.centre - (np.array(camera.size) - 1) / 2) * scale + (np.array([width, height]) - 1) / 2
    return Geometry(width, height, float(camera.focal.mean() * scale), *centre.tolist())
