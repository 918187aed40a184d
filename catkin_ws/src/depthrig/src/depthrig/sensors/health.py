"""How a driver says what state it is in, to /diagnostics and to `depthrig doctor`."""

from dataclasses import dataclass, field
from enum import IntEnum


class Level(IntEnum):
    """The values are those of diagnostic_msgs."""

    OK = 0
    WARN = 1
    ERROR = 2


@dataclass(frozen=True)
class Health:
    level: Level
    message: str  # unless all is well: the cause, then the remedy
    values: dict[str, object] = field(default_factory=dict)


def judge(finding: str, error: str | bool = False, warning: str | bool = False) -> Health:
    """A finding, with the remedy for the worse of two problems. False stands for one that is absent."""
    if error or warning:
        return Health(Level.ERROR if error else Level.WARN, f"{finding}: {error or warning}")
    return Health(Level.OK, finding)
