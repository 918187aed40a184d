"""Positions from gpsd, which speaks NMEA and most binary protocols to the receiver."""

import json
import socket
import time
from collections.abc import Iterator

from depthrig.core.scan import Fix

PORT = 2947
LINE_LIMIT_BYTES = 1 << 16
SILENCE_S = 5.0


def watch(port: int = PORT) -> Iterator[Fix | None]:
    """Yield this machine's gpsd's reports, stamped on arrival; None while the receiver has no fix.

    Ends when gpsd closes, and raises OSError when it is not there or falls silent.
    """
    with socket.create_connection(("127.0.0.1", port), SILENCE_S) as connection:
        connection.sendall(b'?WATCH={"enable":true,"json":true}\n')
        with connection.makefile("rb") as lines:
            while line := lines.readline(LINE_LIMIT_BYTES):
                try:
                    report = json.loads(line)
                    kind = report.get("class")
                except (ValueError, AttributeError) as error:
                    raise ConnectionError(f"port {port} does not speak gpsd's protocol") from error
                if kind != "TPV":
                    continue
                if report.get("mode", 0) >= 2 and "lat" in report and "lon" in report:
                    yield Fix(time.time_ns(), report["lat"], report["lon"], report.get("altHAE", 0.0))
                else:
                    yield None
