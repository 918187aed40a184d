"""ROS 1 messages as wire bytes, with no ROS installed. Clouds are in `clouds`, images in `images`."""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS, Fix, Imu

IMAGE = "sensor_msgs/Image"
COMPRESSED_IMAGE = "sensor_msgs/CompressedImage"
POINT_CLOUD = "sensor_msgs/PointCloud2"
LIVOX_CLOUD = "livox_ros_driver/CustomMsg"
LIVOX2_CLOUD = "livox_ros_driver2/CustomMsg"
IMU = "sensor_msgs/Imu"
FIX = "sensor_msgs/NavSatFix"
TIME_REFERENCE = "sensor_msgs/TimeReference"
STRING = "std_msgs/String"

IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE)
CLOUD_TYPES = (POINT_CLOUD, LIVOX_CLOUD, LIVOX2_CLOUD, "livox_interfaces/CustomMsg")
TOPICS = {
    IMAGE: "/camera/image_raw",
    COMPRESSED_IMAGE: "/camera/image_raw/compressed",
    POINT_CLOUD: "/livox/lidar",
    IMU: "/livox/imu",
    FIX: "/fix",
    TIME_REFERENCE: "/livox/time_reference",
}
SIMULATED_TOPIC = "/depthrig/simulated"
CAMERA_FRAME, LIDAR_FRAME = "camera", "livox_frame"

_LIVOX_POINT = (
    "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\nuint8 reflectivity\nuint8 tag\nuint8 line"
)
_LIVOX_CLOUD = (
    "std_msgs/Header header\nuint64 timebase\nuint32 point_num\n"
    "uint8 lidar_id\nuint8[3] rsvd\nCustomPoint[] points"
)


class MessageError(DepthrigError):
    """One message cannot be understood."""


@dataclass(frozen=True, slots=True)
class Message:
    type: str
    data: bytes | memoryview  # ROS 1 wire format
    arrival_ns: int  # on the host's clock
    frame: int = 0  # for an image in a drive, its number there, from 1


@cache
def typestore() -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC)
    for name in (LIVOX_CLOUD, LIVOX2_CLOUD):
        store.register(get_types_from_msg(_LIVOX_POINT, long_name(name).replace("Msg", "Point")))
        store.register(get_types_from_msg(_LIVOX_CLOUD, long_name(name)))
    return store


def long_name(type_name: str) -> str:
    """A type's name as rosbags and ROS 2 spell it."""
    return type_name.replace("/", "/msg/")


@cache
def definition(type_name: str) -> tuple[str, str]:
    """A type's full text and its md5 sum."""
    return typestore().generate_msgdef(long_name(type_name))


def make(type_name: str, /, **fields: Any) -> Any:
    return typestore().types[long_name(type_name)](**fields)


def time_of(stamp_ns: int) -> Any:
    return make("builtin_interfaces/Time", sec=stamp_ns // SECOND_NS, nanosec=stamp_ns % SECOND_NS)


def header(stamp_ns: int, frame_id: str) -> Any:
    return make("std_msgs/Header", seq=0, stamp=time_of(stamp_ns), frame_id=frame_id)


def nanoseconds(time: Any) -> int:
    return time.sec * SECOND_NS + time.nanosec


def serialise(type_name: str, /, **fields: Any) -> memoryview:
    return typestore().serialize_ros1(make(type_name, **fields), long_name(type_name))


def parse(message: Message) -> Any:
    """The message's fields. Arrays are views of its bytes."""
    try:
        return typestore().deserialize_ros1(memoryview(message.data), long_name(message.type))
    except (SerdeError, struct.error, ValueError, AssertionError):
        raise MessageError(f"a {message.type} message is damaged") from None


_HEADER = struct.Struct("<4xIII")
_IMU = struct.Struct("<104x3d72x3d72x")


def parse_imu(message: Message) -> Imu:
    """Unpacked directly, as there are twenty of these for each frame."""
    try:
        seconds, nanos, name_length = _HEADER.unpack_from(message.data)
        values = _IMU.unpack_from(message.data, _HEADER.size + name_length)
    except struct.error:
        raise MessageError(f"a {IMU} message is damaged") from None
    return Imu(seconds * SECOND_NS + nanos, values[:3], values[3:])


def imu_bytes(imu: Imu, frame_id: str = LIDAR_FRAME) -> bytes:
    name = frame_id.encode()
    return _HEADER.pack(*divmod(imu.stamp_ns, SECOND_NS), len(name)) + name + _IMU.pack(*imu.gyro, *imu.accel)


def parse_fix(message: Message) -> Fix | None:
    """None while the receiver has no fix."""
    fix = parse(message)
    if fix.status.status < 0 or not (abs(fix.latitude) <= 90 and abs(fix.longitude) <= 180):
        return None
    return Fix(nanoseconds(fix.header.stamp), fix.latitude, fix.longitude, fix.altitude)


def fix_bytes(fix: Fix) -> memoryview:
    return serialise(
        FIX,
        header=header(fix.stamp_ns, "gps"),
        status=make("sensor_msgs/NavSatStatus", status=0, service=1),
        latitude=fix.latitude,
        longitude=fix.longitude,
        altitude=fix.altitude,
        position_covariance=np.zeros(9),
        position_covariance_type=0,
    )


def parse_time_reference(message: Message) -> tuple[int, int]:
    """A time on the sensor's clock, and when the host received it."""
    reference = parse(message)
    return nanoseconds(reference.time_ref), nanoseconds(reference.header.stamp)


def time_reference_bytes(sensor_ns: int, arrival_ns: int) -> memoryview:
    stamped = header(arrival_ns, LIDAR_FRAME)
    return serialise(TIME_REFERENCE, header=stamped, time_ref=time_of(sensor_ns), source="livox")
