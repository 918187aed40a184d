"""Real sensors' data through `ingest`, against a projection done with OpenCV alone."""

import re

import cv2
import numpy as np
import pytest

from depthrig.core.camera import Camera, Rig
from depthrig.dataset.drive import open_drives
from depthrig.formats import messages
from depthrig.formats.clouds import cloud_bytes, parse_cloud
from depthrig.formats.images import parse_image
from depthrig.formats.messages import Message
from depthrig.formats.png import read_depth
from depthrig.formats.rig import read_yaml, save_rig
from depthrig.pipeline.sources.bags import Bag
from depthrig.pipeline.sources.folders import image_message
from depthrig.sim.recording import write_bag
from recordings import agreement, run

STAMP_NS = 1_589_168_946 * 10**9


def opencv_depth(xyz, pose, matrix, shape):
    xyz = xyz[xyz.any(axis=1)].astype(float) @ pose[:3, :3].T + pose[:3, 3]
    xyz = xyz[(xyz[:, 2] > 0) & (xyz[:, 2] < 255.99)]
    xyz = xyz[np.argsort(-xyz[:, 2])]
    u, v = np.rint(cv2.projectPoints(xyz, np.zeros(3), np.zeros(3), matrix, None)[0][:, 0].T)
    inside = (u >= 0) & (u < shape[1]) & (v >= 0) & (v < shape[0])
    depth = np.zeros(shape, np.uint16)
    depth[v[inside].astype(int), u[inside].astype(int)] = np.rint(xyz[inside, 2] * 256)
    return depth


def compare(drive, row, xyz, pose, image, lens, distortion):
    matrix, depth = np.array(drive.info["view"]["camera_matrix"]), read_depth(drive.path(row, "depth"))
    expected = opencv_depth(xyz, pose, matrix, depth.shape)
    assert agreement(depth, expected) > 0.999
    assert agreement(expected, depth) > 0.8  # the rest lies behind leaves, glass and edges
    undistorted = cv2.remap(
        image, *cv2.initUndistortRectifyMap(lens, distortion, None, matrix, depth.shape[::-1], 5), 1
    )
    assert np.abs(cv2.imread(str(drive.path(row))) - undistorted.astype(int)).mean() < 0.5


def ingest_one(folder, geometry, image_path, points, pose, lens, distortion):
    image = cv2.imread(str(image_path))
    save_rig(folder / "rig.yaml", Rig(Camera(*image.shape[1::-1], lens, distortion), pose))
    records = (
        np.ascontiguousarray(points, "<f4")
        .ravel()
        .view([(name, "<f4") for name in ("x", "y", "z", "intensity")])
    )
    cloud = Message(messages.POINT_CLOUD, cloud_bytes(STAMP_NS, records), STAMP_NS)
    write_bag(folder / "one.bag", [image_message(image_path, STAMP_NS), cloud])
    assert (
        run(
            "ingest",
            folder / "one.bag",
            "--rig",
            folder / "rig.yaml",
            "--out",
            folder,
            "--geometry",
            geometry,
        )
        == 0
    )
    (drive,) = open_drives(folder)
    compare(drive, drive.rows()[0], points[:, :3], pose, image, lens, distortion)


@pytest.mark.parametrize(("unit", "geometry"), [("1", "full"), ("3", "paper"), ("5", "full")])
def test_horizon_on_a_road(shared_data, tmp_path, unit, geometry):
    folder = shared_data / "livox-horizon-road"
    values = np.array(
        re.findall(r"-?\d[\d.e-]*", (folder / f"parameter/{unit}/config.txt").read_text("utf-8")), float
    )
    points = np.loadtxt(next(folder.glob(f"lidar/{unit}/*.pcd")), skiprows=11)
    image = next(folder.glob(f"image/{unit}/*.jpg"))
    ingest_one(
        tmp_path, geometry, image, points, values[13:29].reshape(4, 4), values[:9].reshape(3, 3), values[9:13]
    )


def test_dense_mid40(shared_data, tmp_path):
    folder = shared_data / "livox-mid40-mlcc"
    lens = read_yaml(folder / "left.yaml")
    matrix = np.reshape(lens["CameraMat"]["data"], (3, 3))
    matrix[0, 1] = 0
    data = (folder / "1/10.pcd").read_bytes().partition(b"DATA binary\n")[2]
    pose = [
        [-0.028335, -0.999526, 0.011809, 0.008311],
        [-0.014607, -0.011399, -0.999828, 0.234855],
        [0.999489, -0.028503, -0.014277, 0.130234],
        [0, 0, 0, 1],
    ]
    points, distortion = (
        np.frombuffer(data, "<f4", 240887 * 4).reshape(-1, 4),
        np.array(lens["DistCoeffs"]["data"]),
    )
    ingest_one(tmp_path, "full", folder / "image/0/0.png", points, np.array(pose), matrix, distortion)


def test_kitti_with_its_own_calibration(shared_data, tmp_path):
    day = shared_data / "kitti-raw-0048" / "2011_09_26"
    assert run("ingest", day.parent, "--out", tmp_path, "--geometry", "full") == 0
    text = (day / "calib_cam_to_cam.txt").read_text() + (day / "calib_velo_to_cam.txt").read_text()
    p, rectify, r, t = (
        np.array(re.search(f"^{key}: (.*)", text, re.M)[1].split(), float).reshape(3, -1)
        for key in ("P_rect_02", "R_rect_00", "R", "T")
    )
    pose = np.linalg.inv(p[:, :3]) @ p @ np.vstack([rectify @ np.hstack([r, t]), [0, 0, 0, 1]])
    (drive,) = open_drives(tmp_path)
    assert [row.status for row in drive.rows()] == ["pair"] * 22
    for number in 0, 10, 21:
        xyz = np.fromfile(next(day.glob(f"*/velodyne_points/data/{number:010}.bin")), "<f4").reshape(-1, 4)[
            :, :3
        ]
        image = cv2.imread(str(next(day.glob(f"*/image_02/data/{number:010}.png"))))
        compare(drive, drive.rows()[number], xyz, pose, image, p[:, :3], None)


def test_other_recorders_bags(shared_data):
    def first(name, types):
        bag = Bag(shared_data / "ros1-bags" / name)
        topic = next(topic for topic, kind in bag.topics.items() if kind.type in types)
        return Message(bag.topics[topic].type, next(bag.read([topic]))[2], 0)

    assert parse_image(first("aruco_images.bag", messages.IMAGE_TYPES)).bgr().shape == (960, 1280, 3)
    scan, _ = parse_cloud(first("watercan.bag", messages.CLOUD_TYPES))
    assert len(scan.clean()) == 13966 and scan.offset_ns is None
