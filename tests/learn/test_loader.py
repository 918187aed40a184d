"""Frames, splits and batches."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from depthrig.core.camera import pinhole
from depthrig.core.errors import DepthrigError
from depthrig.formats import surfaces
from depthrig.formats.png import encode_png, read_depth
from depthrig.learn import sky
from depthrig.learn.frames import Frame, choose_cities, find_frames, fit_geometry, split_frames
from depthrig.learn.lists import Lists
from depthrig.learn.loader import Loader, load_sample, mirrored, taught_rows
from depthrig.learn.spec import Geometry, Spec
from recordings import run


def test_the_test_city_and_validation_stay_out_of_training(cities):
    frames = find_frames(cities)
    assert choose_cities(frames, [], None) == (["alder", "los-gatos"], "willow")
    assert choose_cities(frames, ["Willow", "Los Gatos"], None) == (["willow", "los-gatos"], "alder")
    assert choose_cities(frames, [], "none") == (["alder", "los-gatos", "willow"], "none")
    unsorted = [replace(frame, city="unsorted") for frame in frames[:2]]
    assert choose_cities(frames + unsorted, [], None) == (["alder", "los-gatos"], "willow")
    split = split_frames(frames, ["alder", "los-gatos"], "willow", 0.2)
    keys = [frame.key for part in split.values() for frame in part]
    assert len(keys) == len(set(keys)) and len(split["val"]) == 4
    assert {frame.city for frame in split["train"] + split["val"]} == {"alder", "los-gatos"}
    for chosen, test_city, cause in (["alder"], "Alder", "both"), ([], "paris", "no pairs of paris"):
        with pytest.raises(DepthrigError, match=cause):
            choose_cities(frames, chosen, test_city)


def test_an_epoch_has_each_frame_once_shuffled_and_some_flipped(cities):
    frames = find_frames(cities)[:24]
    loader = Loader(frames, fit_geometry(frames, 160, 120), ["depth"], 4, seed=3)
    known = {}
    for index, frame in enumerate(frames):
        depth = read_depth(frame.paths["depth"])
        known |= {depth.tobytes(): (index, False), depth[:, ::-1].tobytes(): (index, True)}
    seen = [known[depth.tobytes()] for batch in loader.batches(range(12)) for depth in batch["depth"]]
    order, flips = zip(*seen, strict=True)
    assert sorted(order[:24]) == sorted(order[24:]) == list(range(24)) and order[:24] != order[24:]
    assert 10 < sum(flips) < 38
    np.testing.assert_array_equal(loader.batch(7, 1, 2)["image"], loader.batch(7)["image"][1::2])


def test_a_mirrored_sample_is_the_sample_of_a_mirrored_world():
    def sample(side):
        """A tilted board whose left (-1) or right (1) end, going down, stands in front of a wall."""
        normals, edge = np.zeros((4, 6, 3)), np.zeros((4, 6), bool)
        normals[:, :3] = 0.6 * side, -0.48, -0.64
        edge[:, 2] = True
        angle = np.full((4, 6), np.arctan2(1, 2 * side))
        known = edge | normals.any(axis=2)
        normals, edge, known = (pixels[:, ::side] for pixels in (normals, edge, known))
        boundaries = surfaces.encode_boundaries(surfaces.Boundaries(known, edge, angle))
        return {"normal": surfaces.encode_normals(normals), "boundary": boundaries}

    flipped, expected = mirrored(sample(1)), sample(-1)
    np.testing.assert_array_equal(flipped["boundary"], expected["boundary"])
    assert np.abs(flipped["normal"].astype(int) - expected["normal"]).max() <= 1


def test_another_focal_length_moves_labels_and_never_blends_them(tmp_path):
    depth, image = np.zeros((128, 192), np.uint16), np.zeros((128, 192, 3), np.uint8)
    depth[40, 100], depth[41, 101], depth[90, 7], image[40:42, 100:102, 2] = 3000, 2000, 777, 200
    paths = {"image": tmp_path / "a.png", "depth": tmp_path / "a_depth.png"}
    paths["image"].write_bytes(encode_png(image)), paths["depth"].write_bytes(encode_png(depth))
    frame = Frame("a", "a", "a", paths, pinhole(192, 128, 200, 200, 99.5, 49.5))
    geometry = fit_geometry([frame], 96, 64)
    assert geometry == Geometry(96, 64, 100, 49.5, 24.5)
    sample = load_sample(frame, geometry, ["depth"])
    assert (sample["depth"][20, 50], sample["depth"][45, 3], np.count_nonzero(sample["depth"])) == (
        2000,
        777,
        2,
    )
    assert sample["image"][20, 50].tolist() == [200, 0, 0]


def test_a_damaged_frame_is_named_and_passed_over(cities, tmp_path, caplog):
    frames = find_frames(shutil.copytree(cities, tmp_path / "data"))[:4]
    frames[0].paths["image"].write_bytes(b"torn")
    frames[1].paths["depth"].unlink()
    batch = Loader(frames, fit_geometry(frames, 96, 64), ["depth", "normal"], 4, 0).batch(0)
    assert batch["depth"].any(axis=(1, 2)).sum() == 2 and frames[0].key in caplog.text


def test_the_sky_is_far_but_a_window_and_what_the_lidar_never_sees_are_not():
    wall = np.zeros((200, 300), np.uint16)
    wall[40:160:3, ::3] = 5000
    street = wall.copy()
    street[:110, 100:200] = street[80:130, 20:70] = 0
    street[150, 150] = 90 * 256
    labels = sky.far_labels(street, sky.lidar_field([wall, street]))
    assert labels[70, 150] == labels[150, 150] == sky.FAR and labels[43, 3] == sky.NEAR
    assert labels[105, 45] == labels[10, 150] == labels[190, 150] == sky.UNKNOWN


def test_a_model_knows_where_it_was_taught(cities):
    frames = find_frames(cities)
    geometry = fit_geometry(frames, 160, 120)
    taught = Spec("light", "", geometry, taught_rows=taught_rows(frames, geometry)).taught()
    assert taught[read_depth(frames[0].paths["depth"]) > 0].mean() > 0.98 and taught.mean() < 0.6


def test_the_commonest_camera_is_counted_over_drives():
    drives = [(pinhole(96, 64, focal, focal, 48, 32), count) for focal, count in ((90, 3), (70, 2), (70, 2))]
    frames = [Frame("", "", "", {}, camera) for camera, count in drives for _ in range(count)]
    assert fit_geometry(frames, 96, 64).focal_px == 70


def test_kittis_layout_holds_the_same_pairs(cities, tmp_path):
    assert run("export", cities, "--format", "kitti", "--out", tmp_path / "kitti") == 0
    frames, originals = find_frames(tmp_path / "kitti"), find_frames(cities)
    assert choose_cities(frames, [], None)[1] == "kitti-test"
    listed = Lists(tmp_path / "kitti").frames(tmp_path / "kitti" / "train_files_with_gt.txt")
    assert all(frame.simulated for frame in [*frames, *listed])
    stored = {read_depth(frame.paths["depth"]).tobytes() for frame in originals}
    assert all(read_depth(f.paths["depth"]).tobytes() in stored and f.paths["image"].exists() for f in frames)
    np.testing.assert_allclose(frames[0].camera.matrix, originals[0].camera.matrix, rtol=1e-5)
    (tmp_path / "kitti" / "raw").rename(tmp_path / "elsewhere")
    with pytest.raises(DepthrigError, match="--kitti-raw"):
        find_frames(tmp_path / "kitti")
    assert len(find_frames(tmp_path / "kitti", tmp_path / "elsewhere")) == len(frames)


def test_kittis_validation_selection(tmp_path):
    name = "2011_09_26_drive_0002_sync_{}_0000000005_image_02"
    files = {
        f"image/{name.format('image')}.png": encode_png(np.zeros((40, 60, 3), np.uint8)),
        f"groundtruth_depth/{name.format('groundtruth_depth')}.png": encode_png(np.ones((40, 60), np.uint16)),
        f"intrinsics/{name.format('image')}.txt": b"721.5 0 30 0 721.5 20 0 0 1\r\n",
    }
    for path, content in files.items():
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).write_bytes(content)
    (frame,) = find_frames(tmp_path)
    assert frame.camera.size == (60, 40) and frame.camera.focal.tolist() == [721.5, 721.5]
