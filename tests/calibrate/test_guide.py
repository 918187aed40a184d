"""The guide, fed faster than real time, and its page in a browser."""

import itertools

import numpy as np

from browser import PHONE, fits, open_page
from depthrig.calibrate.board import Board
from depthrig.calibrate.guide import Guide
from depthrig.cli.main import main
from depthrig.formats.rig import load_rig
from depthrig.sim import horizon_pattern
from depthrig.sim.board_holder import BoardHolder
from depthrig.sim.board_scene import BoardScene
from depthrig.sim.boards import place, projection_error_px
from depthrig.sim.rig import default_rig
from depthrig.web.calibration import calibration_server

RIG = default_rig()


class Session:
    def __init__(self, folder, camera=RIG.camera, square_m=0.08):
        self.said, self.frames, self.rng = [], itertools.count(), np.random.default_rng(0)
        self.guide = Guide(
            Board(7, 5, square_m), folder / "rig.yaml", folder / "captures", camera, self.said.append
        )

    def feed(self, image, cloud):
        time_s = next(self.frames) / 10
        if cloud is not None:
            self.guide.add_cloud(time_s, cloud)
        if image is not None:
            self.guide.add_image(time_s, image[..., 0].copy())
        self.guide.tick(time_s)
        return self.guide.status

    def hold(self, pose, frames, scanned=None):
        image = BoardScene(pose, held=True).image(RIG, self.rng)
        for frame in range(frames):
            beams = horizon_pattern.directions(frame * 24_000, 24_000)
            status = self.feed(
                image, BoardScene(pose if scanned is None else scanned, True).cloud(beams, self.rng)
            )
        return status


def test_both_stages_end_by_themselves_and_can_be_solved_again(tmp_path):
    (tmp_path / "rig.yaml").write_text("the previous rig")
    session, holder = Session(tmp_path, None), BoardHolder(RIG, seed=3)
    status = session.guide.status
    for _ in range(1000):
        status = session.feed(*holder.frame(status["stage"] == "Lens", status["judged"]))
        if status["done"]:
            break
    assert projection_error_px(load_rig(tmp_path / "rig.yaml"), RIG) < 0.15
    assert not any(need for row in status["needs"] for _, need in row)
    assert [kept.read_text() for kept in tmp_path.glob("rig-*.yaml")] == ["the previous rig"]
    for step in ("intrinsics", "extrinsics"):
        assert (
            main(["calibrate", step, str(tmp_path / "captures"), "--out", str(tmp_path / "again.yaml")]) == 0
        )
    assert projection_error_px(load_rig(tmp_path / "again.yaml"), load_rig(tmp_path / "rig.yaml")) < 0.001


def test_only_a_still_board_in_a_new_place_is_taken(tmp_path):
    session = Session(tmp_path)
    assert session.hold(place(0, 0, 1.3), 1)["headline"] == "Step back"
    for step in range(4):
        status = session.hold(place(20 + step * 0.3, 0, 4), 6)
    assert (status["headline"], status["judged"]) == ("Hold still", 0)
    status = session.hold(place(22, 0, 4), 40)
    assert (status["headline"], status["judged"]) == ("Got it", 1)
    assert status["needs"][1][0] == ("near left", 1)
    assert session.hold(place(21, 0, 4), 1)["headline"] == "Move on"
    status = session.hold(place(0, 0, 4), 45, scanned=place(180, 0, 30))
    assert (status["headline"], status["taken"]) == ("Not usable", 1)
    assert "LiDAR: no chequer" in session.said[-1]
    session.guide.finish_stage()
    assert "too few views" in session.feed(None, None)["advice"]
    assert not (tmp_path / "rig.yaml").exists()


def test_a_wrong_square_is_named_at_the_first_view(tmp_path):
    status = Session(tmp_path, square_m=0.09).hold(place(0, 0, 4), 20)
    assert "measures squares of 0.080 m" in status["detail"]


def test_silent_or_changed_sensors_are_named(tmp_path):
    session = Session(tmp_path)
    image = BoardScene(place(0, 0, 4)).image(RIG, session.rng)
    assert "1280x960 images but the camera's are 640x480" in session.feed(image[::2, ::2], None)["detail"]
    assert session.feed(image, None)["headline"] == "No LiDAR"
    assert [session.feed(None, None) for _ in range(40)][-1]["headline"] == "No camera"


def test_page(tmp_path):
    session = Session(tmp_path)
    session.hold(place(22, 0, 4), 16)
    with calibration_server(session.guide, 0) as server, open_page(server.urls[0], PHONE) as page:
        for text in ("Got it", "near left: 1 more", "1 of 12 views"):
            page.get_by_text(text).wait_for()
        for picture in ("#live", "#last"):
            page.locator(picture).wait_for()
        assert fits(page)
        page.click("#sound")
        with page.expect_response("**/finish"):
            page.click("#finish")
        session.feed(None, None)
        page.get_by_text("too few views").wait_for()
