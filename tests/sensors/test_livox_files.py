import contextlib
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from depthrig.cli.main import main
from depthrig.core.errors import DepthrigError
from depthrig.dataset.drive import open_drives
from depthrig.formats.png import read_depth
from depthrig.formats.rig import save_rig
from depthrig.pipeline.sources.livox import parse_time, read_sweeps
from depthrig.sim.devices.loop import FRAME_PHASE_NS, street
from depthrig.sim.rig import default_rig
from sensors.livox_wire import PACKET_NS, ethernet, lvx, packet, pcap, pcapng, street_packets

START_NS = 1_800_000_000 * 10**9
PAYLOADS = [packet(10**9 + i * PACKET_NS) for i in range(260)]
ARRIVALS = [START_NS + i * PACKET_NS for i in range(260)]
FRAMES = [ethernet(payload) for payload in PAYLOADS]
FILES = {
    "a.lvx": lvx(PAYLOADS),
    "a.pcap": pcap(FRAMES, ARRIVALS),
    "big-endian.pcap": pcap(FRAMES, ARRIVALS, ">"),
    "any.pcap": pcap([bytes(20) + frame[14:] for frame in FRAMES], ARRIVALS, link=276),
    "vlan.pcap": pcap([frame[:12] + b"\x81\0\0\1" + frame[12:] for frame in FRAMES], ARRIVALS),
    "a.pcapng": pcapng(FRAMES, ARRIVALS),
}


def read(folder, name, content):
    (folder / name).write_bytes(content)
    return list(read_sweeps(folder / name))


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_points_and_a_cut_off_file_keeps_its_whole_packets(tmp_path, caplog, name):
    first, second = read(tmp_path, name, FILES[name])
    assert (first.scan.stamp_ns, len(first.scan), len(second.scan)) == (10**9, 24_000, 960)
    np.testing.assert_allclose(first.scan.xyz[97], [10.001, -0.001, 0.002])
    assert first.arrival_ns == (first.sensor_ns if name == "a.lvx" else START_NS)
    assert not caplog.text
    assert len(read(tmp_path, name, FILES[name][:-700])[1].scan) == 864
    assert "unreadable bytes" in caplog.text


def test_lvx_1_0_holds_metres(tmp_path):
    points = struct.pack("<fffB", 1.5, -2.25, 0.001, 9) * 100
    body = b"".join(b"\0" + packet(i * 10**6, 0, points) for i in range(5))
    head = struct.pack("<16s4BIB58x", b"livox_tech", 1, 0, 0, 0, 0xAC0EA767, 1)
    (sweep,) = read(tmp_path, "old.lvx", head + struct.pack("<4Q", 83, 115 + len(body), 0, 5) + body)
    np.testing.assert_allclose(sweep.scan.xyz, [[1.5, -2.25, 0.001]] * 500)
    assert sweep.scan.offset_ns[-1] == 499 * 10_000


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.lvx", b"", "not an LVX file"),
        ("a.lvx", lvx(PAYLOADS, devices=3), "holds 3 LiDARs"),
        ("a.lvx2", FILES["a.lvx"][:16] + b"\2\0" + FILES["a.lvx"][18:], "is LVX 2.0"),
        ("a.pcap", b"GET / HTTP/1.1" * 9, "not a pcap"),
        (
            "a.pcap",
            pcap(FRAMES + [ethernet(payload, "192.168.1.7") for payload in PAYLOADS], ARRIVALS * 2),
            "192.168.1.101 and 192.168.1.7",
        ),
    ],
    ids=range(5),
)
def test_files_that_cannot_be_used_are_refused_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(DepthrigError, match=cause):
        read(tmp_path, name, content)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(["a.lvx", "a.pcap", "a.pcapng"]),
    st.lists(
        st.tuples(st.integers(0, 200) | st.integers(0, 12_000), st.binary(min_size=1, max_size=8)), max_size=6
    ),
    st.integers(0, 12_000),
)
def test_damaged_files_are_read_or_refused(tmp_path_factory, name, damage, cut):
    content = bytearray(FILES[name][:12_000])
    for at, noise in damage:
        content[at : at + len(noise)] = noise
    with contextlib.suppress(DepthrigError):
        sweeps = read(tmp_path_factory.getbasetemp(), name, content[: 12_000 - cut])
        assert sum(len(sweep.scan) for sweep in sweeps) <= 900
        assert all(np.isfinite(sweep.scan.xyz).all() for sweep in sweeps)


@pytest.mark.parametrize(
    ("name", "stamp_ns"),
    [
        ("1618097868559354454", 1618097868559354454),
        ("1618097868.5", 1618097868500000000),
        ("cam0-1618097868559", 1618097868559000000),
        ("17_1618097868559354", 1618097868559354000),
        ("1618097868_059354454", 1618097868059354454),
        ("1618097868", None),
        ("000017", None),
        ("20210410153000", None),
        ("1618097868559354454_depth", None),
    ],
)
def test_times_in_image_names(name, stamp_ns):
    assert parse_time(name) == stamp_ns


@pytest.fixture(scope="module")
def recording(loop, tmp_path_factory):
    """Images named by the host's time, and the rig."""
    folder = tmp_path_factory.mktemp("caméra frames")
    for index in range(1, 9):
        bgr = cv2.cvtColor(loop.mosaics[index], cv2.COLOR_BayerGB2BGR)
        path = folder / f"{(START_NS + FRAME_PHASE_NS + index * 10**8) // 10**6}.JPG"
        path.write_bytes(cv2.imencode(".jpg", bgr)[1])
    save_rig(folder / "rig.yaml", default_rig())
    return folder


@pytest.mark.parametrize("kind", ["capture", "ptp-lvx", "boot-lvx"])
def test_ingest_labels_the_images_at_their_own_instants(loop, recording, tmp_path, capsys, kind):
    synchronised = kind == "ptp-lvx"
    payloads = street_packets(loop, START_NS if synchronised else 91 * 10**9, 2500, time_type=synchronised)
    source = tmp_path / ("drive.pcapng" if kind == "capture" else "drive.LVX")
    arrivals = [START_NS + (i + 1) * PACKET_NS for i in range(2500)]
    source.write_bytes(pcapng(map(ethernet, payloads), arrivals) if kind == "capture" else lvx(payloads))
    command = ["ingest", str(source), "--rig", str(recording / "rig.yaml"), "--out", str(tmp_path / "data")]
    assert main(command) == 1
    assert "--images" in capsys.readouterr().err
    command += ["--images", str(recording)]
    if kind == "boot-lvx":
        assert main(command) == 1
        assert "not on one clock" in capsys.readouterr().err
        command += ["--lidar-start", "1800000000.0"]
    assert main(command) == 0
    (drive,) = open_drives(tmp_path / "data")
    assert drive.info["counts"]["pairs"] == 8
    row = drive.rows()[4]
    depth = read_depth(drive.path(row, "depth"))
    truth = street().truth(drive.view, drive.rig.camera_from_lidar, (row.name - START_NS) / 1e9)
    errors = (depth / 256 - truth.depth_m)[(depth > 0) & (truth.depth_m > 0)]
    assert len(errors) > 5000
    assert abs(np.median(errors)) < 0.1
