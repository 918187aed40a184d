"""The clock and the windower, on clouds in which each point's x tells the true time at which it was taken."""

from dataclasses import replace

import numpy as np
import pytest

from depthrig.core.scan import Imu, Scan
from depthrig.formats import clouds, messages
from depthrig.formats.images import image_bytes
from depthrig.formats.messages import Message
from depthrig.pipeline.events import Break, Pairing, Unpaired
from depthrig.pipeline.pairer import Pairer

EPOCH_S = 1_700_000_000
POINTS = 192


def ns(seconds):
    return round(seconds * 1e9)


def host(t):
    return EPOCH_S * 10**9 + ns(t)


def boot(t):
    return ns(500 + t * (1 + 40e-6))


def drive(
    lidar=boot, camera=host, arrival=host, phase_s=0.03, jitter_s=0.003, layout=clouds.CUSTOM_POINT,
    seconds=6, latency_s=0.02,
):  # fmt: skip
    """(true arrival, message) for each message, and each frame's true exposure."""
    rng, sent, exposures = np.random.default_rng(7), [], {}
    for k in range(seconds * 10):
        times = k / 10 + np.arange(POINTS) / POINTS / 10
        xyz = np.column_stack([1 + times, np.zeros((POINTS, 2))]).astype(np.float32)
        zeros = np.zeros(POINTS, np.uint8)
        scan = Scan(lidar(k / 10), xyz, np.arange(POINTS) * 10**8 // POINTS, zeros, zeros)
        late = times[-1] + 0.0005 + rng.random() * jitter_s
        sent.append(
            (
                late,
                Message(
                    messages.IMU,
                    messages.imu_bytes(Imu(lidar(k / 10), (k / 10, 0, 0), (0, 0, 1))),
                    arrival(late),
                ),
            )
        )
        data = clouds.cloud_bytes(scan.stamp_ns, clouds.points_of(scan, layout))
        sent.append((late, Message(messages.POINT_CLOUD, data, arrival(late))))
        if k < seconds * 10 - 2:
            t = exposures[k + 1] = k / 10 + 0.05 + phase_s + rng.random() * jitter_s / 3
            data = image_bytes(camera(t), np.zeros((2, 2), np.uint8), "mono8")
            sent.append((t + latency_s, Message(messages.IMAGE, data, arrival(t + latency_s), k + 1)))
    return sorted(sent, key=lambda entry: entry[0]), exposures


def run(sent, exposures):
    """For each pairing, how far its points' stated times are from the truth; and all events."""
    events = list(Pairer().pair_all(message for _, message in sent))
    outcomes = [event for event in events if isinstance(event, Pairing | Unpaired)]
    assert sorted(event.frame.number for event in outcomes) == sorted(m.frame for _, m in sent if m.frame)
    pairings = [event for event in outcomes if isinstance(event, Pairing)]
    errors = [
        np.abs(p.window.xyz[:, 0] - 1 - exposures[p.frame.number] - p.window.offset_ns / 1e9).max()
        for p in pairings
    ]
    return np.array(errors), pairings, events


def stepped(clock, step_s, at_s=3.013):
    return lambda t: clock(t) + (ns(step_s) if t >= at_s else 0)


@pytest.mark.parametrize("phase_ms", range(0, 101, 10))
@pytest.mark.parametrize("jitter_ms", [0, 20])
def test_no_frame_is_lost_at_any_phase(phase_ms, jitter_ms):
    sent, exposures = drive(phase_s=phase_ms / 1e3, jitter_s=jitter_ms / 1e3)
    errors, pairings, events = run(sent, exposures)
    assert len(pairings) == len(exposures) and not any(isinstance(event, Break) for event in events)
    assert errors.max() < 0.002 + jitter_ms / 3e3
    for window in (pairing.window for pairing in pairings[1:]):
        assert window.offset_ns.min() == pytest.approx(-5e7, abs=4e6) and window.offset_ns.min() >= -5e7
        assert window.offset_ns.max() == pytest.approx(5e7, abs=4e6) and window.offset_ns.max() < 5e7


@pytest.mark.parametrize("layout", [clouds.LIVOX_POINT, clouds.PCL_POINT, clouds.LIVOX2_POINT])
def test_per_point_time_of_the_other_livox_formats(layout):
    errors, pairings, _ = run(*drive(layout=layout))
    assert len(pairings) == 58 and errors.max() < 0.002


def test_stamps_on_the_hosts_clock_are_left_alone():
    errors, _, _ = run(*drive(lidar=host, jitter_s=0.05))
    assert len(errors) == 58 and errors.max() < 1e-5


def test_sensors_that_share_a_clock_are_left_alone_when_the_host_does_not():
    errors, _, _ = run(*drive(lidar=host, arrival=lambda t: host(1e8 + t / 3)))
    assert len(errors) == 58 and errors.max() < 1e-5


@pytest.mark.parametrize(
    "lidar", [lambda t: host(t + 37), lambda t: host(t + 0.1)], ids=["TAI", "stamped when sent"]
)
def test_stamps_that_only_look_like_the_hosts_are_fitted(lidar):
    errors, _, _ = run(*drive(lidar=lidar, layout=clouds.PCL_POINT))
    assert len(errors) == 58 and errors.max() < 0.002


@pytest.mark.parametrize("step_s", [-3600, -1, -0.3, -0.07, 0.07, 0.3, 1, 3600])
@pytest.mark.parametrize("at_s", [3.013, 3.085, 3.095, 3.1002])
def test_a_step_of_the_hosts_clock_never_gives_a_wrong_pair(step_s, at_s):
    clock = stepped(host, step_s, at_s)
    errors, pairings, events = run(*drive(camera=clock, arrival=clock))
    assert errors.max() < 0.004 and len(pairings) >= 54
    assert sum(isinstance(event, Break) for event in events) == 1 and pairings[-1].segment == 1


@pytest.mark.parametrize(
    "lidar", [stepped(boot, -502), stepped(boot, EPOCH_S - 500 + 37)], ids=["reboot", "PTP"]
)
def test_a_jump_of_the_lidars_clock(lidar):
    errors, pairings, events = run(*drive(lidar=lidar))
    assert errors.max() < 0.003 and len(pairings) == 58 and pairings[-1].segment == 1
    samples = [event for event in events if isinstance(event, Imu)]
    assert len(samples) == 60 and all(abs(imu.stamp_ns - host(imu.gyro[0])) < 3e6 for imu in samples)


def test_frames_with_no_lidar_are_dropped_with_the_reason():
    sent, exposures = drive(seconds=10)
    errors, pairings, events = run([(t, m) for t, m in sent if m.frame or not 3.05 < t < 7.05], exposures)
    assert errors.max() < 0.002 and len(pairings) == 98 - 39
    assert {event.reason for event in events if isinstance(event, Unpaired | Break)} == {
        "no_lidar",
        "lidar_silent",
    }


@pytest.mark.parametrize("lidar", [boot, host])
def test_a_cloud_lost_at_the_start_does_not_stretch_the_first(lidar):
    sent, exposures = drive(lidar=lidar, layout=clouds.LIVOX_POINT)
    errors, _, _ = run([(t, m) for t, m in sent if m.frame or not 0.15 < t < 0.25], exposures)
    assert len(errors) == 58 and errors.max() < 0.002


@pytest.mark.parametrize("ahead_s", [-0.7, -0.06, 0.3, 0.55, 0.9, 5])
def test_synchronised_sensors_stay_together_when_the_host_is_a_little_off(ahead_s):
    errors, _, _ = run(*drive(lidar=host, arrival=lambda t: host(t + ahead_s), layout=clouds.LIVOX_POINT))
    assert len(errors) == 58 and errors.max() < 1e-5


@pytest.mark.parametrize("lidar", [boot, host])
@pytest.mark.parametrize(
    "delay",
    [lambda t: np.clip(t - 1, 0, 3) * 0.2, lambda t: max(1.2 - t * 0.99, 0), lambda t: 0.06 * (2 < t < 3.5)],
    ids=["a queue fills", "a backlog drains", "late for a while"],
)
def test_a_late_lidar_is_not_a_jump(lidar, delay):
    sent, exposures = drive(lidar=lidar)
    late = [(t, m) if m.frame else (t + delay(t), replace(m, arrival_ns=host(t + delay(t)))) for t, m in sent]
    errors, pairings, _ = run(sorted(late, key=lambda entry: entry[0]), exposures)
    assert len(errors) == 58 and errors.max() < 0.002 and pairings[-1].segment == 0


@pytest.mark.parametrize("step_s", [-5, -0.3, 0.3, 5])
@pytest.mark.parametrize("stepping", ["camera", "arrival", "lidar", "camera arrival"])
@pytest.mark.parametrize("lidar", [boot, host])
@pytest.mark.parametrize("phase_s", [0.05, 0.09])
def test_any_clock_may_part_from_the_others(lidar, stepping, step_s, phase_s):
    clocks = {"lidar": lidar, "camera": host, "arrival": host}
    clocks |= {name: stepped(clocks[name], step_s) for name in stepping.split()}
    errors, _, _ = run(*drive(phase_s=phase_s, **clocks))
    assert len(errors) >= 55 and errors.max() < 0.004


def test_clouds_with_no_stamp_go_by_their_arrival():
    errors, _, _ = run(*drive(lidar=lambda t: 0))
    assert len(errors) == 58 and errors.max() < 0.005


@pytest.mark.parametrize("seed", range(20))
def test_a_busy_host_does_not_move_the_cameras_stamps(seed):
    rng, (sent, _), last = np.random.default_rng(seed), drive(), {}
    for i, (t, message) in enumerate(sent):
        t = last[message.type] = max(t + rng.uniform(0, 0.08, 2).sum(), last.get(message.type, 0) + 1e-6)
        sent[i] = t, replace(message, arrival_ns=host(t))
    events = Pairer().pair_all(message for _, message in sorted(sent, key=lambda entry: entry[0]))
    frames = [event.frame for event in events if isinstance(event, Pairing)]
    assert len(frames) > 48 and all(frame.time_ns == frame.photo.stamp_ns for frame in frames)


@pytest.mark.parametrize("rate", [0.5, 2, 5, 10])
def test_a_bag_played_at_any_rate_without_its_clock_loses_nothing(rate):
    rng, (sent, exposures), last = np.random.default_rng(3), drive(lidar=host, seconds=25), {}
    for i, (t, message) in enumerate(sent):
        t = t / rate + rng.exponential(0.004) + 0.08 * (rng.random() < 0.01)
        t = last[message.type] = max(t, last.get(message.type, 0) + 1e-5)
        sent[i] = t, replace(message, arrival_ns=host(1e7 + t))
    errors, _, _ = run(sorted(sent, key=lambda entry: entry[0]), exposures)
    assert len(errors) == len(exposures) and errors.max() < 1e-4


def test_a_fast_replay_is_not_held_back():
    """Thirty frames let go at once would overflow the labeller's queue."""
    pairer, waiting, most = Pairer(), 0, 0
    for t, message in drive(lidar=host, seconds=10)[0]:
        events = pairer.add(replace(message, arrival_ns=host(1e7 + t / 5)))
        waiting += bool(message.frame) - sum(isinstance(event, Pairing) for event in events)
        most = max(most, waiting)
    assert most <= 6 and waiting == 0


@pytest.mark.parametrize("seed", range(6))
def test_random_steps_give_no_wrong_pair(seed):
    """A LiDAR that is synchronised to the host follows its step up to a second later."""
    rng = np.random.default_rng(seed)
    for _ in range(40):
        step_s, at_s = rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(0.05), 1)), rng.uniform(1.5, 4)
        follows_s = at_s + rng.choice([0, rng.random()])
        clocks = {"lidar": (boot, host)[rng.integers(2)], "camera": host, "arrival": host}
        stepping = rng.choice(["camera arrival", "lidar camera", "lidar camera arrival"]).split()
        clocks |= {n: stepped(clocks[n], step_s, follows_s if n == "lidar" else at_s) for n in stepping}
        errors, _, _ = run(*drive(phase_s=rng.uniform(0, 0.1), jitter_s=rng.uniform(0, 0.01), **clocks))
        assert len(errors) >= 50 and errors.max() < 0.015, (stepping, step_s, at_s, follows_s)


