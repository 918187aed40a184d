"""What every node needs: parameters as users type them, and errors in one line."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import rospy
from std_msgs.msg import Header

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS
from depthrig.formats.messages import CAMERA_FRAME


def text_param(name: str, default: str = "") -> str:
    return str(rospy.get_param(f"~{name}", default)).strip()


def path_param(name: str, default: str = "") -> Path | None:
    """A relative path starts where `roslaunch` was typed, not in ~/.ros where it runs its nodes."""
    if not (text := text_param(name, default) or default):
        return None
    return Path(f"/proc/{os.getppid()}/cwd").resolve() / Path(text).expanduser()


def camera_header(stamp_ns: int) -> Header:
    return Header(0, rospy.Time(*divmod(stamp_ns, SECOND_NS)), CAMERA_FRAME)


def run_node(name: str, work: Callable[[], None]) -> None:
    """Start a node and do its work. A refusal is logged in one line, and the exit status is 1."""
    rospy.init_node(name)
    try:
        work()
    except (DepthrigError, OSError) as error:
        rospy.logfatal(str(error))
        sys.exit(1)
