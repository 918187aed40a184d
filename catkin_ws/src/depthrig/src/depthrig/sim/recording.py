"""A simulated drive as the messages that real drivers would publish, with their clocks and delays."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from depthrig.core.camera import Rig
from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS, Scan
from depthrig.core.view import make_view
from depthrig.formats import bag_writer, clouds, messages
from depthrig.formats.images import image_bytes
from depthrig.formats.layout import SUFFIXES
from depthrig.formats.messages import Message
from depthrig.formats.png import encode_png
from depthrig.formats.surfaces import encode_boundaries, encode_normals
from depthrig.sim.bayer import mosaic
from depthrig.sim.rig import default_rig, knocked
from depthrig.sim.street import IMU_HZ, Street

_LAYOUTS = {"livox": clouds.LIVOX_POINT, "pcl": clouds.PCL_POINT, "livox2": clouds.LIVOX2_POINT}
_CUSTOM_TYPES = {"custom": messages.LIVOX_CLOUD, "custom2": messages.LIVOX2_CLOUD}
CLOUD_FORMATS = (*_CUSTOM_TYPES, *_LAYOUTS)
ENCODINGS = ("bayer_grbg8", "bgr8")
_SCAN_S = 0.1
_LIDAR_DELAY_S, _CAMERA_DELAY_S = (
    0.001,
    0.025,
)  # from the last point, or the exposure, to the earliest arrival


@dataclass(frozen=True)
class Sensors:
    """How the rig and its drivers behave."""

    rig: Rig = field(default_factory=default_rig)
    cloud: str = "custom"
    encoding: str = "bayer_grbg8"
    imu: bool = True
    camera_hz: float = 10.0
    phase_ms: float = 30.0  # of the first exposure after the middle of the first scan
    jitter_ms: float = 2.0  # arrivals are late by up to this much more
    camera_offset_ms: float = 0.0  # the images' stamps, less the true exposures
    knock_deg: float = 0.0  # the camera has turned by this since `rig` was calibrated
    boot_s: float | None = 1000.0  # the LiDAR's uptime at the start; None if it keeps the host's time
    drift_ppm: float = 30.0
    start_ns: int = 1_700_000_000 * SECOND_NS

    def __post_init__(self) -> None:
        if self.cloud not in CLOUD_FORMATS or self.encoding not in ENCODINGS:
            raise DepthrigError(
                f"the simulator writes {', '.join(CLOUD_FORMATS + ENCODINGS)} and no other format"
            )
        if not (1 <= self.camera_hz <= 60 and 0 <= self.jitter_ms < 100 and 0 <= self.phase_ms <= 100):
            raise DepthrigError("the camera's rate must be 1 to 60 Hz, and phase and jitter 0 to 100 ms")
        if not (abs(self.camera_offset_ms) <= 1000 and abs(self.knock_deg) <= 10):
            raise DepthrigError("the camera's offset must be within 1000 ms, and the knock within 10 degrees")


class Recording:
    def __init__(self, street: Street, sensors: Sensors) -> None:
        self.street, self.sensors = street, sensors
        self.true_rig = knocked(sensors.rig, sensors.knock_deg)
        self._scans = round(street.scenario.duration_s / _SCAN_S)

    def __len__(self) -> int:
        """How many messages there are."""
        return 1 + len(self.exposures()) + self._scans * (1 + self.sensors.imu * round(IMU_HZ * _SCAN_S))

    def exposures(self) -> dict[int, float]:
        """The true time of each image, by its stamp. All have 50 ms of points on either side."""
        sensors = self.sensors
        times = np.arange(
            _SCAN_S / 2 + sensors.phase_ms / 1e3, (self._scans - 0.499) * _SCAN_S, 1 / sensors.camera_hz
        )
        return {self._host_ns(t + sensors.camera_offset_ms / 1e3): t for t in times.tolist()}

    def messages(self) -> Iterator[Message]:
        """Everything, in order of arrival."""
        marker = messages.serialise(messages.STRING, data=repr(self.street.scenario))
        yield Message(messages.STRING, marker, self.sensors.start_ns)
        yield from heapq.merge(self._lidar(), self._camera(), key=lambda message: message.arrival_ns)

    def write_truth(self, folder: Path, geometry: str) -> None:
        """Each image's exact depth, normals and boundaries, named as its pair will be."""
        view = make_view(self.sensors.rig, geometry)
        folder.mkdir(parents=True, exist_ok=True)
        for stamp_ns, t in self.exposures().items():
            truth = self.street.truth(view, self.true_rig.camera_from_lidar, t)
            maps = truth.depth(), encode_normals(truth.normals), encode_boundaries(truth.boundaries())
            for kind, pixels in zip(("depth", "normal", "boundary"), maps, strict=True):
                (folder / f"{stamp_ns}{SUFFIXES[kind]}").write_bytes(encode_png(pixels))

    def _host_ns(self, t: float) -> int:
        return self.sensors.start_ns + round(t * SECOND_NS)

    def _lidar_ns(self, elapsed_ns: int) -> int:
        sensors = self.sensors
        if sensors.boot_s is None:
            return sensors.start_ns + elapsed_ns
        return round(sensors.boot_s * SECOND_NS + elapsed_ns * (1 + sensors.drift_ppm / 1e6))

    def _lidar(self) -> Iterator[Message]:
        rng = np.random.default_rng([self.street.scenario.seed, 5])
        for k in range(self._scans):
            t = k * _SCAN_S
            arrival_ns = self._host_ns(
                t + _SCAN_S + _LIDAR_DELAY_S + rng.random() * self.sensors.jitter_ms / 1e3
            )
            for sample in (
                self.street.imu(t) if self.sensors.imu else ()
            ):  # in a burst, as from Livox's driver
                stamped = replace(sample, stamp_ns=self._lidar_ns(sample.stamp_ns))
                yield Message(messages.IMU, messages.imu_bytes(stamped), arrival_ns)
            scan = self.street.scan(t)
            yield self._cloud(replace(scan, stamp_ns=self._lidar_ns(scan.stamp_ns)), arrival_ns)

    def _cloud(self, scan: Scan, arrival_ns: int) -> Message:
        if kind := _CUSTOM_TYPES.get(self.sensors.cloud):
            return Message(kind, clouds.custom_bytes(scan.stamp_ns, clouds.points_of(scan)), arrival_ns)
        points = clouds.points_of(scan, _LAYOUTS[self.sensors.cloud])
        return Message(messages.POINT_CLOUD, clouds.cloud_bytes(scan.stamp_ns, points), arrival_ns)

    def _camera(self) -> Iterator[Message]:
        sensors, rig = self.sensors, self.true_rig
        rng = np.random.default_rng([self.street.scenario.seed, 6])
        jitter_s = min(sensors.jitter_ms / 1e3, 0.9 / sensors.camera_hz)
        for stamp_ns, t in self.exposures().items():
            pixels = self.street.image(rig.camera, rig.camera_from_lidar, t)
            data = image_bytes(
                stamp_ns, pixels if sensors.encoding == "bgr8" else mosaic(pixels), sensors.encoding
            )
            delay_s = max(_CAMERA_DELAY_S, sensors.camera_offset_ms / 1e3) + rng.random() * jitter_s
            yield Message(messages.IMAGE, data, self._host_ns(t + delay_s))


def write_bag(path: Path, stream: Iterable[Message]) -> None:
    """Write a ROS 1 bag on the rig's usual topics. It appears only when whole, and replaces nothing."""
    topics = dict.fromkeys(messages.CLOUD_TYPES, messages.TOPICS[messages.POINT_CLOUD])
    topics |= messages.TOPICS | {messages.STRING: messages.SIMULATED_TOPIC}
    bag_writer.write_bag(path, ((topics[message.type], message) for message in stream))
