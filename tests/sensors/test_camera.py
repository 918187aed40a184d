import ctypes
import errno
import shutil
import struct
import subprocess
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from depthrig.sensors.camera import registers, usb, v4l2
from depthrig.sensors.camera.develop import develop
from depthrig.sensors.camera.kernel import Kernel
from depthrig.sensors.camera.model import CameraSettings
from depthrig.sensors.camera.uvc import UvcCamera
from depthrig.sensors.health import Level
from depthrig.sim.devices.cameras import SimulatedLeopard, SimulatedWebcam, refuse
from depthrig.sim.devices.loop import mosaic_of
from sensors.virtual_camera import Bench


@pytest.fixture(scope="module")
def still(loop):
    return replace(loop, mosaics=loop.mosaics[:1])


def road_level(frame):
    return np.percentile(frame.picture.pixels[480:840:2, 160:1120:2], 60)


def test_ten_whole_frames_a_second_stamped_at_mid_exposure(loop):
    bench = Bench(SimulatedLeopard(loop))
    bench.run(1)
    bench.kernel.fault("light", 0.1)
    frames = bench.run(2)
    assert {(f.picture.pixels.shape, f.picture.encoding) for f in frames} == {((960, 1280), "bayer_grbg8")}
    assert np.diff([frame.stamp_ns for frame in frames]) == pytest.approx([1e8] * (len(frames) - 1), abs=3e6)
    assert len({frame.picture.exposure_ns for frame in frames}) > 1
    assert max(abs(frame.stamp_ns - bench.true_ns(frame)) for frame in frames) < 2000
    health = bench.driver.health()
    assert (health.level, health.values["lost_frames"], health.values["chip"]) == (Level.OK, 0, "0x2401")


def test_stamps_follow_a_stepped_host_clock(still):
    bench = Bench(SimulatedLeopard(still))
    bench.run(1)
    for step_s in (3600, -7200):
        bench.kernel.wall_offset_ns += step_s * 10**9
        frames = bench.run(0.5)
        assert len(frames) >= 5
        assert max(abs(frame.stamp_ns - bench.true_ns(frame)) for frame in frames) < 2000


class NoUnit(SimulatedLeopard):
    def extension(self, selector, query, data):
        raise refuse(errno.ENOENT)


class ReadsZeros(SimulatedLeopard):
    def extension(self, selector, query, data):
        return bytes(len(super().extension(selector, query, data)))


class IgnoresWrites(SimulatedLeopard):
    def extension(self, selector, query, data):
        return data if selector == 0x0E and data[0] == 1 else super().extension(selector, query, data)


class NoRegisterRow(SimulatedLeopard):
    def _read_out(self, used, light, stamp_ns):
        raw = super()._read_out(used, light, stamp_ns)
        raw[0] &= 0xFFF * (used[0x3064] != 0x1982)
        return raw


class ShortOnceSetUp(SimulatedLeopard):
    def _read_out(self, used, light, stamp_ns):
        return super()._read_out(used | {0x3064: 0}, light, stamp_ns)


CAMERAS = [SimulatedLeopard, NoUnit, ReadsZeros, IgnoresWrites, NoRegisterRow, ShortOnceSetUp]


@pytest.mark.parametrize("kind", CAMERAS)
def test_colour_and_geometry_are_right_with_or_without_registers(loop, kind):
    scene = np.full((960, 1280, 3), 100, np.uint8)
    scene[100:200, 100:200], scene[300:302], scene[:, 700:702] = (30, 30, 200), 220, 220
    mosaic = mosaic_of(scene, np.random.default_rng(0))
    bench = Bench(kind(replace(loop, mosaics=mosaic[None])))
    bench.run(4)
    frames = bench.run(1)
    assert len(frames) in (10, 11)
    pixels = frames[-1].picture.pixels
    bgr = cv2.cvtColor(pixels, cv2.COLOR_BayerGRBG2BGR)
    assert bgr[600:700, 300:400].mean(axis=(0, 1)) == pytest.approx([98] * 3, abs=8)
    assert np.ptp(bgr[600:700, 300:400].mean(axis=(0, 1))) < 2
    assert bgr[120:180, 120:180].mean(axis=(0, 1)) == pytest.approx([25, 25, 198], abs=16)
    assert np.flatnonzero(pixels.mean(axis=1) > 150).tolist() == [300, 301]
    assert np.flatnonzero(pixels.mean(axis=0) > 150).tolist() == [700, 701]
    assert np.abs(pixels[[0, 1, 958, 959], :600].astype(int) - 98).max() < 20
    assert ("plain V4L2" in bench.driver.health().message) == (kind is not SimulatedLeopard)


