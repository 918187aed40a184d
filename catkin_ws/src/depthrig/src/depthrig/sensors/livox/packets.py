"""Data packets: points, IMU samples and the four kinds of timestamp, decoded a batch at a time."""

import numpy as np

from depthrig.core.scan import SECOND_NS, Imu, Scan

VERSION = 5
HEADER = np.dtype(
    [
        ("version", "u1"),
        ("slot", "u1"),
        ("lidar", "u1"),
        ("reserved", "u1"),
        ("status", "<u4"),
        ("time_type", "u1"),
        ("data_type", "u1"),
        ("time", "<u8"),
    ]
)
UNSYNCHRONISED, PTP, GPS, PPS = 0, 1, 3, 4  # timestamp types
SINGLE_RETURN, DUAL_RETURN, IMU = 2, 4, 6  # the data types of a Horizon in Cartesian mode
HORIZON_RATE_HZ = 240_000
MID_RATE_HZ = 100_000  # Mid-40 and Mid-70

_XYZ, _DEPTH, _REFLECTIVITY, _TAG = ("xyz", "<i4", 3), ("depth", "<u4"), ("reflectivity", "u1"), ("tag", "u1")
_ANGLES = ("angles", "<u2", 2)


def _packet(firings: int, *record: tuple) -> np.dtype:
    return np.dtype([("header", HEADER), ("records", list(record), (firings,))])


def _echoes(count: int, *fields: tuple) -> tuple:
    return ("echoes", list(fields), (count,))


LAYOUTS = {
    0: _packet(100, _echoes(1, _XYZ, _REFLECTIVITY)),
    1: _packet(100, _echoes(1, _DEPTH, _ANGLES, _REFLECTIVITY)),
    SINGLE_RETURN: _packet(96, _echoes(1, _XYZ, _REFLECTIVITY, _TAG)),
    3: _packet(96, _echoes(1, _DEPTH, _ANGLES, _REFLECTIVITY, _TAG)),
    DUAL_RETURN: _packet(48, _echoes(2, _XYZ, _REFLECTIVITY, _TAG)),
    5: _packet(48, _ANGLES, _echoes(2, _DEPTH, _REFLECTIVITY, _TAG)),
    IMU: np.dtype([("header", HEADER), ("gyro", "<f4", 3), ("accel", "<f4", 3)]),
    7: _packet(30, _echoes(3, _XYZ, _REFLECTIVITY, _TAG)),
    8: _packet(30, _ANGLES, _echoes(3, _DEPTH, _REFLECTIVITY, _TAG)),
}
PACKET_BYTES = {data_type: layout.itemsize for data_type, layout in LAYOUTS.items()}
MAX_PACKET_BYTES = max(PACKET_BYTES.values())
_SIZE_OF_TYPE = np.array([PACKET_BYTES.get(data_type, -1) for data_type in range(256)])
_LATEST_NS = ((1 << 32) - 2) * SECOND_NS  # a ROS stamp holds no more


def view_as(data: np.ndarray, layout: np.dtype) -> np.ndarray:
    """The leading bytes of each row of an (N, width) array, as N structures."""
    return data[:, : layout.itemsize].view(layout)[:, 0]


def well_formed(headers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Data packets have no checksum of their own: this and their stamps are all there is to check."""
    return (headers["version"] == VERSION) & (_SIZE_OF_TYPE[headers["data_type"]] == sizes)


def packet_stamps(headers: np.ndarray) -> np.ndarray:
    """Nanoseconds on the sensor's clock, or -1 where impossible. PPS stamps still wrap each second."""
    time, kind = headers["time"], headers["time_type"]
    limit = np.select([kind <= PTP, kind == PPS], [_LATEST_NS, 2 * SECOND_NS], 0).astype(np.uint64)
    stamps = np.where(time < limit, time.astype(np.int64), -1)
    if (gps := kind == GPS).any():
        stamps[gps] = _utc_ns(time[gps])
    return stamps


def _utc_ns(time: np.ndarray) -> np.ndarray:
    fields = np.ascontiguousarray(time).view([("date", "u1", 4), ("us", "<u4")])
    year, month, day, hour = fields["date"].astype(np.int64).T
    months = (year + 30) * 12 + month - 1
    days = months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64) + day - 1
    possible = (year < 100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (hour < 24)
    possible &= fields["us"] < 3_602_000_000
    return np.where(
        possible, (days * 24 + hour) * 3600 * SECOND_NS + fields["us"].astype(np.int64) * 1000, -1
    )


def firing_offsets_ns(data_type: int, rate_hz: int) -> np.ndarray:
    """When each record of a packet was taken, after the packet's stamp."""
    interval_ns = round(SECOND_NS / (MID_RATE_HZ if data_type < SINGLE_RETURN else rate_hz))
    return np.arange(LAYOUTS[data_type]["records"].shape[0]) * interval_ns


def decode_points(data: np.ndarray, stamps: np.ndarray, rate_hz: int = HORIZON_RATE_HZ) -> Scan:
    """Packets of one data type as a scan. Echoes are adjacent; no-echo points stay in, at the origin."""
    data_type = int(view_as(data, HEADER)["data_type"][0])
    records = view_as(data, LAYOUTS[data_type])["records"]
    echoes = records["echoes"]
    if "xyz" in echoes.dtype.names:
        xyz_mm = echoes["xyz"]
    else:
        angles = records["angles"][:, :, None] if "angles" in records.dtype.names else echoes["angles"]
        theta, phi = np.moveaxis(np.radians(angles / 100), -1, 0)
        rays = np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], axis=-1)
        xyz_mm = rays * echoes["depth"][..., None]
    offsets = (stamps - stamps[0])[:, None] + firing_offsets_ns(data_type, rate_hz)
    return Scan(
        int(stamps[0]),
        xyz_mm.astype(np.float32).reshape(-1, 3) / np.float32(1000),
        offsets.ravel().repeat(echoes.shape[2]),
        echoes["reflectivity"].flatten(),
        echoes["tag"].flatten() if "tag" in echoes.dtype.names else np.zeros(echoes.size, np.uint8),
    )


def decode_imu(data: np.ndarray, stamps: np.ndarray) -> list[Imu]:
    """The finite samples of IMU packets. Acceleration stays in g."""
    packets = view_as(data, LAYOUTS[IMU])
    finite = np.isfinite(packets["gyro"]).all(axis=1) & np.isfinite(packets["accel"]).all(axis=1)
    columns = stamps[finite].tolist(), packets["gyro"][finite].tolist(), packets["accel"][finite].tolist()
    return [Imu(stamp, tuple(gyro), tuple(accel)) for stamp, gyro, accel in zip(*columns, strict=True)]
