"""Settings that libraries read once, as they load."""

import os


def configure_libraries() -> None:
    """For the commands and the nodes, before they import numpy or OpenCV."""
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(1 << 27))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # ours are small matrices, and its idle threads spin
