from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from depthrig.core.errors import DepthrigError
from depthrig.dataset.drive import open_drives
from depthrig.dataset.figures import measure
from depthrig.dataset.frames import Frames
from depthrig.dataset.quality import verdicts
from depthrig.dataset.reader import Dataset


def test_samples_match_what_pillow_reads(data):
    pairs = Dataset(str(data), "BERKELEY", surfaces=True)
    sample = pairs[-1]
    stem = data / "berkeley" / str(sample["name"])
    np.testing.assert_array_equal(sample["image"], Image.open(f"{stem}.png"))
    np.testing.assert_array_equal(sample["depth"] * 256, Image.open(f"{stem}_depth.png"))
    np.testing.assert_allclose(sample["normal"][5, 5], (0, -0.6, -0.8), atol=0.01)
    assert sample["boundary"].nonzero()[1].tolist() == [100] * 352
    assert sample["depth"].dtype == np.float32
    assert len(list(pairs)) == len(pairs)
    with pytest.raises(DepthrigError, match="no pairs in city 'oakland'; there is berkeley"):
        Dataset(data, "Oakland")


def test_pytorch_batches_it(data):
    loaders = pytest.importorskip("torch.utils.data")
    batch = next(iter(loaders.DataLoader(Dataset(data, split="train", surfaces=True), 4)))
    assert batch["image"].shape == batch["normal"].shape == (4, 352, 704, 3)
    assert batch["name"].tolist() == Dataset(data).names[:4].tolist()


def judged(data, changes):
    """The verdicts on the first drive's pairs, after each row is changed by `changes(position, row)`."""
    (drive,) = open_drives(data)
    rows = [replace(row, window_ms=100.0, speed_mps=None) for row in drive.rows() if row.name]
    drive.save_rows(replace(row, **changes(position, row)) for position, row in enumerate(rows))
    return {position: why for position, why in enumerate(verdicts(Frames.open(data))) if why}


def test_each_fault_is_found_in_the_picture_or_the_index(data):
    image, first = cv2.imread(str(min(data.glob("berkeley/*")))), Frames.open(data)[0][1]
    changes = {
        1: measure(cv2.blur(image, (11, 1)))._asdict(),
        2: measure(image // 12)._asdict(),
        3: measure(cv2.multiply(image, (5,) * 4))._asdict(),
        4: {"labels": 300},
        6: {"window_ms": 50.0},
        7: {"image_crc32": first.image_crc32, "probe": first.probe},
        8: {"image_crc32": first.image_crc32},
        9: {"withdrawn": 1},
        11: {"speed_mps": 0.02},
        12: {"speed_mps": 0.02},
    }
    found = judged(data, lambda position, _: changes.get(position, {}))
    reasons = ["blurred", "badly exposed", "badly exposed", "too few labels", "weak odometry", "repeated"]
    assert found == dict(
        zip((1, 2, 3, 4, 6, 7, 9, 12), [*reasons, "withdrawn", "standing still"], strict=True)
    )
    assert Dataset(data).left_out.total() == 8
    assert Dataset(data, keep_poor=True).left_out == {"withdrawn": 1}


def test_a_stop_with_no_odometry_keeps_one_frame(data):
    image, rng = cv2.imread(str(min(data.glob("berkeley/*")))), np.random.default_rng(0)

    def noisy(*_):
        return measure(np.clip(image + rng.normal(0, 3, image.shape), 0, 255).astype(np.uint8))._asdict()

    assert set(judged(data, noisy).values()) == {"standing still"}
    assert len(Dataset(data)) == 1


def test_frames_after_a_knock_are_left_out(data, run):
    (drive,) = open_drives(data)
    drive.info["labels"] = {"knocked": True, "knocked_from_frame": 10}
    drive.save()
    assert Dataset(data).frames.table["frame"].max() == 9
    assert "knocked by frame 10" in run("check", data)


def test_frames_in_doubt_are_left_out(data, run):
    (drive,) = open_drives(data)
    spans = (3, 4), (7, None)
    drive.info["labels"] = {"doubts": [{"from_frame": a, "to_frame": b, "why": "late"} for a, b in spans]}
    drive.save()
    assert Dataset(data).frames.table["frame"].tolist() == [1, 2, 5, 6]
    assert "labels in doubt" in run("check", data)


def test_real_photographs_are_sharp_and_well_exposed(shared_data):
    for path in shared_data.glob("livox-horizon-road/image/*/*"):
        figures = measure(cv2.imread(str(path)))
        assert figures.sharpness > 0.6 and 60 < figures.brightness < 180 and figures.clipped < 0.5
