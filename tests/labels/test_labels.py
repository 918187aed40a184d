"""Odometry, the first pass, gathering and surfaces, on simulated streets."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from depthrig.core.projection import render_depth
from depthrig.core.scan import Scan, join_scans
from depthrig.core.view import make_view
from depthrig.formats import surfaces
from depthrig.labels.alignment import Alignment, align, conclude
from depthrig.labels.first_pass import FirstPass
from depthrig.labels.gather import Gatherer
from depthrig.labels.occlusion import MANY_SWEEPS, ONE_SWEEP, covers
from depthrig.labels.odometry import Odometry
from depthrig.labels.surfaces import boundary_map, normal_map
from depthrig.sim.rig import default_rig, knocked
from depthrig.sim.street import Scenario, Street
from scoring import Score

RIG = default_rig()
POSE, FULL, PAPER = RIG.camera_from_lidar, make_view(RIG, "full"), make_view(RIG, "paper")
# Each scenario, and when its 2.2 seconds start.
DRIVES = {
    "straight": (Scenario(51, city="a"), 0.0),
    "braking": (Scenario(52, speed_mps=10, stops=True, city="b"), 2.0),
    "pulling away": (Scenario(53, speed_mps=10, stops=True, city="c"), 5.0),
    "turning": (Scenario(54, speed_mps=10, turns=True, city="d"), 2.5),
    "fast": (Scenario(55, speed_mps=30, city="e"), 0.0),
    "still": (Scenario(56, speed_mps=0, traffic=False), 0.0),
    "tunnel": (Scenario(107, setting="tunnel", city="city 107"), 0.0),
    "open": (Scenario(111, setting="open", city="city 111"), 0.0),
}
STREETS = list(DRIVES)[:5]
every_street = pytest.mark.parametrize("name", STREETS)


@cache
def drive(name):
    scenario, start = DRIVES[name]
    street = Street(scenario)
    return street, start, [street.scan(start + k / 10).clean() for k in range(22)], street.imu(start, 2.2)


@cache
def gatherer(name, gyro=True):
    _, _, scans, imu = drive(name)
    odometry = Odometry(POSE, FULL, imu if gyro else ())
    odometry.seconds(0)
    for scan in scans:
        odometry.add_scan(scan)
    return Gatherer(odometry, FULL)


def window_at(scans, time_ns):
    joined = join_scans([scan for scan in scans if abs(scan.stamp_ns - time_ns) < 2e8], time_ns)
    return joined.select(np.abs(joined.offset_ns) < 5e7)


def first_pass(name, frames=(1, 6, 12), scans=None, imu=None):
    """The scores of the first pass and of the plain projection, and the last label."""
    street, start, own_scans, own_imu = drive(name)
    labeller, ours, plain = FirstPass(RIG, FULL), Score(), Score()
    for sample in own_imu if imu is None else imu:
        labeller.add_imu(sample)
    for scan in own_scans[:15] if scans is None else scans:
        labeller.add_scan(scan)
    for k in range(1, max(frames) + 1):
        time_ns = round((start + k / 10 + 0.02) * 1e9)
        window = window_at(own_scans, time_ns)
        label = labeller.label(window, time_ns)
        if k in frames:
            truth = street.truth(FULL, POSE, time_ns / 1e9)
            ours.add_depth(label.depth, truth)
            plain.add_depth(render_depth(FULL, POSE, window.xyz), truth)
    return ours, plain, label


@every_street
@pytest.mark.parametrize(("gyro", "limit_m", "limit_deg"), [(True, 0.04, 0.06), (False, 0.08, 0.3)])
def test_odometry_follows_the_true_path(name, gyro, limit_m, limit_deg):
    street, start, _, _ = drive(name)
    trajectory = gatherer(name, gyro).odometry.trajectory
    for t in start + np.array([0.2, 0.73, 1.41]):
        true = (
            POSE
            @ np.linalg.inv(street.world_from_lidar(t))
            @ street.world_from_lidar(t + 0.5)
            @ np.linalg.inv(POSE)
        )
        found = np.linalg.inv(trajectory.pose(t)) @ trajectory.pose(t + 0.5)
        assert np.linalg.norm((found - true)[:3, 3]) < limit_m
        assert np.degrees(Rotation.from_matrix(found[:3, :3].T @ true[:3, :3]).magnitude()) < limit_deg


@every_street
def test_the_first_pass_is_right_from_its_first_frame(name):
    ours, _, label = first_pass(name)
    assert ours.per_frame("labels") >= 16_000
    assert ours.share("wrong", "labels") < 0.01
    assert (label.motion, label.window_ms) == ("lidar+gyro", 100)


def test_with_no_gyro_the_lidar_alone_corrects_the_motion():
    ours, plain, label = first_pass("straight", imu=[])
    assert (label.motion, label.speed_mps) == ("lidar", pytest.approx(14, abs=0.4))
    assert ours.share("wrong", "labels") < 0.02 < 0.08 < plain.share("wrong", "labels")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda s: replace(s, gyro=s.gyro[::-1], accel=s.accel[::-1]),
        lambda s: replace(
            s, gyro=(s.gyro[0], -s.gyro[1], -s.gyro[2]), accel=(s.accel[0], -s.accel[1], -s.accel[2])
        ),
        lambda s: replace(s, gyro=(np.nan, 0.0, 0.0)),
    ],
    ids=["on its side", "upside down", "not a number"],
)
def test_an_imu_that_does_not_share_the_lidars_axes_is_left_out(spoil):
    ours, _, label = first_pass("turning", frames=(8,), imu=map(spoil, drive("turning")[3]))
    assert label.motion == "lidar"
    assert ours.share("wrong", "labels") < 0.02


def test_scans_of_20_ms_are_joined_into_sweeps():
    pieces = [
        replace(part, stamp_ns=part.stamp_ns + k * 20_000_000, offset_ns=part.offset_ns - k * 20_000_000)
        for scan in drive("straight")[2][:10]
        for k in range(5)
        if (part := scan.select(scan.offset_ns // 20_000_000 == k))
    ]
    assert first_pass("straight", frames=(3, 7), scans=pieces)[0].share("wrong", "labels") < 0.01


def test_tracking_resumes_after_lost_scans():
    scans = drive("straight")[2]
    ours, _, label = first_pass("straight", frames=(13,), scans=scans[:3] + scans[10:15])
    assert label.motion == "lidar+gyro"
    assert ours.share("wrong", "labels") < 0.01


@pytest.mark.parametrize("name", ["tunnel", "open"])
def test_weak_odometry_shortens_the_window_says_so_and_does_no_harm(name):
    ours, plain, label = first_pass(name)
    assert (label.motion, label.window_ms, label.speed_mps) == ("gyro", 50, None)
    assert ours.share("wrong", "labels") < plain.share("wrong", "labels")
    assert gatherer(name).gather(1.0) is None


@pytest.mark.parametrize("name", ["tunnel", "open"])
def test_weak_odometry_still_puts_oncoming_cars_in_their_place(name):
    ours, plain, _ = first_pass(name, frames=range(2, 14, 2))
    assert plain.share("moving_wrong", "moving") > 0.15
    assert ours.share("moving_wrong", "moving") < 0.04


def test_scans_that_are_mostly_sky_are_each_a_sweep():
    scans = drive("open")[2]
    assert min(np.ptp(scan.offset_ns) for scan in scans) < 7e7
    assert len(gatherer("open").odometry.sweeps) >= len(scans) - 1


def test_a_frame_whose_motion_is_not_yet_known_is_marked_by_a_short_window():
    scans, labeller = drive("straight")[2], FirstPass(RIG, PAPER)
    labeller.add_scan(scans[0].select(scans[0].offset_ns > 4e7))
    labeller.add_scan(scans[1])
    label = labeller.label(window_at(scans, 120_000_000), 120_000_000)
    assert (label.motion, label.window_ms) == ("none", 50)


def test_a_still_rig_gives_the_plain_projection():
    label = first_pass("still", frames=(6,))[2]
    plain = render_depth(FULL, POSE, window_at(drive("still")[2], 620_000_000).xyz)
    assert (label.depth[label.depth > 0] == plain[label.depth > 0]).mean() > 0.998
    assert np.count_nonzero(label.depth) > 0.98 * np.count_nonzero(plain)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(0, 300), st.sampled_from([1e-3, 1, 30, 3e4]), st.booleans())
def test_scans_of_nonsense_break_nothing(seed, count, spread_m, timed):
    rng, labeller = np.random.default_rng(seed), FirstPass(RIG, PAPER)
    for stamp_ns in np.cumsum(rng.integers(0, 3e8, 6)).tolist():
        offsets_ns, blank = rng.integers(0, 1e8, count) if timed else None, np.zeros(count, np.uint8)
        scan = Scan(
            stamp_ns, rng.normal(0, spread_m, (count, 3)).astype(np.float32), offsets_ns, blank, blank
        )
        labeller.add_scan(scan)
        assert np.count_nonzero(labeller.label(scan, stamp_ns).depth) <= count


@every_street
def test_gathered_labels_are_dense_and_right_and_so_are_their_surfaces(name):
    street, start, scans, _ = drive(name)
    score, one = Score(), Score()
    for t in start + np.array([0.92, 1.27]):
        cloud, truth = gatherer(name).gather(t), street.truth(FULL, POSE, t)
        depth = cloud.label.depth
        normals = surfaces.decode_normals(normal_map(FULL, cloud.xyz, depth))
        score.add_depth(depth, truth).add_surfaces(
            normals, surfaces.decode_boundaries(boundary_map(FULL, depth)), truth
        )
        one.add_depth(render_depth(FULL, POSE, window_at(scans, round(t * 1e9)).xyz), truth)
        assert not normals[depth == 0].any()
    assert score.per_frame("labels") >= 95_000
    assert score.share("wrong", "labels") <= 0.005
    assert score.per_frame("moving") >= one.per_frame("moving") > 0
    assert score.share("moving_wrong", "moving") <= 0.05
    assert score.per_frame("normals") >= 60_000
    assert np.median(score.normal_errors_deg) <= 2
    assert np.percentile(score.normal_errors_deg, 95) < 11.25
    assert score.boundary_f >= 0.85
    assert score.share("right_side", "both") > 0.98


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.floats(0, 2 * np.pi), st.floats(1.3, 20), st.sampled_from([ONE_SWEEP, MANY_SWEEPS]))
def test_a_plane_never_hides_itself(bearing, distance_m, sieve):
    rays = np.column_stack([np.random.default_rng(0).uniform(-0.3, 0.3, (20_000, 2)), np.ones(20_000)])
    facing = rays @ [np.cos(bearing), np.sin(bearing), 0.1]
    points = (rays * distance_m / facing[:, None])[facing > 0.02].astype(np.float32)
    assert (covers(points, np.array([0.4, 0.4]), sieve) > 0).mean() < 0.01


@pytest.mark.parametrize("sieve", [ONE_SWEEP, MANY_SWEEPS])
def test_a_sparse_board_hides_the_wall_behind_it_and_no_more(sieve):
    rng = np.random.default_rng(1)
    board = np.column_stack([rng.uniform(-1, 1, (2500, 2)), np.full(2500, 10)])
    wall = np.column_stack([rng.uniform(-6, 6, (9000, 2)), np.full(9000, 20)])
    hidden = covers(np.float32(np.vstack([board, wall])), np.array([0.4, 0.4]), sieve) > 0
    aside = np.abs(wall[:, :2]).max(axis=1)
    assert not hidden[:2500].any()
    assert hidden[2500:][aside < 1.8].all()
    assert not hidden[2500:][aside > 2.2].any()


def aligned(name, offset_ms=0.0, knock_deg=0.0, street=None):
    own, start, _, _ = drive(name)
    pose = knocked(RIG, knock_deg).camera_from_lidar
    images = [
        (t + offset_ms / 1e3, (street or own).image(PAPER, pose, t)) for t in start + np.linspace(0.4, 1.8, 6)
    ]
    return conclude([found] if (found := align(gatherer(name), PAPER, 1, images)) else [])


@pytest.mark.parametrize(
    ("name", "offset_ms", "knock_deg"), [("straight", 150, 0), ("fast", -150, 0.5), ("straight", 0, 3)]
)
def test_the_time_offset_and_a_knock_are_told_apart(name, offset_ms, knock_deg):
    found = aligned(name, offset_ms, knock_deg)
    assert found["time_offset_ms"] == pytest.approx(offset_ms, abs=3)
    assert found["misalignment_deg"] == pytest.approx(knock_deg, abs=0.1)
    assert found["knocked"] == bool(knock_deg)


def test_a_rig_that_stands_still_shows_a_knock_but_no_offset():
    found = aligned("still", 80, 0.5)
    assert (found["time_offset_ms"], found["applied_offset_ms"], found["knocked"]) == (None, 0, True)


def test_images_of_another_street_prove_nothing():
    found = aligned("straight", street=Street(Scenario(99)))
    assert (found["time_offset_ms"], found["misalignment_deg"], found["knocked"]) == (None, None, False)


def test_a_knock_must_last_and_dates_from_the_last_good_one():
    def drive_with(*yaws_deg):
        return conclude(
            [Alignment(100 * k + 1, 40, 1, np.array([0, yaw, 0]), 0.08) for k, yaw in enumerate(yaws_deg)]
        )

    assert not drive_with(0, 0.6, 0, 0)["knocked"]
    assert drive_with(0, 0, 0.6, 0.6)["knocked_from_frame"] == 101
    assert drive_with(0, 0, 0, 0.6)["knocked_from_frame"] == 201
    assert drive_with(0.6, 0.6, 0.6)["knocked_from_frame"] == 1


def test_stretches_that_disagree_give_no_offset():
    found = conclude([Alignment(1, offset, 1, np.zeros(3), 0.08) for offset in (20, 90)])
    assert (found["time_offset_ms"], found["applied_offset_ms"]) == (None, 0)


def doubted(*offsets_ms):
    """The spans in doubt, given each stretch's offset; None for one where nothing matches."""
    sigmas = [np.inf if offset is None else 1 for offset in offsets_ms]
    found = [
        Alignment(100 * k + 1, offset or 0, sigma, np.zeros(3), 0.08 * sigma)
        for k, (offset, sigma) in enumerate(zip(offsets_ms, sigmas, strict=True))
    ]
    return [(doubt["from_frame"], doubt["to_frame"]) for doubt in conclude(found)["doubts"]]


