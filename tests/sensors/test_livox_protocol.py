import csv
import itertools
import socket
import struct
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from depthrig.core.clock import ClockTracker
from depthrig.sensors.health import Level
from depthrig.sensors.livox import control
from depthrig.sensors.livox.control import Command, Frame, Kind
from depthrig.sensors.livox.session import LidarSettings, Session
from sensors.livox_wire import PACKET_NS, POINTS, assemble, packet

seeded = settings(derandomize=True, deadline=None, max_examples=60)

HELLO = socket.inet_aton("192.168.1.50") + struct.pack("<3H", 56001, 55501, 56001)
KNOWN_FRAMES = {
    "AA010F0000000004D7000338BA8D0C": Frame(Kind.REQUEST, 0, Command.HEARTBEAT),
    "AA011000000000B809000401228D5307": Frame(Kind.REQUEST, 0, Command.SAMPLING, b"\1"),
    "AA011000000000B809000400B4BD5470": Frame(Kind.REQUEST, 0, Command.SAMPLING, b"\0"),
    "AA011000000000B809000500F58C4F69": Frame(Kind.REQUEST, 0, Command.COORDINATES, b"\0"),
    "AA011000000000B8090106022DD4AEAD": Frame(Kind.REQUEST, 0, Command.SET_RETURN_MODE, b"\2"),
    "AA011000000000B80901080119A824AA": Frame(Kind.REQUEST, 0, Command.SET_IMU_RATE, b"\1"),
    "AA010F0000000004D70006B74EE77C": Frame(Kind.REQUEST, 0, Command.DISCONNECT),
    "AA012200020000597E000031484444483132303031303030303100030000A48C35BB": Frame(
        Kind.MESSAGE, 0, Command.BROADCAST, control.BROADCAST.pack(b"1HDDH1200100001", control.HORIZON, 0)
    ),
    "AA011900000000DC580001C0A80132C1DACDD8C1DABAE68DF2": Frame(Kind.REQUEST, 0, Command.HANDSHAKE, HELLO),
    "AA011900010100D81B0001C0A80132C1DACDD8C1DA16CEA8C2": Frame(Kind.ACK, 1, Command.HANDSHAKE, HELLO),
    "AA011000010100BC4A000100C813DF1B": Frame(Kind.ACK, 1, Command.HANDSHAKE, b"\0"),
    "AA0116000102004C5B0003000100000000003E69F023": Frame(
        Kind.ACK, 2, Command.HEARTBEAT, control.HEARTBEAT_ACK.pack(0, 1, 0, 0)
    ),
}


@pytest.mark.parametrize(("text", "frame"), KNOWN_FRAMES.items())
def test_known_frames_round_trip_and_no_damaged_one_passes(text, frame):
    wire = bytes.fromhex(text)
    assert frame.encode() == wire
    assert control.decode_frame(wire) == frame
    for at in range(len(wire)):
        assert control.decode_frame(wire[:at]) is None
        assert control.decode_frame(wire[:at] + bytes([wire[at] ^ 1 << at % 8]) + wire[at + 1 :]) is None


@pytest.mark.parametrize(
    ("word", "level", "text", "sync"),
    [
        (0, Level.OK, "", "none"),
        (0x6000, Level.OK, "", "PTP"),
        (0x40, Level.WARN, "dirty", "none"),
        (0x40000000, Level.WARN, "", "none"),
        (0x80008220, Level.ERROR, "motor", "GPS"),
    ],
)
def test_status_word(word, level, text, sync):
    assert (control.status_level(word), control.sync_source(word)) == (level, sync)
    assert text in "".join(control.status_faults(word))


