"""Point cloud messages: Livox's own formats and any PointCloud2 with x, y and z."""

import struct
from dataclasses import replace
from typing import Any

import numpy as np

from depthrig.core.scan import SECOND_NS, Scan
from depthrig.formats import messages
from depthrig.formats.messages import LIDAR_FRAME, POINT_CLOUD, Message, MessageError


def _layout(step: int, **fields: tuple[str, int]) -> np.dtype:
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": step})


_XYZ = {"x": ("<f4", 0), "y": ("<f4", 4), "z": ("<f4", 8)}
_TAGGED = _XYZ | {"intensity": ("<f4", 12), "tag": ("u1", 16), "line": ("u1", 17)}
_CUSTOM = {"offset_time": ("<u4", 0), "x": ("<f4", 4), "y": ("<f4", 8), "z": ("<f4", 12)}
_CUSTOM |= {"reflectivity": ("u1", 16), "tag": ("u1", 17), "line": ("u1", 18)}

# One point of each of the vendor's formats.
LIVOX_POINT = _layout(18, **_TAGGED)  # livox_ros_driver, xfer_format 0
CUSTOM_POINT = _layout(19, **_CUSTOM)  # xfer_format 1 of both drivers
PCL_POINT = _layout(32, **_XYZ, intensity=("<f4", 16))  # livox_ros_driver, xfer_format 2
LIVOX2_POINT = _layout(26, **_TAGGED, timestamp=("<f8", 18))  # livox_ros_driver2, xfer_format 0

_DATATYPES = ("", "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")
_POINTS_AT_10_HZ = (24_000, 48_000)  # of a Horizon, with single and dual returns
_TIME_FIELDS = ("offset_time", "t", "time", "timestamp", "time_stamp")


def cloud_bytes(stamp_ns: int, points: np.ndarray, frame_id: str = LIDAR_FRAME) -> memoryview:
    """A PointCloud2 with the fields and layout of a one-dimensional structured array."""
    fields = [
        messages.make(
            "sensor_msgs/PointField",
            name=name,
            offset=offset,
            datatype=_DATATYPES.index(kind.str[1:]),
            count=1,
        )
        for name, (kind, offset) in points.dtype.fields.items()
    ]
    return messages.serialise(
        POINT_CLOUD,
        header=messages.header(stamp_ns, frame_id),
        height=1,
        width=len(points),
        fields=fields,
        is_bigendian=False,
        point_step=points.itemsize,
        row_step=points.nbytes,
        data=np.ascontiguousarray(points).view(np.uint8),
        is_dense=True,
    )


def custom_bytes(stamp_ns: int, points: np.ndarray, frame_id: str = LIDAR_FRAME) -> bytes:
    """The vendor's CustomMsg, from an array of CUSTOM_POINT."""
    name = frame_id.encode()
    head = struct.pack("<4xIII", *divmod(stamp_ns, SECOND_NS), len(name)) + name
    return head + struct.pack("<QI4xI", stamp_ns, len(points), len(points)) + points.tobytes()


def points_of(scan: Scan, layout: np.dtype = CUSTOM_POINT) -> np.ndarray:
    """A scan as records of one of the layouts above, for `cloud_bytes` or `custom_bytes`."""
    offset_ns = 0 if scan.offset_ns is None else scan.offset_ns
    columns = dict(zip("xyz", scan.xyz.T, strict=True))
    columns |= {"intensity": scan.reflectivity, "reflectivity": scan.reflectivity, "tag": scan.tag}
    columns |= {"offset_time": offset_ns, "timestamp": scan.stamp_ns + offset_ns}
    points = np.zeros(len(scan), layout)
    for name in layout.names or ():
        points[name] = np.arange(len(scan)) % 6 if name == "line" else columns[name]
    return points


def standard_cloud(message: Message, *, cdr: bool = False) -> Message:
    """Any cloud message as a PointCloud2, with nothing lost. `cdr`: a CustomMsg in ROS 2's encoding."""
    if message.type == POINT_CLOUD:
        return message
    data = message.data
    try:
        seconds, nanos, name_length = struct.unpack_from("<4xIII", data)
        frame_id = bytes(data[16 : 16 + name_length]).rstrip(b"\0").decode()
        start = 16 + name_length
        start += -(start - 4) % 8 if cdr else 0
        timebase, count = struct.unpack_from("<Q8xI", data, start)
        records: np.ndarray = np.ndarray(count, CUSTOM_POINT, data, start + 20, (20 if cdr else 19,))
        cloud = cloud_bytes(timebase or seconds * SECOND_NS + nanos, records, frame_id)
    except (struct.error, ValueError, TypeError):
        raise MessageError(f"a {message.type} message is damaged") from None
    return replace(message, type=POINT_CLOUD, data=cloud)


