"""A dataset as a sequence of NumPy samples. PyTorch's DataLoader takes it as it is."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError
from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.dataset import quality, splits
from depthrig.dataset.frames import Frames, pair_view
from depthrig.formats.png import read_depth, read_image
from depthrig.formats.surfaces import read_boundaries, read_normals


class Dataset:
    """The good pairs of a dataset, drive by drive in time order. Opening reads only the indexes.

    `split` is "train", "val" or "test". `keep_poor` keeps poor and repeated frames, but never withdrawn ones.
    `surfaces` keeps only the pairs with normals and boundaries, and adds those to each sample.
    `left_out` counts the other pairs by reason. `names`, `cities`, `drives` and `simulated` are arrays with
    one entry for each sample.
    """

    def __init__(
        self,
        root: str | PathLike[str],
        cities: str | Sequence[str] | None = None,
        *,
        split: str | None = None,
        keep_poor: bool = False,
        surfaces: bool = False,
    ) -> None:
        self.root, self.surfaces = Path(root).expanduser().absolute(), surfaces
        cities = [cities] if isinstance(cities, str) else cities
        everything = Frames.open(self.root)
        frames, self.left_out = quality.choose(everything, cities, keep_poor=keep_poor)
        if split is not None:
            parts = splits.split_pairs(everything, frames)
            if split not in parts:
                raise DepthrigError(f"split {split!r} is not one of {', '.join(parts)}")
            frames = frames.take(parts[split])
        if surfaces:
            present = np.isfinite(frames.column("normal_crc32") + frames.column("boundary_crc32"))
            self.left_out.update(["no surfaces"] * int((~present).sum()))
            frames = frames.take(present)
        self.frames = frames
        self.names, self.cities = frames.names, frames.cities
        self.drives = frames.by_drive([drive.id for drive in frames.drives])
        self.simulated = frames.by_drive([drive.simulated for drive in frames.drives])

    def __len__(self) -> int:
        return len(self.frames)

    def __repr__(self) -> str:
        return f"<Dataset {self.root}: {len(self):,} pairs, {quality.describe(self.left_out)}>"

    def camera(self, index: int) -> Camera:
        """The pinhole view of a sample."""
        return pair_view(self.frames[index][0])

    def paths(self, index: int) -> dict[str, Path]:
        """A sample's files: "image", "depth", and "normal" and "boundary" if it has them."""
        drive, row = self.frames[index]
        return {kind: drive.path(row, kind) for kind in row.checksums()}

    def __getitem__(self, index: int) -> dict[str, Any]:
        """`image` is (H, W, 3) uint8 RGB; `depth` is (H, W) float32 metres along z, 0 for no label."""
        paths = self.paths(index)
        sample = {
            "image": cv2.cvtColor(read_image(paths["image"]), cv2.COLOR_BGR2RGB),
            "depth": read_depth(paths["depth"]) / np.float32(DEPTH_UNITS_PER_M),
            "camera_matrix": self.camera(index).matrix,
            "name": int(self.names[index]),
            "city": str(self.cities[index]),
            "drive": str(self.drives[index]),
        }
        if self.surfaces:
            known, edge, angle = read_boundaries(paths["boundary"])
            sample["normal"] = read_normals(paths["normal"]).astype(np.float32)
            sample |= {"boundary": edge, "boundary_known": known, "boundary_angle": angle}
        return sample
