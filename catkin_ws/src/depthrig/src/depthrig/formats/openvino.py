"""The one way in to OpenVINO, which runs the blurring detectors and exported depth networks."""

import importlib
import sys
from types import ModuleType

from depthrig.core.errors import DepthrigError


def import_openvino() -> ModuleType:
    """Import it without its telemetry, which otherwise reports every import over the internet."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        raise DepthrigError(
            "OpenVINO is not installed; run scripts/setup, or `pip install openvino`"
        ) from error
