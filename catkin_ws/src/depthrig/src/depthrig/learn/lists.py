"""The frames that split lists name, in a dataset, in KITTI's layout or in any folder."""

import logging
from functools import cache, cached_property
from pathlib import Path

from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError
from depthrig.dataset.export.kitti import is_simulated
from depthrig.formats.kitti import load_kitti_camera
from depthrig.formats.layout import drive_folders
from depthrig.formats.png import HEADER_BYTES, png_header
from depthrig.formats.split_list import Line, read_split_list
from depthrig.learn.frames import (
    Frame,
    Split,
    centred_pinhole,
    find_frames,
    hold_back,
    kitti_folders,
    kitti_labels,
)
from depthrig.learn.recipe import Recipe

CITY, KITTI_CITY = "listed", "kitti-listed"


class Lists:
    """Finds what lists name under `root`. A dataset's withdrawn and poor frames stay out even if listed."""

    def __init__(self, root: Path, kitti_raw: Path | None = None, *, keep_poor: bool = False) -> None:
        self._root, self._keep_poor = root, keep_poor
        self.is_dataset = bool(drive_folders(root))
        self._simulated = is_simulated(root)
        raw, labels = kitti_folders(root, kitti_raw)
        self._image_folders = [raw, root]
        # The Eigen lists leave out whether a drive is in KITTI's train or val.
        self._depth_folders = [labels, labels / "train", labels / "val", root]
        self._kitti_camera, self._pinhole = cache(load_kitti_camera), cache(centred_pinhole)

    def split(self, recipe: Recipe) -> Split:
        lists = {"train": recipe.train_list, "val": recipe.val_list, "test": recipe.test_list}
        parts = {part: self.frames(Path(path)) if path else [] for part, path in lists.items()}
        taught = {frame.key for frame in parts["train"]}
        for part in "val", "test":
            if both := [frame.paths["image"] for frame in parts[part] if frame.key in taught]:
                raise DepthrigError(
                    f"{lists[part]} shares {len(both):,} frames with {lists['train']}, such as {both[0]}"
                )
        if parts["val"]:
            return parts
        in_order = sorted(parts["train"], key=lambda frame: frame.paths["image"])
        return parts | hold_back(in_order, recipe.validation)

    def frames(self, path: Path) -> list[Frame]:
        lines = read_split_list(path)
        found = map(self._collected if self.is_dataset else self._loose, lines)
        frames = [frame for frame in found if frame]
        reason = "withdrawn or poor" if self.is_dataset else "listed with no depth"
        if not frames:
            raise DepthrigError(f"every frame of {path} is {reason}")
        if len(frames) < len(lines):
            logging.warning("%s: %d of %d frames are %s", path, len(lines) - len(frames), len(lines), reason)
        return frames

    def labels(self, line: Line) -> dict[str, Path] | None:
        """A line's label files, by kind, outside a dataset."""
        if line.depth is None:
            return None
        if line.depth.name.startswith("sync_depth_"):
            raise DepthrigError(f"{line.where}: NYU's depth is in millimetres; convert it to metres x 256")
        return kitti_labels(_locate(line.depth, self._depth_folders, line.where))

    @cached_property
    def _pairs(self) -> dict[str, Frame]:
        return {frame.key: frame for frame in find_frames(self._root, keep_poor=self._keep_poor)}

    def _collected(self, line: Line) -> Frame | None:
        key = f"{line.image.parent.name}/{line.image.stem}"
        if line.depth and line.depth.name != f"{line.image.stem}_depth.png":
            raise DepthrigError(f"{line.where}: {line.depth} is not the dataset's depth for {line.image}")
        if key not in self._pairs:
            _locate(Path(*line.image.parts[-2:]), [self._root], line.where)
        return self._pairs.get(key) if line.depth else None

    def _loose(self, line: Line) -> Frame | None:
        if not (labels := self.labels(line)):
            return None
        image = _locate(line.image, self._image_folders, line.where)
        side, day = image.parent.parent.name, image.parent.parent.parent.parent
        kitti = side in ("image_02", "image_03")
        if kitti and (day / "calib_cam_to_cam.txt").exists():
            camera = self._kitti_camera(day, int(side[-1]))
        else:
            camera = self._camera(line, labels["depth"])
        name = str(line.image.with_suffix("")).lstrip("/")
        city, paths = KITTI_CITY if kitti else CITY, {"image": image} | labels
        return Frame(city, str(image.parent), name, paths, camera, self._simulated)

    def _camera(self, line: Line, depth: Path) -> Camera:
        if line.focal_px is None:
            raise DepthrigError(f"{line.where}: metres depend on the focal length; add it, in pixels")
        with depth.open("rb") as file:
            header = png_header(file.read(HEADER_BYTES))
        if header is None:
            raise DepthrigError(f"{line.where}: {depth} is not a PNG")
        return self._pinhole(header[0], header[1], line.focal_px)


def _locate(path: Path, folders: list[Path], where: str) -> Path:
    """Published lists start their relative paths with a slash too."""
    places = [folder / path.relative_to(path.anchor) for folder in folders] + [path] * path.is_absolute()
    for place in places:
        if place.is_file():
            return place
    raise DepthrigError(f"{where}: {path} is not under {' or '.join(map(str, dict.fromkeys(folders)))}")
