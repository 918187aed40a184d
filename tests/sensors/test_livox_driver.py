"""The driver against the simulated Horizon, over real sockets."""

import socket
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from depthrig.core.errors import DepthrigError
from depthrig.sensors.health import Level
from depthrig.sensors.livox.driver import LidarDriver
from depthrig.sim.devices.horizon import SimulatedHorizon, running_horizon
from sensors.livox_wire import packet, read_sweeps


def whole_sweep(driver, points=24_000):
    """The first sweep is partial, and so is one that a busy machine interrupts."""
    sweeps = (sweep for _ in range(100) for sweep in read_sweeps(driver, 1))
    return next(sweep for sweep in sweeps if len(sweep.scan) == points)


@pytest.mark.parametrize(("returns", "echoes"), [("first", 1), ("dual", 2)])
def test_a_sensor_in_standby_is_woken_and_its_points_arrive_unchanged(loop, returns, echoes):
    with running_horizon(loop) as (horizon, settings):
        horizon.fault("standby")
        with closing(LidarDriver(replace(settings, returns=returns))) as driver:
            sweep = whole_sweep(driver, 24_000 * echoes)
            health = driver.health()
    scan = sweep.scan
    first = round(horizon.monotonic_of(scan.stamp_ns) * 240_000 / 1e9)
    sent = loop.xyz_mm.take(np.arange(first, first + len(scan) // echoes), axis=0, mode="wrap")
    np.testing.assert_array_equal(np.rint(scan.xyz[::echoes] * 1000), sent)
    assert len(sweep.imu) > 0
    assert (health.level, health.values["firmware"]) == (Level.OK, "6.15.0.0")
    assert abs(sweep.arrival_ns - time.time_ns()) < 60e9


def test_each_kind_of_time_and_the_status_word_are_followed_in_mid_stream(loop):
    with running_horizon(loop) as (horizon, settings), closing(LidarDriver(settings)) as driver:
        horizon.fault("dirty")
        for source, ahead_s in (("PTP", 37), ("GPS", 0), ("PPS", None)):
            horizon.fault(source.lower(), ahead_s or 0)
            while driver.health().values["time_sync"] != source:
                read_sweeps(driver, 1)
            read_sweeps(driver, 3)
            last = whole_sweep(driver)
            assert np.ptp(last.scan.offset_ns) == pytest.approx(1e8, abs=1e5)
            if ahead_s is not None:
                assert (last.sensor_ns - last.arrival_ns) / 1e9 == pytest.approx(ahead_s, abs=0.5)
        assert "wipe it" in driver.health().message


def test_a_new_driver_takes_over_the_stream_of_one_that_died(loop):
    with running_horizon(loop) as (_, settings):
        dying = LidarDriver(settings)
        read_sweeps(dying, 1)
        dying._sockets.close()
        with closing(LidarDriver(replace(settings, discovery_port=0))) as deaf_to_broadcasts:
            assert len(read_sweeps(deaf_to_broadcasts, 40)) >= 40  # outlasts the sensor's 3.2 s of patience


def test_foreign_traffic_is_counted_and_dropped(loop):
    with running_horizon(loop) as (_, settings), closing(LidarDriver(settings)) as driver:
        read_sweeps(driver, 1)
        with socket.socket(type=socket.SOCK_DGRAM) as stranger:
            for payload in (b"", b"hello", bytes(9000), *[packet(i) for i in range(5)]):
                for port in (settings.data_port, settings.command_port, settings.discovery_port):
                    stranger.sendto(payload, (settings.host, port))
        assert all(sweep.scan.stamp_ns > 10**9 for sweep in read_sweeps(driver, 3))
        while (values := driver.health().values)["bad_control_frames"] < 16:
            read_sweeps(driver, 1)
        assert (values["foreign_packets"], values["bad_control_frames"]) == (8, 16)
        with pytest.raises(DepthrigError, match="stop the other driver"):
            LidarDriver(settings)


def test_points_with_unusable_stamps_are_an_error(loop):
    with running_horizon(loop) as (horizon, settings), closing(LidarDriver(settings)) as driver:
        read_sweeps(driver, 1)
        horizon._stamps = lambda times: 0 * times
        deadline = time.monotonic() + 20
        while "time stamps" not in (health := driver.health()).message:
            assert time.monotonic() < deadline
            driver.read()
    assert health.level == Level.ERROR


def test_a_link_that_keeps_losing_packets_is_named(loop, monkeypatch):
    monkeypatch.setattr("depthrig.sensors.livox.driver._RECENT", 5)
    with running_horizon(loop) as (_, settings), closing(LidarDriver(settings)) as driver:
        add = driver._assembler.add
        driver._assembler.add = lambda datagrams: add(datagrams[np.arange(len(datagrams)) % 3 > 0])
        assert any(
            read_sweeps(driver, 1) and "packets are lost" in driver.health().message for _ in range(100)
        )


def test_the_simulator_refuses_any_address_but_loopback(loop):
    with pytest.raises(DepthrigError, match="loopback"):
        SimulatedHorizon(loop, "0.0.0.0", ("127.0.0.1", 9))