@pytest.mark.parametrize("name", ["caja", "esfera_distancia"])
def test_packets_rebuilt_from_a_real_horizon_decode_to_the_same_points(shared_data, name):
    with (shared_data / "livox-horizon-viewer-csv" / f"{name}.csv").open() as file:
        rows = list(csv.DictReader(file))
    payloads = []
    for stamp, group in itertools.groupby(rows, lambda row: int(row["Timestamp"])):
        points = list(group)
        fields = [
            [int(row[key]) for key in ("Ori_x", "Ori_y", "Ori_z", "Reflectivity", "Tag")] for row in points
        ]
        records = b"".join(struct.pack("<iiiBB", *values) for values in fields)
        payloads.append(packet(stamp, 2, records, status=int(points[0]["Error Code"], 16)))
    sweeps, counts = assemble(payloads)
    assert counts == {"packets": len(rows) // 96}

    def decoded(column):
        return np.concatenate([column(sweep.scan) for sweep in sweeps])

    xyz = np.array([[row[axis] for axis in "XYZ"] for row in rows], np.float32)
    np.testing.assert_array_equal(decoded(lambda scan: scan.xyz), xyz)
    assert decoded(lambda scan: scan.reflectivity).tolist() == [int(row["Reflectivity"]) for row in rows]
    assert decoded(lambda scan: scan.tag).tolist() == [int(row["Tag"]) for row in rows]
    times = [int(row["Timestamp"]) + i % 96 * 4167 for i, row in enumerate(rows)]
    assert decoded(lambda scan: scan.stamp_ns + scan.offset_ns).tolist() == times


LEFT, DOWN_AHEAD = (9000, 9000), (12000, 0)  # theta and phi
NEAR, FAR = [0, 2, 0], [0, 5, 0]


@pytest.mark.parametrize(
    ("data_type", "record", "count", "echoes", "interval_ns"),
    [
        (0, struct.pack("<iiiB", 0, 2000, 0, 7), 100, [NEAR], 10_000),
        (1, struct.pack("<IHHB", 2000, *DOWN_AHEAD, 7), 100, [[3**0.5, 0, -1]], 10_000),
        (3, struct.pack("<IHHBB", 2000, *LEFT, 7, 16), 96, [NEAR], 4167),
        (4, struct.pack("<iiiBBiiiBB", 0, 2000, 0, 7, 16, 0, 5000, 0, 7, 32), 48, [NEAR, FAR], 4167),
        (5, struct.pack("<HHIBBIBB", *LEFT, 2000, 7, 16, 5000, 7, 32), 48, [NEAR, FAR], 4167),
        (7, struct.pack("<iiiBB", 0, 2000, 0, 7, 16) * 3, 30, [NEAR] * 3, 4167),
        (8, struct.pack("<HH", *LEFT) + struct.pack("<IBB", 5000, 7, 16) * 3, 30, [FAR] * 3, 4167),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_every_data_type(data_type, record, count, echoes, interval_ns):
    (sweep,), _ = assemble(
        [packet(10**9 + i * count * interval_ns, data_type, record * count) for i in range(4)]
    )
    np.testing.assert_allclose(sweep.scan.xyz, echoes * count * 4, atol=1e-5)
    assert sweep.scan.offset_ns.tolist() == np.arange(4 * count).repeat(len(echoes)).dot(interval_ns).tolist()
    assert set(sweep.scan.reflectivity) == {7}


def test_imu_samples_go_with_their_sweep():
    sample = packet(10**9 + 5, 6, struct.pack("<6f", 0.5, -0.25, 0.125, 0, 0, 1))
    broken = packet(10**9 + 6, 6, struct.pack("<6f", *[np.nan] * 6))
    (sweep,), counts = assemble([sample, broken] + [packet(10**9 + i * PACKET_NS) for i in range(5)])
    assert [(imu.stamp_ns, imu.gyro, imu.accel) for imu in sweep.imu] == [
        (10**9 + 5, (0.5, -0.25, 0.125), (0, 0, 1))
    ]
    assert counts == {"packets": 6, "stray_packets": 1}


def test_gps_stamps_are_dates_and_run_on_across_midnight():
    before = [struct.pack("<4BI", 24, 2, 29, 23, 3_600_000_000 - 400 * i) for i in (3, 2, 1)]
    after = [struct.pack("<4BI", 24, 3, 1, 0, 400 * i) for i in range(3)]
    sweeps, _ = assemble([packet(stamp, time_type=3) for stamp in before + after])
    midnight = int(datetime(2024, 3, 1, tzinfo=UTC).timestamp()) * 10**9
    assert [sweep.scan.stamp_ns for sweep in sweeps] == [midnight - 3 * PACKET_NS, midnight]


def test_pps_stamps_run_on_across_pulses_and_outages():
    times = [
        t for start in (0, 4_300_000_000) for t in range(start + 8 * 10**8, start + 21 * 10**8, PACKET_NS)
    ]
    arrivals = [1_800_000_000_123_456_789 + t + t % 7 * 10**7 for t in times]
    sweeps, _ = assemble([packet(t % 10**9, time_type=4) for t in times], arrivals)
    assert [sweep.scan.stamp_ns - sweeps[0].scan.stamp_ns for sweep in sweeps] == [
        t - times[0] for t in times[::250]
    ]


def test_a_sweep_never_mixes_two_clocks():
    boot = [packet(5 * 10**9 + i * PACKET_NS) for i in range(100)]
    ptp = [packet(1_800_000_000 * 10**9 + i * PACKET_NS, time_type=1) for i in range(100)]
    sweeps, counts = assemble(boot + ptp + [packet(i * PACKET_NS) for i in range(100)])
    assert [(sweep.scan.stamp_ns // 10**9, len(sweep.scan)) for sweep in sweeps] == [
        (5, 9600),
        (1_800_000_000, 9600),
        (0, 9600),
    ]
    assert counts == {"packets": 300}


def test_bad_packets_are_counted_and_the_rest_survive():
    good = [packet(10**9 + i * PACKET_NS) for i in range(250)]
    bad = [b"", good[0][:-1], good[0] + b"x", b"\4" + good[0][1:], packet(1, 9), packet(1, time_type=2)]
    bad += [packet(2**64 - 1), packet(struct.pack("<4BI", 24, 13, 1, 0, 0), time_type=3)]
    stream = [*good[:50], *bad, good[51], good[50], good[50], *good[52:100], packet(77 * 10**9), *good[110:]]
    sweeps, counts = assemble(stream)
    assert counts == {"packets": 240, "malformed_packets": 8, "stray_packets": 2, "lost_packets": 10}
    times = np.concatenate([sweep.scan.stamp_ns + sweep.scan.offset_ns for sweep in sweeps])
    assert len(times) == 240 * 96
    assert (np.diff(times) > 0).all()


@seeded
@given(st.lists(st.tuples(st.integers(0, 39), st.integers(0, 17), st.binary(max_size=12)), max_size=30))
def test_damaged_headers_never_crash_and_every_packet_is_accounted_for(damage):
    payloads = [packet(10**9 + i * 10 * PACKET_NS) for i in range(40)]
    for index, at, noise in damage:
        payloads[index] = payloads[index][:at] + noise + payloads[index][at + len(noise) :]
    sweeps, counts = assemble(payloads, batch=7)
    assert counts["packets"] + counts["malformed_packets"] + counts["stray_packets"] == 40
    assert all(message.data for sweep in sweeps for message in sweep.as_messages())


def test_a_stuck_clock_cannot_fill_the_memory():
    sweeps, counts = assemble([packet(5, 2, POINTS)] * 9000, batch=500)
    assert (sweeps, counts) == ([], {"stray_packets": 9000})


@pytest.mark.parametrize("seed", range(3))
def test_stamps_are_within_a_millisecond_with_drift_and_bursts(seed):
    rng, count = np.random.default_rng(seed), 2500 * 30
    true_ns = 1_800_000_000 * 10**9 + np.arange(count) * PACKET_NS
    stamps = np.rint(np.arange(count) * PACKET_NS * (1 + (-1) ** seed * 50e-6)).astype(int) + 77 * 10**9
    # Packets wait for the next burst, 30 ms away on average, and then for the 100 Mbit/s wire.
    bursts = true_ns[0] + np.cumsum(rng.exponential(30e6, 2000)).astype(int)
    released = bursts[np.searchsorted(bursts, true_ns + PACKET_NS)]
    arrivals = released + rng.integers(150_000, 300_000, count)
    sweeps, _ = assemble([packet(stamp) for stamp in stamps.tolist()], arrivals.tolist(), batch=125)
    tracker, errors = ClockTracker(), []
    for sweep in sweeps:
        tracker.observe(sweep.sensor_ns, sweep.arrival_ns)
        stamp_ns = sweep.scan.stamp_ns
        errors.append(stamp_ns + tracker.fit.offset_ns(stamp_ns) - true_ns[np.searchsorted(stamps, stamp_ns)])
    assert np.percentile(np.abs(errors[50:]), 99) < 1e6


class Conversation:
    def __init__(self, code="", on_subnet=True):
        self.sent = []
        self.session = Session(
            LidarSettings(code),
            lambda frame, to: self.sent.append((control.decode_frame(frame), to)),
            lambda sensor: "192.168.1.50" if on_subnet else None,
        )

    def broadcast(self, code, sender, now, device_type=3):
        payload = struct.pack("<16sBH", code, device_type, 0)
        self.session.hear(Frame(2, 0, 0, payload).encode(), sender, now)
        self.session.poll(now)


def test_the_handshake_names_the_host_and_its_ports():
    talk = Conversation()
    talk.broadcast(b"1HDDH1200100001", "192.168.1.100", 0)
    assert talk.sent == [(Frame(Kind.REQUEST, 1, Command.HANDSHAKE, HELLO), "192.168.1.100")]


def test_another_unit_never_replaces_the_first():
    talk = Conversation()
    talk.broadcast(b"1HDDH1200100001", "192.168.1.100", 0)
    talk.session.poll(10)
    talk.broadcast(b"1HDDH1200100111", "192.168.1.111", 11)
    assert {to for _, to in talk.sent} == {"192.168.1.100"}
    assert "not 1HDDH1200100001" in talk.session.health(11).message


@pytest.mark.parametrize(
    ("talk", "device_type", "remedy"),
    [
        (Conversation(on_subnet=False), 3, "scripts/setup-network"),
        (Conversation(), 1, "not a Horizon"),
        (Conversation(code="1HDDH9"), 3, "but not 1HDDH9"),
    ],
)
def test_a_sensor_that_cannot_be_used_is_named_and_left_alone(talk, device_type, remedy):
    talk.broadcast(b"1HDDH1200100001", "192.168.1.100", 0, device_type)
    assert not talk.sent
    assert remedy in talk.session.health(0).message


@seeded
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(Command), st.binary(max_size=24)), max_size=20))
def test_no_frame_crashes_the_session(frames):
    talk = Conversation()
    talk.broadcast(b"1HDDH1200100001", "192.168.1.100", 0)
    for now, (kind, command, payload) in enumerate(frames):
        for datagram in (Frame(kind, now, command, payload).encode(), payload):
            talk.session.hear(datagram, "192.168.1.100", now / 10)
        talk.session.poll(now / 10)
        assert talk.session.health(now / 10).message
    assert talk.session.bad_frames >= len(frames)
