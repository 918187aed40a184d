"""Split lists as BTS and AdaBins have them: on each line an image, its depth and its focal length."""

import re
from pathlib import Path
from typing import NamedTuple

from depthrig.core.errors import DepthrigError
from depthrig.formats.files import read_text
from depthrig.formats.png import IMAGE_SUFFIXES

LIST_LIMIT_BYTES = 256 << 20
NO_DEPTH = "None"
# A path runs to its ending, so it may hold spaces and commas.
_GAP = r"[\s,;\"]++"
_LINE = re.compile(
    rf"\"?(?P<image>.{{1,1000}}?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))"
    rf"(?:{_GAP}(?P<depth>.{{1,1000}}?\.png|{NO_DEPTH}))?"
    rf"(?:{_GAP}(?P<focal>[1-9]\d{{0,5}}(?:[.,]\d+)?(?:e\+?0?\d)?))?(?:{_GAP})?",
    re.IGNORECASE,
)
_NOT_A_FRAME = re.compile(r"#.*|\W*(image\W+depth(\W+focal)?\W*)?", re.IGNORECASE)


class Line(NamedTuple):
    where: str  # for messages
    image: Path
    depth: Path | None  # none where the list says that the image has no labels
    focal_px: float | None


def read_split_list(path: Path) -> list[Line]:
    """The paths are as written. With no depth named, it is the image's `_depth.png`, as in a dataset."""
    lines = []
    for number, text in enumerate(read_text(path, LIST_LIMIT_BYTES).split("\n"), 1):
        text, where = text.strip().replace("\\", "/"), f"{path}, line {number}"
        if _NOT_A_FRAME.fullmatch(text):
            continue
        if not (match := _LINE.fullmatch(text)):
            raise DepthrigError(f"{where}: {text[:200]!r} is not 'IMAGE [DEPTH.png] [FOCAL_PX]'")
        image = Path(match["image"])
        depth = match["depth"] or image.with_name(f"{image.stem}_depth.png")
        focal_px = float(match["focal"].replace(",", ".")) if match["focal"] else None
        lines.append(Line(where, image, None if str(depth).title() == NO_DEPTH else Path(depth), focal_px))
    if not lines:
        raise DepthrigError(f"{path} lists no frames")
    return lines
