"""Where things are in a dataset, and what they are called."""

import re
import unicodedata
from pathlib import Path

from depthrig.core.errors import DepthrigError

FORMAT_VERSION = 1
DRIVES = "drives"
UNSORTED = "unsorted"
NOT_MOUNTED = "DISK_NOT_MOUNTED"  # a file in a bare mount point, which the mounted disk hides
CITY_LIMIT_BYTES = 100

# The files of a pair, and how each one's name ends. Every pair has the first two.
SUFFIXES = {"image": ".png", "depth": "_depth.png", "normal": "_normal.png", "boundary": "_boundary.png"}


def city_slug(name: str) -> str:
    """The folder for a city as typed: "Los Gatos" and "los_gatos" give `los-gatos`; no name, `unsorted`."""
    if not name.strip():
        return UNSORTED
    if re.search(r"[/\\\x00-\x1f]|^\s*\.", name):
        raise DepthrigError(f"city name {name!r} looks like a path; give a plain name such as 'Los Gatos'")
    letters = unicodedata.normalize("NFKD", re.sub("['\u2019]", "", name)).casefold()
    letters = unicodedata.normalize("NFKD", letters)
    letters = unicodedata.normalize("NFC", re.sub("(?<=[a-z])[\u0300-\u036f]+", "", letters))
    slug = "-".join("".join(c if unicodedata.category(c)[0] in "LNM" else " " for c in letters).split())
    if not slug or len(slug.encode()) > CITY_LIMIT_BYTES:
        raise DepthrigError(f"city name {name[:40]!r} must have letters, in at most {CITY_LIMIT_BYTES} bytes")
    if slug == DRIVES:
        raise DepthrigError(f"city name {name!r} is taken by the folder that holds the drives")
    return slug


def pair_path(root: Path, city: str, name: int, kind: str = "image") -> Path:
    return root / f"{city}/{name}{SUFFIXES[kind]}"


def drive_folders(root: Path) -> list[Path]:
    """Every drive of a dataset, oldest first."""
    return sorted(path.parent for path in root.glob(f"{DRIVES}/[!.]*/drive.json"))
