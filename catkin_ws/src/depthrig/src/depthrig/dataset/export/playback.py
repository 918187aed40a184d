"""A drive's pairs as ROS messages, to look at in RViz or Foxglove."""

from collections.abc import Iterator

import cv2
import numpy as np
from rosbags.typesys import get_types_from_msg
from scipy.spatial.transform import Rotation

from depthrig.core.camera import Camera, Rig
from depthrig.core.projection import DEPTH_UNITS_PER_M
from depthrig.core.scan import Fix
from depthrig.core.transforms import invert
from depthrig.dataset.drive import Drive
from depthrig.dataset.each import each_pair
from depthrig.dataset.frames import Frames, pair_view, read_files
from depthrig.dataset.index import Row
from depthrig.formats import messages
from depthrig.formats.clouds import cloud_bytes
from depthrig.formats.images import image_bytes
from depthrig.formats.messages import CAMERA_FRAME, IMAGE, LIDAR_FRAME, Message, header, make, serialise
from depthrig.formats.png import decode_image

CAMERA_INFO, TRANSFORMS = "sensor_msgs/CameraInfo", "tf2_msgs/TFMessage"
_COLOURED_POINT = np.dtype([(name, "<f4") for name in ("x", "y", "z", "rgb")])


def playback(frames: Frames) -> Iterator[tuple[str, Message]]:
    """(topic, message) for the pairs of one drive."""
    drive, first = frames[0]
    start_ns = first.time_ns or first.stamp_ns
    if drive.simulated:
        mark = serialise(messages.STRING, data="exported")
        yield messages.SIMULATED_TOPIC, Message(messages.STRING, mark, start_ns)
    if rig := drive.rig:
        yield "/tf_static", Message(TRANSFORMS, _transforms(rig, start_ns), start_ns)
    for _, _, batch in each_pair(frames, _pair_messages):
        yield from batch


def _pair_messages(drive: Drive, row: Row) -> list[tuple[str, Message]]:
    view, time_ns = pair_view(drive), row.time_ns or row.stamp_ns
    maps = {
        kind: decode_image(content, cv2.IMREAD_UNCHANGED, drive.path(row, kind))
        for kind, content in read_files(drive, row).items()
    }
    depth_m = np.where(maps["depth"], maps["depth"] / np.float32(DEPTH_UNITS_PER_M), np.float32("nan"))
    parts = {
        "/camera/camera_info": (CAMERA_INFO, _camera_info(view, time_ns)),
        "/camera/image_rect_color": (IMAGE, image_bytes(time_ns, maps["image"], "bgr8")),
        "/labels/depth": (IMAGE, image_bytes(time_ns, depth_m, "32FC1")),
        "/labels/points": (messages.POINT_CLOUD, _cloud(view, maps["image"], depth_m, time_ns)),
    }
    for kind, encoding in ("normal", "bgr8"), ("boundary", "mono8"):
        if kind in maps:
            parts[f"/labels/{kind}"] = IMAGE, image_bytes(time_ns, maps[kind], encoding)
    if row.latitude is not None and row.longitude is not None:
        parts["/fix"] = messages.FIX, messages.fix_bytes(Fix(time_ns, row.latitude, row.longitude, np.nan))
    return [(topic, Message(kind, data, time_ns)) for topic, (kind, data) in parts.items()]


def _cloud(view: Camera, image: np.ndarray, depth_m: np.ndarray, time_ns: int) -> memoryview:
    rows, columns = np.nonzero(depth_m > 0)
    points = np.zeros((len(rows), 4), np.float32)
    points[:, :3] = view.unproject(np.c_[columns, rows]) * depth_m[rows, columns, None]
    points.view(np.uint8)[:, 12:15] = image[rows, columns]  # PCL packs blue, green and red into a float
    return cloud_bytes(time_ns, points.view(_COLOURED_POINT)[:, 0], CAMERA_FRAME)


def _camera_info(view: Camera, time_ns: int) -> memoryview:
    return serialise(
        CAMERA_INFO,
        header=header(time_ns, CAMERA_FRAME),
        height=view.height,
        width=view.width,
        distortion_model="plumb_bob",
        D=np.zeros(5),
        K=view.matrix.ravel(),
        R=np.eye(3).ravel(),
        P=(view.matrix @ np.eye(3, 4)).ravel(),
        binning_x=0,
        binning_y=0,
        roi=make("sensor_msgs/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False),
    )


def _transforms(rig: Rig, time_ns: int) -> memoryview:
    """The camera's pose in the LiDAR's frame, whose z is up."""
    definition = "geometry_msgs/TransformStamped[] transforms"
    messages.typestore().register(get_types_from_msg(definition, messages.long_name(TRANSFORMS)))
    pose = invert(rig.camera_from_lidar)
    x, y, z, w = Rotation.from_matrix(pose[:3, :3]).as_quat()
    transform = make(
        "geometry_msgs/Transform",
        translation=make("geometry_msgs/Vector3", x=pose[0, 3], y=pose[1, 3], z=pose[2, 3]),
        rotation=make("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w),
    )
    stamped = make(
        "geometry_msgs/TransformStamped",
        header=header(time_ns, LIDAR_FRAME),
        child_frame_id=CAMERA_FRAME,
        transform=transform,
    )
    return serialise(TRANSFORMS, transforms=[stamped])
