"""Two seconds of a street that repeats, rendered once and played by both simulated devices.

The street's time is the monotonic clock's, so devices in separate processes show the same instant.
"""

import fcntl
import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from depthrig.core.scan import MILLISECOND_NS, SECOND_NS
from depthrig.formats.files import write_atomic
from depthrig.sim.bayer import mosaic

if TYPE_CHECKING:
    from depthrig.sim.street import Street

PERIOD_NS = 2 * SECOND_NS
FRAME_NS = 100 * MILLISECOND_NS
FRAME_PHASE_NS = 37 * MILLISECOND_NS
GAMMA = 2.2
SENSITIVITY = (0.62, 1.0, 0.55)  # red, green, blue: raw pictures are green
_NOISE_LEVELS = 1.5


@dataclass(frozen=True, eq=False)
class Loop:
    mosaics: np.ndarray  # (frames, 960, 1280) uint8 GRBG: the light at the sensor, to the power 1 / GAMMA
    xyz_mm: np.ndarray  # (points, 3) int32, at 240,000 a second
    reflectivity: np.ndarray
    tag: np.ndarray
    imu: np.ndarray  # (samples, 6) at 200 a second: rad/s, then g

    def mosaic_at(self, monotonic_ns: int) -> np.ndarray:
        return self.mosaics[round((monotonic_ns - FRAME_PHASE_NS) / FRAME_NS) % len(self.mosaics)]


def street() -> "Street":
    """The scene and its truth. Imported late: a restarted driver needs only the cache."""
    from depthrig.sim.street import Scenario, Street

    return Street(Scenario(seed=1, period_s=PERIOD_NS / SECOND_NS))


def load_loop(cache_folder: Path) -> Loop:
    """Render the loop, unless this version of the simulator has already left it in the folder."""
    sources = [Path(__file__), *sorted(Path(__file__).parents[1].glob("*.py"))]
    version = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]
    path = cache_folder / f"street-{version}.npz"
    cache_folder.mkdir(parents=True, exist_ok=True)
    with (cache_folder / "street.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            for stale in cache_folder.glob("street-*.npz"):
                stale.unlink()
            np.savez(file := io.BytesIO(), **vars(_render()))
            write_atomic(path, file.getvalue())
        with np.load(path) as arrays:
            return Loop(**arrays)


def mosaic_of(bgr: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    light = mosaic(bgr * np.array(SENSITIVITY[::-1]) ** (1 / GAMMA)).astype(np.float32)
    return cv2.convertScaleAbs(light + _NOISE_LEVELS * rng.standard_normal(light.shape, np.float32))


def _render() -> Loop:
    from depthrig.sim.rig import default_rig

    scene, rig, rng = street(), default_rig(), np.random.default_rng(0)
    starts = np.arange(0, PERIOD_NS, FRAME_NS) / SECOND_NS
    images = (scene.image(rig.camera, rig.camera_from_lidar, t + FRAME_PHASE_NS / SECOND_NS) for t in starts)
    scans = [scene.scan(t) for t in starts]
    return Loop(
        np.stack([mosaic_of(image, rng) for image in images]),
        np.rint(np.concatenate([scan.xyz for scan in scans]) * 1000).astype(np.int32),
        np.concatenate([scan.reflectivity for scan in scans]),
        np.concatenate([scan.tag for scan in scans]),
        np.array([sample.gyro + sample.accel for t in starts for sample in scene.imu(t)]),
    )
