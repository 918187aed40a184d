"""A drive of any length in little room: as many messages as a real one, with small images and scans."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from depthrig.core.scan import SECOND_NS, Imu, Scan
from depthrig.formats import clouds, messages
from depthrig.formats.images import image_bytes
from depthrig.formats.messages import Message
from depthrig.sim.rig import default_rig
from depthrig.sim.street import Scenario, Street

RIG = default_rig(0.05)  # 64 x 48
START_NS, FRAME_NS = 1_700_000_000 * SECOND_NS, SECOND_NS // 10
_POINTS, _DIFFERENT = 240, 22


@cache
def moments(seed: int) -> list[tuple[np.ndarray, Scan, list[Imu]]]:
    """Images, scans and IMU samples of a parked car, so that they can be repeated with no seam."""
    street = Street(Scenario(seed, duration_s=3, speed_mps=0, traffic=False))
    rng, made = np.random.default_rng(seed), []
    for t in np.arange(_DIFFERENT) / 10:
        scan = street.scan(t)
        samples = [replace(imu, stamp_ns=imu.stamp_ns - scan.stamp_ns) for imu in street.imu(t)]
        kept = np.isin(np.arange(len(scan)), rng.choice(len(scan), _POINTS, replace=False))
        made.append((street.image(RIG.camera, RIG.camera_from_lidar, t), scan.select(kept), samples))
    return made


def drive(seed: int, frames: int) -> Iterator[Message]:
    parts = [(image, clouds.points_of(scan), samples) for image, scan, samples in moments(seed)]
    for frame in range(frames):
        (image, points, samples), start_ns = parts[frame % len(parts)], START_NS + frame * FRAME_NS
        exposure_ns, end_ns = start_ns + FRAME_NS // 2, start_ns + FRAME_NS
        yield Message(messages.IMAGE, image_bytes(exposure_ns, image, "bgr8"), exposure_ns + FRAME_NS // 4)
        for imu in samples:
            stamped = Imu(start_ns + imu.stamp_ns, imu.gyro, imu.accel)
            yield Message(messages.IMU, messages.imu_bytes(stamped), end_ns)
        yield Message(messages.LIVOX_CLOUD, clouds.custom_bytes(start_ns, points), end_ns)
