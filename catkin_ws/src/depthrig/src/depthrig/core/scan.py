"""What the LiDAR, its IMU and the GPS receiver measure. LiDAR axes: x forward, y left, z up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

SECOND_NS = 1_000_000_000
MILLISECOND_NS = 1_000_000
HALF_WINDOW_NS = 50 * MILLISECOND_NS  # an image is labelled from the points this close to its exposure
_FARTHEST_M = 1e5
# A tag has two noise fields of two bits each: 1 very likely, 2 moderately likely, 3 slightly likely.
_TRUSTED_TAGS = np.array([not {tag & 3, tag >> 2 & 3} & {1, 2} for tag in range(256)])


@dataclass(frozen=True, eq=False)
class Scan:
    """Points in the LiDAR's frame. Point i was taken at `stamp_ns + offset_ns[i]`."""

    stamp_ns: int
    xyz: np.ndarray  # (N, 3) float32, metres
    offset_ns: np.ndarray | None  # (N,) int64, of either sign; None if the cloud has no per-point time
    reflectivity: np.ndarray  # (N,) uint8
    tag: np.ndarray  # (N,) uint8, Livox's tag byte; 0 for other sensors

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def span_ns(self) -> tuple[int, int]:
        """The times of the first and the last point."""
        if self.offset_ns is None or not len(self):
            return self.stamp_ns, self.stamp_ns
        return self.stamp_ns + int(self.offset_ns.min()), self.stamp_ns + int(self.offset_ns.max())

    def select(self, mask: np.ndarray) -> "Scan":
        """The points where a boolean mask is true."""
        rows = np.flatnonzero(mask)
        return replace(
            self,
            xyz=self.xyz.take(rows, axis=0),
            offset_ns=None if self.offset_ns is None else self.offset_ns.take(rows),
            reflectivity=self.reflectivity.take(rows),
            tag=self.tag.take(rows),
        )

    def clean(self) -> "Scan":
        """Without no-echo points, non-finite points and those that the sensor tags as likely noise."""
        x, y, z = np.abs(self.xyz).T
        size = np.maximum(np.maximum(x, y), z)
        return self.select((size > 0) & (size < _FARTHEST_M) & _TRUSTED_TAGS.take(self.tag))


def join_scans(scans: Sequence[Scan], stamp_ns: int) -> Scan:
    """All the points of one or more scans, timed from `stamp_ns`. Untimed if any of them is."""
    offsets = [scan.offset_ns + (scan.stamp_ns - stamp_ns) for scan in scans if scan.offset_ns is not None]
    return Scan(
        stamp_ns,
        np.concatenate([scan.xyz for scan in scans]),
        np.concatenate(offsets) if len(offsets) == len(scans) else None,
        np.concatenate([scan.reflectivity for scan in scans]),
        np.concatenate([scan.tag for scan in scans]),
    )


@dataclass(frozen=True, slots=True)
class Imu:
    stamp_ns: int
    gyro: tuple[float, float, float]  # rad/s
    accel: tuple[float, float, float]  # as the driver sent it: Livox's are in g, most others in m/s^2


@dataclass(frozen=True, slots=True)
class Fix:
    stamp_ns: int
    latitude: float
    longitude: float
    altitude: float = 0.0
