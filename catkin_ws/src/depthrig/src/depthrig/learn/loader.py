"""Batches for training. A step's batch depends only on the seed and the step, so resuming is exact."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import cv2
import numpy as np

from depthrig.core.camera import Camera
from depthrig.core.errors import DepthrigError
from depthrig.core.parallel import in_parallel
from depthrig.formats import surfaces
from depthrig.formats.files import read_bytes
from depthrig.formats.png import IMAGE_LIMIT_BYTES, decode_image, read_depth, read_image
from depthrig.learn import sky
from depthrig.learn.frames import Frame, by_rig
from depthrig.learn.runtime import rescale
from depthrig.learn.spec import Geometry

Batch = dict[str, np.ndarray]
_LAYOUTS = {
    "image": ((3,), np.uint8),
    "depth": ((), np.uint16),
    "normal": ((3,), np.uint8),
    "boundary": ((), np.uint8),
    "far": ((), np.uint8),
}
_FIELD_FRAMES, _BANDS = 100, 32
_CODES = np.arange(256, dtype=np.uint8)[None]
_UNFLIPPED = surfaces.decode_boundaries(_CODES)
_MIRRORED_BOUNDARY = surfaces.encode_boundaries(_UNFLIPPED._replace(angle=np.pi - _UNFLIPPED.angle))


class Loader:
    """Makes `image` (RGB) and the labels named by `kinds`, as they are stored but in the model's geometry.

    With normals comes `far`, from `sky.far_labels`.
    """

    def __init__(
        self, frames: Sequence[Frame], geometry: Geometry, kinds: Sequence[str], batch: int, seed: int
    ) -> None:
        self.frames, self.geometry, self.kinds, self.size, self.seed = frames, geometry, kinds, batch, seed
        self.steps_per_epoch = max(1, len(frames) // batch)
        self._unreadable: set[str] = set()
        self._fields = _lidar_fields(frames, geometry) if "normal" in kinds else {}
        for camera in {frame.camera for frame in frames}:
            geometry.scale_from(camera)

    def batches(self, steps: range, rank: int = 0, world: int = 1, workers: int = 0) -> Iterator[Batch]:
        return in_parallel(lambda step: self.batch(step, rank, world), steps, workers)

    def batch(self, step: int, rank: int = 0, world: int = 1) -> Batch:
        """One process's share of a step's batch."""
        epoch, index = divmod(step, self.steps_per_epoch)
        positions = np.arange(index * self.size, (index + 1) * self.size) % len(self.frames)
        chosen = _shuffled(len(self.frames), self.seed, epoch)[positions][rank::world]
        luck = np.random.default_rng([self.seed, 1, step]).random((self.size, 3))[rank::world]
        shape = len(chosen), self.geometry.height, self.geometry.width
        batch = {
            kind: np.zeros(shape + _LAYOUTS[kind][0], _LAYOUTS[kind][1])
            for kind in ["image", *self.kinds] + ["far"] * bool(self._fields)
        }
        for slot, (position, (x, y, flip)) in enumerate(zip(chosen, luck, strict=True)):
            frame = self.frames[position]
            try:
                sample = load_sample(frame, self.geometry, self.kinds)
            except (DepthrigError, OSError) as error:
                if frame.key not in self._unreadable:
                    self._unreadable.add(frame.key)
                    logging.warning("training goes on without %s: %s", frame.key, error)
                continue
            if (field := self._fields.get(frame.camera)) is not None:
                sample["far"] = sky.far_labels(sample["depth"], field)
            for kind, pixels in (mirrored(sample) if flip < 0.5 else sample).items():
                (rows, to_rows), (columns, to_columns) = map(_window, pixels.shape, shape[1:], (y, x))
                batch[kind][slot, to_rows, to_columns] = pixels[rows, columns]
        return batch


def taught_rows(frames: Sequence[Frame], geometry: Geometry) -> list[tuple[int, int]]:
    """`Spec.taught_rows`, from a sample of the frames as training crops and flips them."""
    batches = Loader(frames, geometry, ["depth"], 10, seed=0).batches(range(_FIELD_FRAMES // 10))
    labelled = np.any([batch["depth"].any(axis=0) for batch in batches], axis=0)
    bands = (np.flatnonzero(band.any(axis=1)) for band in np.array_split(labelled, _BANDS, axis=1))
    return [(int(rows[0]), int(rows[-1])) if len(rows) else (geometry.height, 0) for rows in bands]


def _lidar_fields(frames: Sequence[Frame], geometry: Geometry) -> dict[Camera, np.ndarray | None]:
    fields: dict[Camera, np.ndarray | None] = {}
    for members in by_rig(frames):
        depths = []
        for frame in members[:: 1 + len(members) // _FIELD_FRAMES]:
            with suppress(DepthrigError, OSError):
                depths.append(load_sample(frame, geometry, ())["depth"])
        fields |= dict.fromkeys(
            (frame.camera for frame in members), sky.lidar_field(depths) if depths else None
        )
    return fields


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def _window(have: int, want: int, where: float) -> tuple[slice, slice]:
    """Source and target of a crop at a fraction `where` along, or of a centred paste."""
    if have >= want:
        start = int(where * (have - want + 1))
        return slice(start, start + want), slice(None)
    return slice(None), slice((want - have) // 2, (want - have) // 2 + have)


def load_sample(frame: Frame, geometry: Geometry, kinds: Sequence[str]) -> Batch:
    """A frame at the model's focal length. Labels are moved, the nearest winning a pixel, never blended."""
    image = read_image(frame.paths["image"])
    labels = {"depth": read_depth(frame.paths["depth"])}
    for kind in frame.paths.keys() & set(kinds) - {"depth"}:
        path = frame.paths[kind]
        flags = cv2.IMREAD_COLOR if kind == "normal" else cv2.IMREAD_GRAYSCALE
        labels[kind] = decode_image(read_bytes(path, IMAGE_LIMIT_BYTES), flags, path)
    if any(pixels.shape[1::-1] != frame.camera.size for pixels in (image, *labels.values())):
        raise DepthrigError("its image or its labels are not of its camera's size")
    scaled = rescale(image, geometry.scale_from(frame.camera))
    if scaled.shape != image.shape:
        depth = labels["depth"]
        priorities = {"depth": ~depth, "normal": ~depth, "boundary": labels.get("boundary", depth)}
        labels = {kind: _moved(pixels, priorities[kind], scaled.shape) for kind, pixels in labels.items()}
    return {"image": cv2.cvtColor(scaled, cv2.COLOR_BGR2RGB), **labels}


def _moved(pixels: np.ndarray, priority: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    rows, columns = np.nonzero(pixels if pixels.ndim == 2 else pixels.any(axis=2))
    order = np.argsort(priority[rows, columns], kind="stable")
    rows, columns = rows[order], columns[order]
    moved = np.zeros((shape[0], shape[1], *pixels.shape[2:]), pixels.dtype)
    to_rows = ((rows + 0.5) * (shape[0] / pixels.shape[0])).astype(int)
    to_columns = ((columns + 0.5) * (shape[1] / pixels.shape[1])).astype(int)
    moved[to_rows, to_columns] = pixels[rows, columns]
    return moved


def mirrored(sample: Batch) -> Batch:
    """Left for right: a normal's x and a boundary's direction turn with the picture."""
    sample = {kind: cv2.flip(pixels, 1) for kind, pixels in sample.items()}
    if "normal" in sample:
        z, y, x = cv2.split(sample["normal"])
        sample["normal"] = cv2.merge([z, y, cv2.bitwise_not(x, x, mask=cv2.max(x, cv2.max(y, z)))])
    if "boundary" in sample:
        sample["boundary"] = cv2.LUT(sample["boundary"], _MIRRORED_BOUNDARY)
    return sample
