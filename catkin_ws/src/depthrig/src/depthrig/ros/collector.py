"""The collector: sensor topics in; a raw log, pairs and diagnostics out."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import rospy
from cv_bridge import CvBridge
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from sensor_msgs.msg import Image

from depthrig.core.camera import Rig
from depthrig.core.colour import overlay
from depthrig.core.errors import DepthrigError
from depthrig.core.view import GEOMETRIES
from depthrig.dataset.cities import CitySorter, load_limits
from depthrig.dataset.drive import Drive, drive_name
from depthrig.dataset.frames import settle
from depthrig.dataset.writer import interrupted_drives
from depthrig.formats import messages
from depthrig.formats.layout import NOT_MOUNTED, UNSORTED, city_slug
from depthrig.formats.messages import TOPICS, Message
from depthrig.formats.rig import load_rig
from depthrig.pipeline.health import Status, summary
from depthrig.pipeline.labeller import Pair
from depthrig.pipeline.process import share_one_heap
from depthrig.pipeline.recorder import Options, Recorder
from depthrig.ros import streams
from depthrig.ros.health import COLLECTOR
from depthrig.ros.node import camera_header, path_param, run_node, text_param
from depthrig.ros.page import serve_page
from depthrig.ros.synchroniser import Synchroniser
from depthrig.web.dashboard import GOAL, Dashboard

TICK_S, REPORT_S, REPEAT_S = 0.1, 1.0, 10.0
T = TypeVar("T")


class Collector:
    """A recorder with subscribers before it and diagnostics after it."""

    def __init__(self) -> None:
        self._diagnostics = rospy.Publisher("/diagnostics", DiagnosticArray, queue_size=5)
        self._overlay = rospy.Publisher("/depthrig/overlay", Image, queue_size=1)
        self.received: Counter[str] = Counter()  # by topic
        self._bridge = CvBridge()
        self._shown: Pair | None = None
        self._said, self._said_at = "", 0.0

    def start(
        self, out: Path, city: str, rig: Rig | None, options: Options, *, simulated: bool, source: str
    ) -> None:
        if (out / NOT_MOUNTED).exists():
            raise OSError(f"the data disk is not mounted at {out}")
        interrupted = [drive.id for drive in interrupted_drives(out)]
        now_ns = time.time_ns()
        drive = Drive.create(
            out, drive_name(now_ns), city=city, geometry=options.geometry, simulated=simulated, source=source,
            started_ns=now_ns, follows_interrupted=interrupted,
        )  # fmt: skip
        self.recorder = Recorder(drive, rig, replace(options, join=Synchroniser()))
        self.recorder.start()
        # Closing a long drive takes seconds, which the new one's frames must not wait for.
        threading.Thread(target=settle, args=(out,)).start()
        rospy.loginfo(f"collecting into {out / city} as drive {drive.id}")

    def subscribe(self, topic: str, arrival_ns: Callable[[], int | None]) -> rospy.Subscriber:
        """Take a topic with recorded arrival times. A message for which there is None is passed over."""

        def enqueue(message: Message) -> None:
            if (time_ns := arrival_ns()) is not None:
                self.recorder.submit(replace(message, arrival_ns=time_ns))
                self.received[topic] += 1

        return streams.subscribe(topic, enqueue)

    def spin(self, until: Callable[[], bool]) -> None:
        """Report until ROS shuts down or `until` is true, then finish the drive's files."""
        reported = 0.0
        try:
            while not rospy.is_shutdown() and not until():
                time.sleep(TICK_S)
                self._show()
                if time.monotonic() - reported >= REPORT_S:
                    reported = time.monotonic()
                    self._report(self.recorder.status())
        finally:
            self.recorder.close()
            drive = self.recorder.drive
            print(f"{summary(drive.info['counts'])} in {drive.root} (drive {drive.id})", flush=True)

    def publish(self, level: int, text: str, values: dict[str, object]) -> None:
        pairs = [KeyValue(key, str(value)) for key, value in values.items()]
        report = DiagnosticArray(status=[DiagnosticStatus(level, COLLECTOR, text, "depthrig", pairs)])
        report.header.stamp = rospy.Time.now()
        self._diagnostics.publish(report)
        if text != self._said or (level and time.monotonic() - self._said_at > REPEAT_S):
            self._said, self._said_at = text, time.monotonic()
            (rospy.logerr if level else rospy.loginfo)(text)

    def _report(self, status: Status) -> None:
        values: dict[str, object] = {
            key: getattr(status, key) for key in ("state", "drive", "city", "frames", "pairs")
        }
        values |= {f"dropped {reason}": count for reason, count in status.dropped.items()}
        values |= {f"{name} Hz": f"{rate:.1f}" for name, rate in status.rates_hz.items()}
        if status.minutes_left is not None:
            values["minutes of disk"] = round(status.minutes_left)
        level = DiagnosticStatus.ERROR if status.alarm else DiagnosticStatus.OK
        self.publish(level, status.alarm or status.state, values)

    def _show(self) -> None:
        pair = self.recorder.latest_pair
        if pair is not None and pair is not self._shown and self._overlay.get_num_connections():
            self._shown = pair
            picture = self._bridge.cv2_to_imgmsg(overlay(pair.image, pair.depth), "bgr8")
            picture.header = camera_header(pair.row.stamp_ns)
            self._overlay.publish(picture)


