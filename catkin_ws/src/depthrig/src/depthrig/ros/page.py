"""The collector's page: its settings, and what other nodes add to it."""

from collections.abc import Iterator
from contextlib import contextmanager

import rospy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from sensor_msgs.msg import CompressedImage

from depthrig.core.errors import DepthrigError
from depthrig.ros.node import text_param
from depthrig.web.dashboard import Dashboard
from depthrig.web.server import LOOPBACK, PageServer

PORT, SIMULATED_PORT = 8080, 8090
DRIVERS = {"depthrig: camera": "Camera", "depthrig: lidar": "LiDAR"}
MODEL, MODEL_TOPIC = "depthrig: pixelbins", "/pixelbins/preview/compressed"


@contextmanager
def serve_page(dashboard: Dashboard, *, simulated: bool) -> Iterator[None]:
    """Serve for the length of the block. No fault here may cost the drive."""
    if text_param("page_port") == "off":
        yield
        return
    server = _open(dashboard, text_param("page_port") or str(SIMULATED_PORT if simulated else PORT))
    rospy.set_param("~page_token", server.token)  # a respawned collector keeps the phone's link working
    rospy.Subscriber("/diagnostics", DiagnosticArray, _note_reports, dashboard)
    rospy.Subscriber(
        MODEL_TOPIC, CompressedImage, lambda image: dashboard.note_model(image.data), queue_size=1
    )
    with server:
        print(f"The page is at {' and '.join(server.urls)}", flush=True)  # not logged: it can hold the token
        yield


def _open(dashboard: Dashboard, port: str) -> PageServer:
    """As asked; failing that on a free port; failing that on loopback."""
    host, token = text_param("page_host") or LOOPBACK, text_param("page_token")
    for attempt in port, "0":
        try:
            return dashboard.server(int(attempt), host, token)
        except (DepthrigError, ValueError) as error:
            rospy.logwarn(f"the page cannot be where it was asked for: {error}")
    return dashboard.server(0)


def _note_reports(reports: DiagnosticArray, dashboard: Dashboard) -> None:
    for report in reports.status:
        if report.name in DRIVERS:
            trouble = report.message if report.level != DiagnosticStatus.OK else ""
            dashboard.note_driver(DRIVERS[report.name], trouble, grave=report.level >= DiagnosticStatus.ERROR)
        elif report.name == MODEL:
            dashboard.model_figures = {pair.key: pair.value for pair in report.values}
