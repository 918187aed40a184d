"""WebDataset shards: plain tars in which the files of a sample lie together and share a key."""

import json
import tarfile
from pathlib import Path

import numpy as np

from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.dataset.each import each_pair
from depthrig.dataset.export.licences import copy_licences
from depthrig.dataset.frames import Frames, pair_view, read_files
from depthrig.formats.output import add_member, new_output

SHARD_PAIRS = 1000


def export_shards(frames: Frames, parts: dict[str, np.ndarray], out: Path) -> None:
    """Training pairs are shuffled across shards, since a streaming reader can shuffle only locally."""
    with new_output(out) as root:
        root.mkdir()
        copy_licences(frames, root)
        for part, positions in parts.items():
            if part == "train":
                positions = np.random.default_rng(0).permutation(positions)
            for number, start in enumerate(range(0, len(positions), SHARD_PAIRS)):
                _write_shard(
                    frames.take(positions[start : start + SHARD_PAIRS]), root / f"{part}-{number:06}.tar"
                )


def _write_shard(frames: Frames, path: Path) -> None:
    with tarfile.open(path, "w") as tar:
        for drive, row, files in each_pair(frames, read_files):
            about = {"name": row.name, "city": row.city, "drive": drive.id, "simulated": drive.simulated}
            about |= {
                "camera_matrix": pair_view(drive).matrix.tolist(),
                "depth_units_per_m": DEPTH_UNITS_PER_M,
            }
            for kind, content in files.items():
                add_member(tar, f"{row.city}/{row.name}.{kind}.png", content)
            add_member(tar, f"{row.city}/{row.name}.json", json.dumps(about).encode())