@pytest.mark.parametrize("step_s", [-3600, -2.5, -0.4])
@pytest.mark.parametrize("latency_s", [0.15, 0.25, 0.4])
def test_a_slow_camera_is_paired_again_after_a_step_back(step_s, latency_s):
    clock = stepped(host, step_s)
    errors, _, _ = run(*drive(camera=clock, arrival=clock, latency_s=latency_s))
    assert len(errors) >= 51 and errors.max() < 0.004


def with_references(sent):
    """As the built-in driver sends them: before each cloud, the time at which its last point came in."""
    for t, message in sent:
        if message.type == messages.POINT_CLOUD:
            last_ns = clouds.parse_cloud(message)[0].span_ns[1]
            data = messages.time_reference_bytes(last_ns, message.arrival_ns)
            yield t, Message(messages.TIME_REFERENCE, data, message.arrival_ns)
        yield t, message


@pytest.mark.parametrize("step_s", [-5, -0.3, 0.3, 0.8, 5, 3600])
@pytest.mark.parametrize("follows", [False, True])
def test_with_time_references_the_camera_need_not_follow_the_host(step_s, follows):
    clock = stepped(host, step_s)
    sent, exposures = drive(camera=clock if follows else host, arrival=clock)
    errors, _, _ = run(list(with_references(sent)), exposures)
    assert len(errors) >= 54 and errors.max() < 0.005


