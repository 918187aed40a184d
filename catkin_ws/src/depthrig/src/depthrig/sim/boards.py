"""Seeded calibration captures of a 7x5 board with 8 cm squares, in ACSC's layout, with their truth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from depthrig.calibrate.folder import save_capture
from depthrig.core.camera import Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.transforms import rigid
from depthrig.formats.rig import save_rig
from depthrig.formats.rig_exchange import save_acsc_camera
from depthrig.sim import horizon_pattern
from depthrig.sim.board_scene import BoardScene
from depthrig.sim.rig import default_rig

GATHER_POINTS = 2 * horizon_pattern.POINTS_PER_SECOND

JITTER_DEG = 0.04
SWAY_M = 0.001
FAULTS = (
    "moved",
    "cut off in the image",
    "cut off in the scan",
    "absent from the image",
    "absent from the scan",
)
_FACING = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]], float)


def place(
    azimuth_deg: float, elevation_deg: float, range_m: float, tilt_deg: object = (0, 0, 0)
) -> np.ndarray:
    """lidar_from_board for a board that faces the rig, then is tilted about its own x, y and z."""
    bearing = Rotation.from_euler("ZY", [azimuth_deg, -elevation_deg], degrees=True).as_matrix()
    tilt = Rotation.from_euler("XYZ", tilt_deg, degrees=True).as_matrix()
    return rigid(bearing @ _FACING @ tilt, bearing[:, 0] * range_m)


def far_poses(rng: np.random.Generator, count: int, held: bool) -> list[np.ndarray]:
    """Boards at 4 to 8 m across the LiDAR's view: level on a pole, or tilted in someone's hands."""
    azimuths, ranges = (rng.permutation(np.linspace(*ends, count)) for ends in ((-32, 32), (4, 8)))
    tilt = np.array([20, 25, 30] if held else [0, 15, 0])
    return [
        place(azimuth, rng.uniform(-4, 4), range_m, rng.uniform(-tilt, tilt))
        for azimuth, range_m in zip(azimuths, ranges, strict=True)
    ]


def near_poses(rng: np.random.Generator, count: int) -> list[np.ndarray]:
    """Boards at about 1.2 m in each ninth of the image, tilted this way and that."""
    poses = []
    for index in range(count):
        row, column = divmod(index % 9, 3)
        lean = np.radians(index * 137.5)
        tilt = 25 * np.cos(lean), 25 * np.sin(lean), rng.uniform(-8, 8)
        azimuth, elevation = np.array([29 * (1 - column), 20 * (1 - row) - 2]) + rng.uniform(-2, 2, 2)
        poses.append(place(azimuth, elevation, 1.25 + 0.25 * (index // 9), tilt))
    return poses


def captures(
    rig: Rig,
    seed: int,
    views: int = 18,
    held: bool = False,
    faults: tuple[str, ...] = (),
    shaky: bool = False,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (image, cloud): `views` good ones, then one for each of `faults`, which are among FAULTS.

    `shaky` adds JITTER_DEG to each beam and, if the board is held, SWAY_M between scan and photograph.
    """
    rng = np.random.default_rng(seed)
    poses = far_poses(rng, views, held) + far_poses(rng, len(faults), held)
    pattern = horizon_pattern.directions(int(rng.integers(10**8)), GATHER_POINTS)
    for pose, fault in zip(poses, ("",) * views + faults, strict=True):
        in_scan, in_image = _spoil(pose, fault, rng)
        in_image = _shifted(in_image, rng.normal(0, SWAY_M * shaky * held, 3))
        yield (
            BoardScene(in_image, held).image(rig, rng),
            BoardScene(in_scan, held).cloud(pattern, rng, JITTER_DEG * shaky),
        )


def _shifted(pose: np.ndarray, offset_m: np.ndarray) -> np.ndarray:
    return rigid(np.eye(3), offset_m) @ pose


def _spoil(pose: np.ndarray, fault: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The board's pose during the scan, and in the photograph."""
    away, side = place(180, 0, 30), rng.choice([-1, 1])
    past_image, past_scan = place(47 * side, 0, 4), place(40.5 * side, 0, 4)
    return {
        "": (pose, pose),
        "moved": (pose, _shifted(pose, np.array([0, 0.02 * side, 0.01]))),
        "cut off in the image": (past_image, past_image),
        "cut off in the scan": (past_scan, past_scan),
        "absent from the image": (pose, away),
        "absent from the scan": (away, pose),
    }[fault]


def write_captures(
    out: Path, seed: int = 0, views: int = 18, held: bool = False, faults: tuple[str, ...] = ()
) -> Rig:
    """Write images/, pcds/ and the true lens for the extrinsic, lens/ for the lens, and truth.yaml."""
    if out.exists() and any(out.iterdir()):
        raise DepthrigError(f"{out} is not empty; simulated captures need a folder of their own")
    rig = default_rig()
    for index, (image, cloud) in enumerate(captures(rig, seed, views, held, faults)):
        save_capture(out, f"{index:06}", image, cloud)
    rng = np.random.default_rng([seed, 1])
    for index, pose in enumerate(near_poses(rng, views)):
        save_capture(out, f"{index:06}", BoardScene(pose, True).image(rig, rng), None)
    save_acsc_camera(out, rig.camera)
    save_rig(out / "truth.yaml", rig, simulated=True)
    return rig


def projection_error_px(found: Rig, truth: Rig) -> float:
    """The mean distance between the two rigs' pixels, for points all over the Horizon's view at 5 to 50 m."""
    rng = np.random.default_rng(0)
    xyz = horizon_pattern.directions(0, 24_000) * rng.uniform(5, 50, (24_000, 1))
    first, second = (
        rig.camera.project(xyz @ rig.camera_from_lidar[:3, :3].T + rig.camera_from_lidar[:3, 3])
        for rig in (found, truth)
    )
    return float(np.linalg.norm(first - second, axis=1).mean())
