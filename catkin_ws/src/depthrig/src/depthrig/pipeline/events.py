"""What flows through the pipeline besides scans, IMU samples and fixes. All times are on the host's clock."""

from dataclasses import dataclass

from depthrig.core.scan import Fix, Scan
from depthrig.formats.images import Photo


@dataclass(frozen=True, eq=False)
class Frame:
    number: int
    photo: Photo
    time_ns: int  # mid-exposure
    fix: Fix | None = None  # the position when it arrived, if one was fresh
    jump_ns: int = 0  # by how much the camera's clock jumped just before it


@dataclass(frozen=True)
class Break:
    """Time before this is not comparable with time after it: a clock jumped, or the LiDAR fell silent."""

    time_ns: int  # where the new segment starts
    jump_ns: int  # from the last point before it
    reason: str
    slight: bool = False  # so small a step that a frame near it could have been stamped on either side


@dataclass(frozen=True, eq=False)
class Pairing:
    """A frame, and the points taken around its exposure."""

    frame: Frame
    window: Scan
    segment: int


@dataclass(frozen=True, eq=False)
class Unpaired:
    frame: Frame
    reason: str