def test_frames_that_a_step_back_overtook_are_dropped():
    clock = stepped(host, -2.5, 3.09)
    sent, exposures = drive(camera=clock, arrival=clock)
    held = {29: 3.2, 30: 3.201, 31: 3.202, 32: 3.203}
    sent = [
        (held[m.frame], replace(m, arrival_ns=clock(held[m.frame]))) if m.frame in held else (t, m)
        for t, m in sent
    ]
    errors, _, _ = run(list(with_references(sorted(sent, key=lambda entry: entry[0]))), exposures)
    assert len(errors) >= 53 and errors.max() < 0.005


@pytest.mark.parametrize("at_s", [3.013, 3.2, 3.33, 3.45])
def test_a_camera_at_2_hz_and_a_step_back(at_s):
    clock = stepped(host, -0.3, at_s)
    sent, exposures = drive(camera=clock, arrival=clock)
    errors, _, _ = run([(t, m) for t, m in with_references(sent) if m.frame % 5 == 0], exposures)
    assert len(errors) >= 10 and errors.max() < 0.005


def test_lost_clouds_do_not_stretch_those_with_no_per_point_time():
    sent, exposures = drive(layout=clouds.LIVOX_POINT)
    errors, _, _ = run(
        [(t, m) for t, m in sent if m.frame or not (2 < t < 5 and round(t * 10) % 2)], exposures
    )
    assert len(errors) >= 55 and errors.max() < 0.003