def geometry_param() -> str:
    if (geometry := text_param("geometry").lower() or "paper") not in GEOMETRIES:
        raise DepthrigError(f"geometry must be {' or '.join(GEOMETRIES)}, not {geometry!r}")
    return geometry


def _pairs_param(name: str) -> int:
    if not (text := text_param(name).replace(",", "") or "0").isdecimal():
        raise DepthrigError(f"{name} must be a number of pairs, not {text!r}")
    return int(text)


def _sorter_param(city: str) -> CitySorter | None:
    folder = path_param("cities")
    return CitySorter(load_limits(folder), city) if folder else None


def _rig_param() -> Rig | None:
    path = path_param("rig")
    if path is not None and not path.exists():
        raise DepthrigError(f"there is no calibration at {path}")
    return load_rig(path) if path else None


def _remember_city(city: str) -> None:
    """For the collector that follows this one, if the node or its container is restarted."""
    if note := os.environ.get("DEPTHRIG_CHANGED_CITY"):
        Path(note).write_text(city, encoding="utf-8")
    rospy.set_param("~city", city)


def _subscribe_to_sensors(collector: Collector) -> None:
    def enqueue(message: Message) -> None:
        collector.recorder.submit(message)

    streams.subscribe_to_camera(enqueue)
    for type_name in (messages.TIME_REFERENCE, messages.POINT_CLOUD, messages.IMU, messages.FIX):
        streams.subscribe(TOPICS[type_name], enqueue)
    info = collector.recorder.drive.info
    rospy.Subscriber(messages.SIMULATED_TOPIC, rospy.AnyMsg, lambda _: info.update(simulated=True))


def _collect() -> None:
    mistakes: list[str] = []

    # A mistake in a setting must not cost the drive: it is said, and a safe value is used.
    def setting(read: Callable[[], T], safe: T, consequence: str) -> T:
        try:
            return read()
        except (DepthrigError, OSError) as error:
            mistakes.append(f"{error} ({consequence})")
            return safe

    city = setting(lambda: city_slug(text_param("city")), UNSORTED, f"collecting into {UNSORTED}")
    rig = setting(_rig_param, None, "keeping only the raw log, for 'depthrig label --rig'")
    sorter = setting(lambda: _sorter_param(city), None, "not sorting by GPS")
    options = Options(
        setting(geometry_param, "paper", "using paper"),
        limit=setting(lambda: _pairs_param("limit"), 0, "no limit"),
        locate=sorter.locate if sorter else None,
    )
    goal = setting(lambda: _pairs_param("goal"), 0, "using the default") or options.limit or GOAL
    out, simulated = path_param("out") or Path("data").resolve(), rospy.get_param("~simulated", False)
    collector, dashboard = Collector(), Dashboard(goal, sorter, _remember_city)
    with serve_page(dashboard, simulated=simulated):
        while True:
            try:
                collector.start(out, city, rig, options, simulated=simulated, source="live")
                break
            except OSError as error:
                dashboard.waiting = f"waiting for the disk: {error}"
                collector.publish(DiagnosticStatus.ERROR, dashboard.waiting, {"state": "stalled"})
            time.sleep(REPORT_S / 2)
            if rospy.is_shutdown():
                return
        recorder = dashboard.recorder = collector.recorder
        recorder.notice = "; ".join(mistakes) or recorder.notice
        _subscribe_to_sensors(collector)
        idles = not rospy.get_param("~exit_at_limit", False)
        collector.spin(until=lambda: recorder.done.is_set() and (recorder.failed or not idles))


def main() -> None:
    share_one_heap()
    run_node("collector", _collect)