@pytest.mark.parametrize(
    ("offsets_ms", "spans"),
    [
        ((40, 41, 120, 40, 39), []),
        ((40, 41, 40, 120, 121, 39, 40), [(201, 501)]),
        ((0, 1, 80, 81), [(101, None)]),
        ((40, 41, 120, 121), [(1, None)]),
        ((40, None, None, None, 40, None, None), []),
        ((40, 40, None, None, None), [(101, None)]),
        ((None, None, None, None), []),
    ],
)
def test_an_offset_that_changes_and_edges_that_stop_matching_are_doubted(offsets_ms, spans):
    assert doubted(*offsets_ms) == spans


def test_the_stored_forms_of_surfaces():
    normals = np.array([[[0, -1, 0], [0, 0, 0], [0.6, 0, -0.8]]], np.float32)
    assert surfaces.encode_normals(normals)[0, :, ::-1].tolist() == [[128, 0, 128], [0, 0, 0], [204, 128, 25]]
    assert surfaces.decode_normals(surfaces.encode_normals(normals)) == pytest.approx(normals, abs=0.01)
    stored = np.array([[0, 64, 128, 160, 224]], np.uint8)
    found = surfaces.decode_boundaries(stored)
    assert found.known.tolist() == [[False, True, True, True, True]]
    assert np.degrees(found.angle[found.edge]) == pytest.approx([0, 90, 270])
    assert np.array_equal(surfaces.encode_boundaries(found), stored)