def test_black_level_gains_and_tone_curve():
    raw = np.tile(np.array([[300 + 759, 300 + 759], [100, 0xF000 | 4095]], np.uint16), (480, 640))
    # sRGB gives 124 for a fifth of white, and 170 for two fifths.
    assert develop(raw, 300, np.array([2, 1, 3]), True)[4:6, :2].tolist() == [[124, 170], [0, 255]]


@pytest.mark.parametrize("kind", [SimulatedLeopard, NoUnit])
@pytest.mark.parametrize("ratio", [4, 30, 300])
def test_exposure_settles_within_a_second_of_a_tunnel(still, kind, ratio):
    bench = Bench(kind(still))
    bench.run(2)
    for light in (1 / ratio, 1):
        bench.kernel.fault("light", light)
        bench.run(0.8)
        frames = bench.run(1)
        assert [road_level(frame) for frame in frames] == pytest.approx([98] * len(frames), abs=10)
        assert max(frame.picture.exposure_ns for frame in frames) <= 4e6


def test_a_steady_scene_causes_no_register_writes(still):
    bench = Bench(camera := SimulatedLeopard(still))
    bench.run(2)
    camera.queries.clear()
    assert bench.run(1)
    assert not camera.queries


@pytest.mark.parametrize(("light", "remedy"), [(1e-5, "lens cap"), (1e3, "aperture")])
def test_light_beyond_its_range_is_reported(still, light, remedy):
    bench = Bench(SimulatedLeopard(still))
    bench.kernel.fault("light", light)
    bench.run(2)
    assert remedy in bench.driver.health().message


@pytest.mark.parametrize(
    ("fault", "seconds", "remedies"),
    [
        ("unplug", 2, None),
        ("stall", 0.3, []),
        ("stall", 9, None),
        ("short", 0.2, []),
        ("short", 6, None),
        ("trigger", 0, ["stream_restarts"]),
        ("hang-until-restart", 0, ["stream_restarts"]),
        ("hang-until-reopen", 0, ["stream_restarts", "reopens"]),
        ("hang-until-reset", 3.3, ["stream_restarts", "reopens", "usb_resets"]),
    ],
)
def test_recovery(still, fault, seconds, remedies):
    bench = Bench(camera := SimulatedLeopard(still))
    bench.run(1)
    bench.kernel.fault(fault, seconds)
    ready_ns = bench.kernel.wall_ns() + seconds * 1e9
    frames = bench.run(seconds + 3)
    assert -1e8 < frames[0].stamp_ns - ready_ns < 2.5e9
    assert road_level(frames[-1]) == pytest.approx(98, abs=10)
    health = bench.driver.health()
    assert health.level == Level.OK
    if remedies is not None:
        assert [
            key for key in ("stream_restarts", "reopens", "usb_resets") if key in health.values
        ] == remedies
    if fault == "unplug":
        assert health.values["node"] == "/dev/video2"
    assert camera.queries <= {(0x07, 0x81), (0x0B, 0x01), (0x0E, 0x01), (0x0E, 0x81)}


def test_a_camera_that_keeps_losing_frames_says_so_until_it_stops(still):
    bench = Bench(SimulatedLeopard(still))
    for _ in range(20):
        bench.kernel.fault("short", 0.1)
        bench.run(0.4)
    health = bench.driver.health()
    assert health.level == Level.WARN
    assert "frames are lost" in health.message
    bench.run(6)
    assert bench.driver.health().level == Level.OK


def test_whole_frames_that_cannot_be_used_are_an_error_and_get_the_remedies(still, monkeypatch):
    bench = Bench(SimulatedWebcam(still), device="webcam", size=(640, 480))
    assert bench.run(0.5)
    with monkeypatch.context() as patch:
        patch.setattr(UvcCamera, "picture", lambda *_: None)
        assert not bench.run(3.5)
        health = bench.driver.health()
    assert (health.level, health.values["stream_restarts"]) == (Level.ERROR, 1)
    assert bench.run(1)


