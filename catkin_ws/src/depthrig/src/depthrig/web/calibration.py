"""The guided calibration's page."""

import numpy as np

from depthrig.calibrate.guide import Guide
from depthrig.formats import html
from depthrig.web.server import LOOPBACK, PageServer, live_page


def calibration_server(guide: Guide, port: int, host: str = LOOPBACK, token: str = "") -> PageServer:
    def jpeg(picture: np.ndarray | None) -> bytes | None:
        return None if picture is None else html.jpeg(picture, 640)

    return PageServer(
        live_page("Calibration", "calibration"),
        views={
            "/status": lambda: guide.status,
            "/live.jpg": lambda: jpeg(guide.live_picture()),
            "/last.jpg": lambda: jpeg(guide.last_picture),
        },
        actions={"/finish": lambda _: guide.finish_stage()},
        port=port,
        host=host,
        token=token,
    )
