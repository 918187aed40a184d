"""Wire formats, against messages built by ROS's own classes and images decoded by cv_bridge."""

import io
from contextlib import suppress

import cv2
import numpy as np
import pytest

from depthrig.formats import clouds, messages
from depthrig.formats.images import compress_image, image_bytes, parse_image
from depthrig.formats.messages import Message, MessageError
from depthrig.formats.png import encode_png
from harness import unavailable
from recordings import to_cdr

RNG = np.random.default_rng(0)
STAMP_NS = 1_700_000_000_250_000_000
XYZ = RNG.uniform(1, 50, (96, 3)).astype(np.float32)
OFFSET_NS = np.arange(96) * 10**6


@pytest.fixture
def sensor_msgs():
    try:
        import sensor_msgs.msg
    except ImportError:
        unavailable("ROS's messages are missing; run scripts/setup")
    return sensor_msgs.msg


def wire(message):
    message.header.stamp.secs, message.header.stamp.nsecs = divmod(STAMP_NS, 10**9)
    message.serialize(data := io.BytesIO())
    return Message(message._type, data.getvalue(), STAMP_NS)


CHANNELS = {"bgr": 3, "rgb": 3, "bgra": 4, "rgba": 4, "mono": 1}
CHANNELS |= {f"bayer_{pattern}": 1 for pattern in ("rggb", "bggr", "gbrg", "grbg")}
ENCODINGS = [(f"{name}{bits}", count * bits // 8) for name, count in CHANNELS.items() for bits in (8, 16)]


@pytest.mark.parametrize(("encoding", "pixel_bytes"), [*ENCODINGS, ("yuv422", 2)])
def test_images_agree_with_cv_bridge_before_and_after_logging(sensor_msgs, encoding, pixel_bytes):
    from cv_bridge import CvBridge

    step = 16 * pixel_bytes
    image = sensor_msgs.Image(height=12, width=16, encoding=encoding, step=step, data=RNG.bytes(12 * step))
    expected = CvBridge().imgmsg_to_cv2(image, "bgr8")
    photo = parse_image(message := wire(image))
    assert photo.stamp_ns == STAMP_NS
    assert (photo.bgr() == expected).all()
    assert (parse_image(compress_image(message, photo)).bgr() == expected).all()


def test_padded_rows_and_compressed_images(sensor_msgs):
    from cv_bridge import CvBridge

    rows = RNG.integers(0, 255, (8, 40), np.uint8)
    image = sensor_msgs.Image(height=8, width=12, encoding="bgr8", step=40, data=rows.tobytes())
    assert (parse_image(wire(image)).bgr() == rows[:, :36].reshape(8, 12, 3)).all()
    jpeg = CvBridge().cv2_to_compressed_imgmsg(RNG.integers(0, 255, (16, 16, 3), np.uint8))
    assert (parse_image(wire(jpeg)).bgr() == CvBridge().compressed_imgmsg_to_cv2(jpeg, "bgr8")).all()


@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (7, 5, 3), (7, 5, 4)])
@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
@pytest.mark.parametrize("options", [{}, {"sparse": True}])
def test_libpng_reads_our_pngs(shape, kind, options):
    pixels = RNG.integers(0, np.iinfo(kind).max, shape, kind)
    data = np.frombuffer(encode_png(pixels, **options), np.uint8)
    assert (cv2.imdecode(data, cv2.IMREAD_UNCHANGED) == pixels).all()


@pytest.mark.parametrize(
    ("name", "datatype", "times"),
    [
        ("t", 6, OFFSET_NS),
        ("time", 6, OFFSET_NS // 1000),
        ("time", 7, OFFSET_NS / 1e9),
        ("timestamp", 8, (STAMP_NS + OFFSET_NS) / 1e9),
        ("timestamp", 8, (STAMP_NS + OFFSET_NS) / 1.0),
    ],
)
def test_per_point_time_in_other_drivers_units(sensor_msgs, name, datatype, times):
    from sensor_msgs.point_cloud2 import create_cloud
    from std_msgs.msg import Header

    layout = [("z", 0, 8), ("y", 8, 7), ("x", 12, 7), (name, 24, datatype)]
    fields = [sensor_msgs.PointField(*field, 1) for field in layout]
    rows = [(z, y, x, t) for (x, y, z), t in zip(XYZ.tolist(), times.tolist(), strict=True)]
    scan, evenly_spread = clouds.parse_cloud(wire(create_cloud(Header(), fields, rows)))
    assert (scan.xyz == XYZ).all() and not evenly_spread
    assert scan.offset_ns == pytest.approx(OFFSET_NS, abs=500)


def test_the_vendors_custom_message():
    """Built field by field by rosbags, from a definition that has the vendor's md5 sum."""
    assert messages.definition(messages.LIVOX_CLOUD)[1] == "e4d6829bdfe657cb6c21a746c86b21a6"
    points = [
        messages.make(
            "livox_ros_driver/CustomPoint",
            offset_time=i * 10**6,
            x=x,
            y=y,
            z=z,
            reflectivity=i,
            tag=16,
            line=0,
        )
        for i, (x, y, z) in enumerate(XYZ.tolist())
    ]
    fields = {"header": messages.header(STAMP_NS + 99, "lv"), "timebase": STAMP_NS, "point_num": 96}
    fields |= {"lidar_id": 0, "rsvd": np.zeros(3, np.uint8), "points": points}
    ros1 = messages.serialise(messages.LIVOX_CLOUD, **fields)
    cdr = to_cdr(messages.LIVOX_CLOUD, ros1)
    for data, is_cdr in (ros1, False), (cdr, True):
        scan, _ = clouds.parse_cloud(
            clouds.standard_cloud(Message(messages.LIVOX_CLOUD, data, 0), cdr=is_cdr)
        )
        assert scan.stamp_ns == STAMP_NS and (scan.xyz == XYZ).all() and (scan.offset_ns == OFFSET_NS).all()
        assert scan.reflectivity.tolist() == list(range(96)) and set(scan.tag) == {16}


def test_imu(sensor_msgs):
    imu = sensor_msgs.Imu()
    imu.header.frame_id, imu.angular_velocity.y, imu.linear_acceleration.z = "livox_frame", 0.25, 1.0
    sample = messages.parse_imu(message := wire(imu))
    assert (sample.stamp_ns, sample.gyro, sample.accel) == (STAMP_NS, (0, 0.25, 0), (0, 0, 1))
    assert messages.imu_bytes(sample) == message.data


def test_damaged_messages_are_refused_and_never_crash():
    rng, points = np.random.default_rng(4), np.ones(96, clouds.LIVOX2_POINT)
    samples = [
        (messages.POINT_CLOUD, clouds.cloud_bytes(5, points), clouds.parse_cloud),
        (messages.LIVOX_CLOUD, clouds.custom_bytes(5, np.ones(96, clouds.CUSTOM_POINT)), clouds.parse_cloud),
        (
            messages.IMAGE,
            image_bytes(5, np.ones((8, 8), np.uint8), "bayer_grbg8"),
            lambda m: parse_image(m).bgr(),
        ),
    ]
    for type_name, data, parse in samples:
        for _ in range(500):
            with pytest.raises(MessageError):
                parse(Message(type_name, bytes(data[: rng.integers(len(data))]), 0))
            changed = bytearray(data)
            changed[rng.integers(min(len(data), 180))] = rng.integers(256)
            with suppress(MessageError):
                parse(Message(type_name, bytes(changed), 0))
