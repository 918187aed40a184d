"""Ready-labelled simulated cities, for experiments in training.

Frames are far apart and skip the pipeline: labels are the truth, kept where the Horizon's pattern falls.
"""

import zlib
from pathlib import Path

import numpy as np

from depthrig.core.camera import Camera
from depthrig.core.projection import render_depth
from depthrig.core.scan import SECOND_NS
from depthrig.dataset.drive import CLOSED, Drive
from depthrig.dataset.index import Row
from depthrig.dataset.writer import DriveWriter
from depthrig.formats.png import encode_png
from depthrig.formats.surfaces import encode_boundaries, encode_normals
from depthrig.sim.horizon_pattern import directions
from depthrig.sim.rig import default_rig
from depthrig.sim.street import SCAN_POINTS, Scenario, Street

_SPACING_S, _REACH_M, _FIRST_STAMP_S = 1.0, 200.0, 1_700_000_000


def write_drive(
    root: Path, city: str, seed: int, frames: int, *, scans: int = 9, scale: float | None = None
) -> None:
    """Add a drive labelled as by `scans` scans, at paper geometry or at the sensor's size times `scale`."""
    rig, geometry = default_rig(scale or 1.0), "full" if scale else "paper"
    scenario = Scenario(seed, frames * _SPACING_S, 8 + seed * 7 % 10, turns=seed % 2 == 1, city=city)
    street, rng = Street(scenario), np.random.default_rng([seed, zlib.crc32(city.encode())])
    drive = Drive.create(
        root, f"{city}-{seed}", city=city, geometry=geometry, simulated=True, source="simulator"
    )
    with DriveWriter(drive) as writer:
        view = drive.set_rig(rig, geometry)
        patterns = [_pattern(view, rig.camera_from_lidar, int(rng.integers(10**7)), scans) for _ in range(3)]
        for frame in range(frames):
            t = frame * _SPACING_S
            truth = street.truth(view, rig.camera_from_lidar, t)
            struck = patterns[frame % len(patterns)]
            echo = struck & (truth.depth_m > 0) & (truth.depth_m < _REACH_M)
            files = {
                "image": encode_png(street.image(view, rig.camera_from_lidar, t)),
                "depth": encode_png(truth.depth() * echo, sparse=True),
                "normal": encode_png(encode_normals(truth.normals * echo[..., None]), sparse=True),
                "boundary": encode_png(encode_boundaries(truth.boundaries()) * struck, sparse=True),
            }
            stamp_ns = round((_FIRST_STAMP_S + seed * 3600 + t) * SECOND_NS)
            writer.add(Row(frame + 1, stamp_ns, city, labels=int(echo.sum())), files)
        drive.info["state"] = CLOSED


def _pattern(view: Camera, camera_from_lidar: np.ndarray, first: int, scans: int) -> np.ndarray:
    return render_depth(view, camera_from_lidar, 20 * directions(first, scans * SCAN_POINTS)) > 0