def test_an_identical_camera_never_stands_in_for_the_calibrated_one(still, monkeypatch):
    bench, listed = Bench(SimulatedLeopard(still), device="/dev/video0"), usb.list_cameras
    twin = replace(listed(bench.kernel)[0], node="/dev/video8", port="2-2", usb_node="/dev/bus/usb/002/099")
    monkeypatch.setattr(usb, "list_cameras", lambda kernel: [*listed(kernel), twin])
    assert bench.run(1)
    bench.kernel.fault("unplug", 1)
    bench.run(0.8)
    assert "no camera matches" in bench.driver.health().message
    assert bench.run(2)


def test_only_listed_selectors_reach_the_camera(still):
    bench = Bench(camera := SimulatedLeopard(still))
    device = v4l2.Device(bench.kernel, "/dev/video0")
    for selector, query in ((0x0F, 0x01), (0x0C, 0x01), (0x07, 0x01), (0x10, 0x01)):
        with pytest.raises(ValueError, match="not allowed"):
            registers._query(device, selector, query)
    assert not camera.queries


def test_a_usb_2_link_is_named(still):
    bench = Bench(SimulatedLeopard(still))
    bench.kernel.speed_mbps = 480
    assert not bench.run(2)
    assert "USB 3 port" in bench.driver.health().message


def test_a_webcam_never_stands_in_for_the_leopard_unasked(still):
    bench = Bench(SimulatedWebcam(still))
    assert not bench.run(1)
    assert "set CAMERA to one of 'Simulated Webcam'" in bench.driver.health().message


@pytest.mark.parametrize(
    ("wanted", "size", "mode"),
    [
        ("webcam", (1280, 960), "MJPG 1280 x 960 at 30 Hz"),
        ("/dev/video0", (640, 480), "YUYV 640 x 480 at 30 Hz"),
        ("1D6B:0102", (600, 400), "YUYV 640 x 480 at 30 Hz"),
    ],
)
def test_an_ordinary_camera_works_and_is_followed_to_its_new_number(still, wanted, size, mode):
    bench = Bench(SimulatedWebcam(still), device=wanted, size=size)
    bench.run(0.5)
    bench.kernel.fault("short", 0.2)
    assert not bench.run(0.1)
    bench.kernel.fault("unplug", 0.5)
    bench.run(1.5)
    frames = bench.run(1)
    assert np.diff([frame.stamp_ns for frame in frames]) == pytest.approx([1e8] * (len(frames) - 1), rel=0.01)
    assert abs(frames[-1].stamp_ns - bench.true_ns(frames[-1])) < 2000
    assert bench.driver.health().values["mode"] == mode
    shown = cv2.resize(frames[-1].picture.pixels, (64, 48), interpolation=cv2.INTER_AREA)
    scene = cv2.cvtColor(still.mosaics[0], cv2.COLOR_BayerGRBG2BGR)
    assert cv2.absdiff(shown, cv2.resize(scene, (64, 48), interpolation=cv2.INTER_AREA)).mean() < 3


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.binary(min_size=1, max_size=800), st.integers(0, 700))
def test_damaged_frames_never_crash(still, noise, at):
    report = registers.embedded(np.resize(np.frombuffer(noise, np.uint8).astype("<u2") << 4, (1, 1280)))
    assert report is None or report.rows >= 1
    kernel = Bench(SimulatedWebcam(still)).kernel
    model, device = UvcCamera(CameraSettings()), v4l2.Device(kernel, "/dev/video0")
    model.prepare(device, recovering=False)
    jpeg = cv2.imencode(".jpg", np.zeros((960, 1280, 3), np.uint8))[1].tobytes()
    data = jpeg[:at] + noise + jpeg[at + len(noise) :]
    picture = model.picture(device, data) if model.is_whole(data) else None
    assert picture is None or picture.pixels.shape == (960, 1280, 3)


def test_identity_is_read_through_real_sysfs_links(tmp_path):
    port = tmp_path / "sys/devices/pci0000:00/usb2/2-1/2-1.4"
    (port / "2-1.4:1.0").mkdir(parents=True)
    for key, value in {
        "idVendor": "2a0b",
        "idProduct": "00f5",
        "busnum": 2,
        "devnum": 7,
        "speed": 5000,
    }.items():
        (port / key).write_text(f"{value}\n")
    for number in (4, 5):
        (node := tmp_path / f"sys/class/video4linux/video{number}").mkdir(parents=True)
        (node / "device").symlink_to(port / "2-1.4:1.0")
        (node / "name").write_text("MT9M021C: MT9M021C\n")
        (node / "index").write_text(f"{number - 4}\n")

    class Rooted(Kernel):
        def list_folder(self, path):
            return super().list_folder(f"{tmp_path}{path}")

        def read_text(self, path):
            return super().read_text(f"{tmp_path}{path}")

        def real_path(self, path):
            return super().real_path(f"{tmp_path}{path}").removeprefix(str(tmp_path))

    (camera,) = usb.list_cameras(Rooted())
    assert camera == usb.UsbCamera(
        "/dev/video4", "MT9M021C: MT9M021C", "2a0b:00f5", "2-1.4", "/dev/bus/usb/002/007", 5000
    )
    assert camera.is_leopard