def parse_cloud(message: Message) -> tuple[Scan, bool]:
    """Every point of a cloud, no-echo ones too, and whether they are evenly spread in time.

    The second value is true for the two Livox formats that have no per-point time but keep
    their points in firing order, with lost packets filled in.
    """
    cloud = messages.parse(standard_cloud(message))
    points = _records(cloud)
    names = points.dtype.names or ()
    if not {"x", "y", "z"} <= set(names):
        raise MessageError(f"the cloud has no x, y and z; its fields are {', '.join(names) or 'missing'}")
    stamp_ns = messages.nanoseconds(cloud.header.stamp)
    xyz = np.empty((len(points), 3), np.float32)
    with np.errstate(all="ignore"):
        xyz[:, 0], xyz[:, 1], xyz[:, 2] = points["x"], points["y"], points["z"]
        field = next((name for name in _TIME_FIELDS if name in names and len(points)), None)
        offset_ns = _offsets(points[field], field, stamp_ns) if field else None
        tag = points["tag"].astype(np.uint8) if "tag" in names else np.zeros(len(points), np.uint8)
        scan = Scan(stamp_ns, xyz, offset_ns, _reflectivity(points), tag)
    whole_packets = len(points) % 96 == 0 or len(points) % 100 == 0
    named = whole_packets and "livox" in cloud.header.frame_id
    from_livox = points.dtype == PCL_POINT and (named or len(points) in _POINTS_AT_10_HZ)
    return scan, offset_ns is None and cloud.height == 1 and (from_livox or points.dtype == LIVOX_POINT)


def _records(cloud: Any) -> np.ndarray:
    order = ">" if cloud.is_bigendian else "<"
    try:
        fields = {f.name: (order + _DATATYPES[f.datatype], f.offset) for f in cloud.fields if f.name != "_"}
        layout = _layout(cloud.point_step, **fields)
        row_step = max(cloud.row_step, cloud.width * cloud.point_step)
        return np.ndarray(
            (cloud.height, cloud.width), layout, cloud.data, 0, (row_step, layout.itemsize)
        ).reshape(-1)
    except (IndexError, TypeError, ValueError):
        raise MessageError("a cloud's fields and size do not match its data") from None


def _reflectivity(points: np.ndarray) -> np.ndarray:
    for name in ("reflectivity", "intensity"):
        if name in (points.dtype.names or ()):
            values = np.array(points[name])
            if values.dtype.kind == "f" and values.max(initial=0) <= 1 and (values % 1).any():
                values = values * 150  # a fraction, on Livox's scale for diffuse surfaces
            return values if values.dtype == np.uint8 else np.clip(values, 0, 255).astype(np.uint8)
    return np.zeros(len(points), np.uint8)


def _offsets(times: np.ndarray, field: str, stamp_ns: int) -> np.ndarray | None:
    """Nanoseconds after the stamp, from a column that may be relative or absolute, in any unit."""
    if times.dtype.kind != "f" and field in ("offset_time", "t"):  # Livox's and Ouster's: nanoseconds
        offsets = times.astype(np.int64)
        first = int(offsets.min())
        if first == offsets.max():
            return None
        return offsets if abs(first) < SECOND_NS else offsets - first
    values = times.astype(float)
    # Some drivers leave the time of a point with no echo at zero, or NaN.
    known = np.isfinite(values) & ((values != 0) | (np.nanmax(values) < SECOND_NS))
    if not known.any() or not (span := np.ptp(values[known])):
        return None
    first = values[known].min()
    units = [unit for unit in (1e9, 1e6, 1e3, 1.0) if span * unit < 1.5 * SECOND_NS]
    if not units:
        raise MessageError("a cloud's per-point times span more than 1.5 s; publish it at 1 Hz or faster")
    absolute = [unit for unit in units if abs(first * unit - stamp_ns) < min(SECOND_NS, stamp_ns / 2)]
    unit_ns = (absolute or units)[0]
    first_ns = first * unit_ns
    origin_ns = min(stamp_ns, 0, key=lambda origin: abs(first_ns - origin))
    origin = origin_ns if abs(first_ns - origin_ns) < SECOND_NS else first_ns
    return (np.where(known, values * unit_ns, first_ns) - origin).astype(np.int64)
