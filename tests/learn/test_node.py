"""The inference node: its logic alone, and then under a real master beside the collector."""

from dataclasses import replace

import numpy as np
import pytest

import toy_models
from depthrig.core.view import make_view
from depthrig.dataset.marks import MARKS
from depthrig.formats import messages
from depthrig.formats.images import parse_image
from depthrig.learn.export import export
from depthrig.learn.live import Hardest, LiveError, LiveModel, Prediction
from depthrig.learn.runtime import Predictor
from depthrig.learn.spec import Geometry, Spec
from depthrig.sim.street import Scenario, Street
from harness import wait_for
from inference_replay import SURFACE_TOPICS, TOPICS, Replay
from recordings import RIG, counts, frames_in, recording, save

VIEW = make_view(RIG, "paper")
GEOMETRY = Geometry(704, 352, VIEW.focal[0], *VIEW.centre)


def images(stream):
    return [parse_image(message) for message in stream if message.type == messages.IMAGE]


class Flat:
    def __init__(self, **spec):
        self.spec = Spec("light", "", **spec)

    def __call__(self, rgb):
        far = np.zeros(rgb.shape[:2], np.float32)
        far[:40] = 1
        return {"depth": np.full_like(far, 10), "far": far}


def test_no_depth_where_the_camera_is_blind_or_the_model_untaught_and_none_in_the_sky():
    photo = images(recording())[0]
    wide = replace(GEOMETRY, focal_px=GEOMETRY.focal_px / 2)
    depth = LiveModel(Predictor(Flat(geometry=wide)), RIG.camera).predict(photo).published_depth()
    assert np.isnan(depth[176, [5, 700]]).all() and depth[176, 352] == 10
    predictor = Predictor(Flat(geometry=GEOMETRY, taught_rows=[(20, 300)]))
    prediction = LiveModel(predictor, RIG.camera).predict(photo)
    np.testing.assert_array_equal(
        prediction.published_depth()[[10, 30, 100, 320], 352], [np.nan, np.inf, 10, np.nan]
    )
    assert LiveModel(predictor, RIG.camera, extrapolate=True).predict(photo).published_depth()[320, 352] == 10
    cloud = prediction.cloud()
    pixels = VIEW.project(np.column_stack([cloud[axis] for axis in "xyz"]))
    np.testing.assert_allclose(pixels[[0, -1]], [(0, 40), (703, 300)], atol=1e-3)
    assert cloud["rgb"][:1].view(np.uint8)[:3].tolist() == prediction.image[40, 0].tolist()


@pytest.mark.parametrize("delay", [0, 60])
def test_live_error_is_the_true_error_whichever_comes_first(delay):
    """The prediction is the simulator's exact depth, a fifth too deep, and is `delay` messages late."""
    from depthrig.sim.recording import Recording, Sensors

    street = Street(Scenario(seed=11, duration_s=1.5))
    times, stream = Recording(street, Sensors(rig=RIG)).exposures(), recording()[1:]
    live, due, errors = LiveError(RIG, VIEW), {}, []
    for index, message in enumerate(stream):
        errors += live.add(message)
        if message.type == messages.IMAGE:
            due[index + delay] = parse_image(message).stamp_ns
        if stamp := due.get(index):
            depth = 1.2 * street.truth(VIEW, RIG.camera_from_lidar, times[stamp]).depth_m
            errors += live.add(Prediction(stamp, None, {"depth": depth}, VIEW))
    assert len(errors) >= 10 and np.median([error for _, error in errors]) == pytest.approx(0.2, abs=0.02)


def test_about_the_worst_twentieth_is_picked():
    errors, hardest = np.random.default_rng(0).random(1000), Hardest()
    picked = [error for error in errors if hardest.picks(error)]
    assert 30 < len(picked) < 80 and min(picked) > 0.85


@pytest.mark.ros
def test_a_replay_beside_the_collector(ros, tmp_path):
    """The rate is measured by benchmarks/node.py, on this same replay."""
    network = toy_models.network(GEOMETRY, normals="angular", boundaries=True, simulated=True)
    export(network, tmp_path / "model.onnx")
    bag, rig = save(tmp_path, stream := recording(4.0))
    (tmp_path / "torch.py").write_text("raise SystemExit('the node must not need PyTorch')")
    ros.env["PYTHONPATH"] = f"{tmp_path}:{ros.env['PYTHONPATH']}"
    replay = Replay(ros, tmp_path, TOPICS + SURFACE_TOPICS, rig, model=".", rig=rig.name)
    stamps = [photo.stamp_ns for photo in images(stream)]
    assert replay.play(bag).wait(120) == 0
    for topic in [*TOPICS[:-1], *SURFACE_TOPICS]:
        wait_for(lambda topic=topic: stamps[-1] in dict(replay.heard(topic)), f"the newest frame's {topic}")
    assert ros.stop(replay.collector) == 0 and counts(replay.data)["pairs"] == frames_in(stream)
    assert (heard := [stamp for stamp, _ in replay.heard("depth")]) == sorted(set(heard) & set(stamps))
    replay.play(bag, "--loop")
    wait_for(lambda: replay.heard("error") and (replay.data / MARKS).exists(), "a marked frame", 240)
    last = replay.finish()
    depth, info = last["depth"], last["camera_info"]
    assert (depth.encoding, depth.width, depth.height, info.width) == ("32FC1", 704, 352, 704)
    np.testing.assert_allclose(info.K, VIEW.matrix.ravel())
    assert 0 < np.nanmin(np.frombuffer(depth.data, np.float32)) <= 80
    assert [field.name for field in last["points"].fields] == ["x", "y", "z", "rgb"]
    normals = np.frombuffer(last["normals"].data, np.float32).reshape(-1, 3)
    assert np.nanmedian(np.linalg.norm(normals, axis=1)) == pytest.approx(1, abs=0.01)
    assert int((replay.data / MARKS).read_text().splitlines()[1].split(",")[0]) in stamps


@pytest.mark.ros
def test_with_no_rig_the_lens_is_camera_infos(ros, tmp_path):
    export(toy_models.network(), tmp_path / "model.onnx")
    replay = Replay(ros, tmp_path, ["depth"], model=tmp_path / "model.onnx")
    replay.play(save(tmp_path, recording())[0], "--loop", topics=["/camera/image_raw"])
    wait_for(lambda: "metres depend on the lens" in replay.node.log.read_text(), "the warning")
    assert not replay.heard("depth")
    lens = RIG.camera
    info = {"width": lens.width, "height": lens.height, "distortion_model": lens.model}
    info |= {"K": lens.matrix.ravel().tolist(), "D": lens.distortion.tolist()}
    ros.start("rostopic", "pub", "/camera/camera_info", "sensor_msgs/CameraInfo", info)
    wait_for(lambda: replay.heard("depth"), "depth")


@pytest.mark.ros
def test_with_no_weights_it_says_how_to_get_them(ros):
    node = ros.launch("infer.launch")
    node.wait(90)
    assert "depthrig train" in node.log.read_text()