def test_the_real_system_calls_reach_the_kernel(tmp_path):
    (path := tmp_path / "not-a-camera").write_bytes(bytes(4096))
    device = v4l2.Device(Kernel(), str(path))
    with pytest.raises(OSError, match="Inappropriate ioctl"):
        device.start(v4l2.Mode(v4l2.YUYV, 1280, 960, (1, 10)))
    device.close()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_layouts_and_numbers_match_the_kernels_headers(tmp_path):
    calls = (
        "S_FMT REQBUFS QUERYBUF QBUF DQBUF STREAMON STREAMOFF S_PARM G_CTRL S_CTRL QUERYCTRL ENUM_FRAMESIZES"
    )
    facts = {f"VIDIOC_{name}": getattr(v4l2, name) for name in [*calls.split(), "ENUM_FRAMEINTERVALS"]}
    facts |= {"UVCIOC_CTRL_QUERY": v4l2.UVCIOC_CTRL_QUERY, "USBDEVFS_RESET": v4l2.USBDEVFS_RESET}
    facts |= {"V4L2_PIX_FMT_YUYV": v4l2.YUYV, "V4L2_PIX_FMT_MJPEG": v4l2.MJPEG, "V4L2_CID_GAIN": v4l2.GAIN}
    facts |= {"V4L2_CID_EXPOSURE_AUTO": v4l2.EXPOSURE_AUTO, "V4L2_CID_EXPOSURE_ABSOLUTE": v4l2.EXPOSURE}
    facts |= {"V4L2_CID_EXPOSURE_AUTO_PRIORITY": v4l2.EXPOSURE_MAY_SLOW_FRAMES}
    facts |= {"V4L2_CID_FOCUS_AUTO": v4l2.FOCUS_AUTO, "sizeof(long)": struct.calcsize("l")}
    fraction = {"numerator": "{0}.numerator", "denominator": "{0}.denominator"}
    structures = {
        "v4l2_format": (v4l2.Format, {name: f"fmt.pix.{name}" for name, _ in v4l2.Format._fields_[2:]}),
        "v4l2_frmsizeenum": (v4l2.FrameSize, {"width": "discrete.width", "height": "discrete.height"}),
        "v4l2_frmivalenum": (v4l2.FrameInterval, {k: v.format("discrete") for k, v in fraction.items()}),
        "v4l2_streamparm": (
            v4l2.StreamParameters,
            {key: "parm.capture." + key for key in ("capability", "capturemode")}
            | {key: value.format("parm.capture.timeperframe") for key, value in fraction.items()},
        ),
        "v4l2_requestbuffers": (v4l2.RequestBuffers, {}),
        "v4l2_buffer": (
            v4l2.Buffer,
            {"seconds": "timestamp.tv_sec", "microseconds": "timestamp.tv_usec", "offset": "m.offset"},
        ),
        "v4l2_control": (v4l2.Control, {}),
        "v4l2_queryctrl": (v4l2.ControlRange, {}),
        "uvc_xu_control_query": (v4l2.ExtensionQuery, {}),
    }
    for name, (layout, renamed) in structures.items():
        facts[f"sizeof(struct {name})"] = ctypes.sizeof(layout)
        for field in (field for field, _ in layout._fields_ if not field.startswith("_")):
            facts[f"offsetof(struct {name}, {renamed.get(field, field)})"] = getattr(layout, field).offset
    headers = "stddef.h sys/ioctl.h linux/videodev2.h linux/uvcvideo.h linux/usbdevice_fs.h"
    lines = [f"#include <{header}>" for header in headers.split()]
    lines += [
        f'_Static_assert({expression} == {value}u, "{expression}");' for expression, value in facts.items()
    ]
    (tmp_path / "check.c").write_text("\n".join(lines))
    result = subprocess.run(["cc", "-fsyntax-only", tmp_path / "check.c"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