@pytest.mark.parametrize("stall_s", [0.12, 0.35, 0.6])
def test_a_stall_of_a_driver_that_stamps_as_it_sends(stall_s):
    sent, exposures = drive(layout=clouds.LIVOX_POINT)
    for i, (t, message) in enumerate(sent):
        if message.type == messages.POINT_CLOUD:
            t = max(t, 2.99 + stall_s + (t - 2.99) / 100) if t > 2.99 else t
            points = clouds.points_of(clouds.parse_cloud(message)[0], clouds.LIVOX_POINT)
            sent[i] = t, Message(message.type, clouds.cloud_bytes(host(t - 3e-4), points), host(t))
    errors, _, _ = run(sorted(sent, key=lambda entry: entry[0]), exposures)
    assert len(errors) >= 50 and errors.max() < 0.005


def test_a_slow_camera_that_does_not_follow_a_small_step_back():
    errors, _, _ = run(*drive(arrival=stepped(host, -0.07, 12.013), latency_s=0.13, seconds=15))
    assert len(errors) > 140 and errors.max() < 0.005


def test_lateness_at_the_start_is_not_taken_for_the_cameras_latency():
    clock, (sent, exposures) = stepped(host, 2, 6.013), drive(seconds=9)
    late = [(max(t, min(t + 0.3, 2.5 + t / 1000)), message) for t, message in sent]
    errors, _, _ = run([(t, replace(message, arrival_ns=clock(t))) for t, message in late], exposures)
    assert errors[-20:].max() < 0.005


def starved(seed, sensor_too=False, references=with_references):
    """For some seconds each topic is read late and in bursts, and full queues drop messages."""
    rng, (sent, exposures) = np.random.default_rng(seed), drive(seconds=14)
    start_s, common_s, late, last = rng.uniform(-1, 3), rng.uniform(0, 0.6), [], {}
    if sensor_too:  # as a simulated LiDAR on the same computer is, but not a real one
        slow = [(t + common_s * (start_s < t < 7 and not m.frame), m) for t, m in sent]
        sent = [(t, replace(m, arrival_ns=host(t))) for t, m in slow]
    for t, message in references(sent):
        if start_s < t < 7:
            if rng.random() < 0.1:
                continue
            t += common_s * (bool(message.frame) or not sensor_too) + rng.exponential(0.6) * (
                rng.random() < 0.08
            )
        t = last[message.type] = max(t, last.get(message.type, 0) + 1e-4)
        late.append((t, replace(message, arrival_ns=host(t))))
    return sorted(late, key=lambda entry: entry[0]), exposures


@pytest.mark.parametrize("seed", range(40))
def test_a_starved_collector_gives_no_wrong_pair_once_it_has_a_time_reference(seed):
    sent, exposures = starved(seed)
    first = next(at for at, (_, message) in enumerate(sent) if message.type == messages.TIME_REFERENCE)
    errors, _, _ = run(sent[first:], exposures)
    assert len(errors) > 100 and errors.max() < 0.005


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("references", [with_references, list])
def test_lateness_that_passed_for_a_step_leaves_no_lasting_error(seed, references):
    errors, _, _ = run(*starved(seed, sensor_too=True, references=references))
    assert errors[-20:].max() < 0.005
