"""Each export is read back by another project's reader: pykitti, Pillow, webdataset, rosbag, mcap, genpy."""

import io
import itertools
import json

import numpy as np
import pytest
from mcap.reader import make_reader
from PIL import Image
from scipy.spatial.transform import Rotation

from depthrig.dataset.drive import open_drives
from depthrig.dataset.export import shards
from depthrig.dataset.reader import Dataset
from harness import unavailable


def test_kitti_layout(originals, run, tmp_path):
    kitti = pytest.importorskip("pykitti.utils")
    both, out = tmp_path / "both", tmp_path / "kitti"
    for root in originals:
        run("pack", root, "--out", tmp_path / "c.tar", "--simulated", "--no-blur", "--force")
        run("merge", tmp_path / "c.tar", both)
    run("export", both, "--format", "kitti", "--out", out)
    run("export", both, "--format", "webdataset", "--out", tmp_path / "shards")
    for drive, folder in itertools.product(open_drives(both), (out, tmp_path / "shards")):
        assert "CC-BY-4.0" in (folder / f"LICENSE-{drive.id}").read_text()
    assert "LICENSE" in run("export", both, "--drive", drive.id, "--out", tmp_path / "one.bag")
    for part in "train", "val", "test":
        lines = (out / f"{part}_files_with_gt.txt").read_text().splitlines()
        assert lines
        for line, sample in zip(lines, Dataset(both, split=part), strict=True):
            image, depth, focal = line.split()
            calibration = kitti.read_calib_file(out / "raw" / image[:10] / "calib_cam_to_cam.txt")
            np.testing.assert_allclose(calibration["P_rect_02"].reshape(3, 4)[:, :3], sample["camera_matrix"])
            assert float(focal) == pytest.approx(sample["camera_matrix"][0, 0])
            np.testing.assert_array_equal(kitti.load_image(out / "raw" / image, "RGB"), sample["image"])
            np.testing.assert_array_equal(
                Image.open(out / "data_depth_annotated" / depth), sample["depth"] * 256
            )
    assert (
        len(list(out.glob("*/*/*/proj_depth/normal/image_02/*")))
        == len(list(out.glob("**/boundary/*/*")))
        > 10
    )
    assert "exists" in run("export", both, "--format", "kitti", "--out", out, status=1)


def test_webdataset_shards(data, run, tmp_path, monkeypatch):
    webdataset = pytest.importorskip("webdataset")
    monkeypatch.setattr(shards, "SHARD_PAIRS", 5)
    said = run("export", data, "--format", "webdataset", "--out", tmp_path / "shards")
    written = sum(len(Dataset(data, split=part)) for part in ("train", "val", "test"))
    assert f": {written} pairs" in said and f"{len(Dataset(data)) - written} between the splits" in said
    files = sorted(map(str, tmp_path.glob("shards/train-*.tar")))
    wanted = {sample["name"]: sample for sample in Dataset(data, split="train")}
    assert len(files) > 1
    for sample in webdataset.WebDataset(files, shardshuffle=False):
        about = json.loads(sample["json"])
        ours = wanted.pop(about["name"])
        np.testing.assert_array_equal(Image.open(io.BytesIO(sample["image.png"])), ours["image"])
        np.testing.assert_array_equal(Image.open(io.BytesIO(sample["depth.png"])), ours["depth"] * 256)
        np.testing.assert_array_equal(about["camera_matrix"], ours["camera_matrix"])
        assert {"normal.png", "boundary.png"} < sample.keys()
    assert not wanted


def read_bag(path):
    import rosbag

    with rosbag.Bag(str(path)) as bag:
        yield from ((topic, message) for topic, message, _ in bag.read_messages())


def read_mcap(path):
    from genpy.dynamic import generate_dynamic

    types = {}
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            if schema.name not in types:
                types[schema.name] = generate_dynamic(schema.name, schema.data.decode())[schema.name]
            yield channel.topic, types[schema.name]().deserialize(message.data)


@pytest.mark.parametrize(("name", "read"), [("drive.bag", read_bag), ("drive.MCAP", read_mcap)])
def test_a_drive_as_a_recording(data, run, tmp_path, name, read):
    try:
        from cv_bridge import CvBridge
    except ImportError:
        unavailable("ROS 1 is missing")
    run("export", data, "--out", tmp_path / name)
    topics = {}
    for topic, message in read(tmp_path / name):
        topics.setdefault(topic, []).append(message)
    pairs, pixels = Dataset(data, keep_poor=True, surfaces=True), CvBridge().imgmsg_to_cv2
    last = {topic: found[-1] for topic, found in topics.items()}
    sample = pairs[-1]
    assert len(topics["/labels/depth"]) == len(topics["/labels/normal"]) == len(pairs)
    np.testing.assert_array_equal(pixels(last["/camera/image_rect_color"], "rgb8"), sample["image"])
    np.testing.assert_array_equal(np.nan_to_num(pixels(last["/labels/depth"])), sample["depth"])
    np.testing.assert_array_equal(pixels(last["/labels/boundary"]) >= 128, sample["boundary"])
    assert last["/fix"].latitude == 37.8715 and "/depthrig/simulated" in last

    points = np.frombuffer(last["/labels/points"].data, np.float32).reshape(-1, 4)[:, :3]
    projected = points @ np.reshape(last["/camera/camera_info"].K, (3, 3)).T
    columns, rows = np.rint(projected[:, :2] / projected[:, 2:]).astype(int).T
    np.testing.assert_array_equal(sample["depth"][rows, columns], points[:, 2])

    (link,) = last["/tf_static"].transforms
    turn, shift = link.transform.rotation, link.transform.translation
    in_lidar = Rotation.from_quat([turn.x, turn.y, turn.z, turn.w]).apply(points) + np.array(
        [shift.x, shift.y, shift.z]
    )
    pose = open_drives(data)[0].rig.camera_from_lidar
    np.testing.assert_allclose(in_lidar @ pose[:3, :3].T + pose[:3, 3], points, atol=1e-3)
    assert (link.header.frame_id, link.child_frame_id) == (
        "livox_frame",
        last["/labels/points"].header.frame_id,
    )
