"""The guided calibration's node: it feeds the guide, serves its page and repeats it in the terminal."""

import contextlib
import json
import time
from collections import deque

import cv2
import numpy as np
import rospy
from std_msgs.msg import String

from depthrig.calibrate.board import Board
from depthrig.calibrate.guide import Guide
from depthrig.calibrate.results import check_destination, earlier_evidence
from depthrig.core.errors import DepthrigError
from depthrig.formats.clouds import parse_cloud
from depthrig.formats.images import parse_image
from depthrig.formats.messages import IMAGE, POINT_CLOUD, TOPICS, Message, MessageError
from depthrig.formats.rig_exchange import import_camera
from depthrig.ros.node import path_param, run_node, text_param
from depthrig.web.calibration import calibration_server

STATUS_TOPIC = "/calibration/status"
_STEP_S = 0.1


def _say(line: str) -> None:
    print(line, flush=True)


def _make_guide() -> Guide:
    try:
        square_m = float(text_param("square"))
    except ValueError:
        raise DepthrigError(f"square must be metres, such as 0.08, not {text_param('square')!r}") from None
    board, simulated = Board.parse(text_param("board"), square_m), rospy.get_param("~simulate")
    # A simulated rig must never be where the collector looks for the real one.
    out = path_param("out", "demo/calibration/rig.yaml" if simulated else "calibration/rig.yaml")
    assert out
    check_destination(out)
    lens = path_param("lens")
    camera = import_camera(lens) if lens else None
    evidence = earlier_evidence(lens, camera) if lens and camera else None
    captures = out.parent / "captures" / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    captures.mkdir(parents=True)
    return Guide(board, out, captures, camera, _say, simulated, evidence)


def _subscribe(topic: str, limit: int) -> deque[Message]:
    """The latest messages, stamped with a clock that never steps. The sensors' own clocks do not matter."""
    inbox: deque[Message] = deque(maxlen=limit)

    def keep(raw: rospy.AnyMsg) -> None:
        inbox.append(Message(raw._connection_header["type"], raw._buff, time.monotonic_ns()))

    rospy.Subscriber(topic, rospy.AnyMsg, keep, queue_size=limit, buff_size=1 << 24)
    return inbox


def _feed(guide: Guide, images: deque[Message], clouds: deque[Message]) -> None:
    while clouds:
        message = clouds.popleft()
        scan = parse_cloud(message)[0].clean()
        guide.add_cloud(message.arrival_ns / 1e9, np.column_stack([scan.xyz, scan.reflectivity]))
    if images:
        message = images.pop()
        guide.add_image(
            message.arrival_ns / 1e9, cv2.cvtColor(parse_image(message).bgr(), cv2.COLOR_BGR2GRAY)
        )


def _run() -> None:
    guide = _make_guide()
    images, clouds = _subscribe(TOPICS[IMAGE], 1), _subscribe(TOPICS[POINT_CLOUD], 100)
    status = rospy.Publisher(STATUS_TOPIC, String, queue_size=1, latch=True)
    page = (rospy.get_param(f"~page_{name}") for name in ("port", "host", "token"))
    with calibration_server(guide, *page) as server:
        _say(f"Open {' or '.join(server.urls)}")
        while not rospy.is_shutdown():
            start_s = time.monotonic()
            try:
                _feed(guide, images, clouds)
            except MessageError as error:
                rospy.logerr_throttle(10, str(error))
            guide.tick(time.monotonic())
            with contextlib.suppress(rospy.ROSException):  # Shutdown closes the topic.
                status.publish(json.dumps(guide.status))
            time.sleep(max(0, start_s + _STEP_S - time.monotonic()))


def main() -> None:
    run_node("calibrator", _run)
