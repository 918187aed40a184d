"""The clock fit and the pacer."""

import numpy as np
import pytest

from depthrig.core.clock import ClockTracker
from depthrig.core.pacer import Pacer

HOST_NS = 1_700_000_000 * 10**9


def track(sensor_s, arrival_s):
    """Each observation's fitted host time, in seconds, as known when it was decided; and the stretches."""
    tracker, seen, fitted = ClockTracker(), [], []
    for sensor, arrival in zip(sensor_s, arrival_s, strict=True):
        seen.append(tracker.observe(round(sensor * 1e9), HOST_NS + round(arrival * 1e9)))
        while len(fitted) < len(seen) and (next_one := seen[len(fitted)]).fit:
            fitted.append((next_one.sensor_ns + next_one.fit.offset_ns(next_one.sensor_ns) - HOST_NS) / 1e9)
    return np.array(fitted), len({id(one.fit) for one in seen if one.fit})


@pytest.mark.parametrize("seed", range(5))
def test_offset_and_drift_are_found_under_delays(seed):
    rng = np.random.default_rng(seed)
    true = np.arange(3000) / 10
    fitted, stretches = track(
        77 + true * (1 + rng.uniform(-80e-6, 80e-6)), true + rng.exponential(0.004, 3000)
    )
    assert stretches == 1
    assert np.abs(fitted - true)[50:].max() < 0.0015


def test_a_stall_is_not_a_jump():
    true = np.arange(200) / 10
    arrival = np.where((true > 5) & (true < 9), 9 + true / 1000, true)
    fitted, stretches = track(true, arrival)
    assert stretches == 1
    assert fitted == pytest.approx(true, abs=1e-6)


@pytest.mark.parametrize("step_s", [-3600, -1, -0.06, 0.06, 1, 1e6])
@pytest.mark.parametrize("jumper", ["host", "sensor"])
def test_either_clock_may_jump(jumper, step_s):
    true = np.arange(100) / 10
    step = np.where(true >= 5, step_s, 0)
    host = true + step * (jumper == "host")
    delays = np.random.default_rng(0).uniform(0, 0.003, 100)
    fitted, stretches = track(5000 + true + step * (jumper == "sensor"), host + delays)
    assert stretches == 2
    assert fitted == pytest.approx(host, abs=0.003)


@pytest.mark.parametrize(
    ("hz", "kept"), [(5, 300), (10, 600), (10.3, 618), (15, 600), (20, 600), (29.97, 600), (60, 600)]
)
def test_ten_frames_a_second_are_kept(hz, kept):
    count = round(60 * hz)
    stamps = (np.arange(count) + np.random.default_rng(1).uniform(-0.12, 0.12, count)) / hz
    pacer = Pacer()
    found = sum(pacer.keeps(HOST_NS + round(stamp * 1e9)) for stamp in stamps)
    assert abs(found - kept) <= (0 if hz < 11 else 3)
