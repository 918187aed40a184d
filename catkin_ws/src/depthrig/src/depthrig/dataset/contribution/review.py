"""The review sheet: every packed image as others will see it. It stays beside the tar, not in it."""

import glob
import shlex
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from depthrig.dataset.index import Row
from depthrig.formats import html
from depthrig.formats.html import Html, tag

PAGE_FRAMES = 300
WIDTH_PX = 960


def review_figure(row: Row, image: np.ndarray, boxes: np.ndarray) -> Html:
    outlined = image.copy()
    for left, top, right, bottom in boxes.round().astype(int).tolist():
        cv2.rectangle(outlined, (left, top), (right, bottom), (0, 255, 0))
    picture = html.figure(outlined, name := f"{row.city}/{row.name}", WIDTH_PX)
    return tag("label", picture, tag("input", type="checkbox", value=name), " Withdraw", class_="card")


def page_path(tar: Path, number: int) -> Path:
    return tar.with_name(f"{tar.stem}.review{f'-{number}' if number > 1 else ''}.html")


class ReviewSheet:
    """Writes pages beside `tar` as its `total` frames are added."""

    def __init__(self, tar: Path, root: Path, total: int) -> None:
        self._tar, self._root, self._total = tar, root, total
        self._pages = range(1, -(-total // PAGE_FRAMES) + 1)
        self._figures: list[Html] = []
        self._added = 0

    def add(self, figure: Html) -> None:
        self._figures.append(figure)
        self._added += 1
        if len(self._figures) == PAGE_FRAMES or self._added == self._total:
            self._write(-(-self._added // PAGE_FRAMES))
            self._figures = []

    def move_to(self, tar: Path) -> Path | None:
        """Put the pages beside the finished tar, in place of an earlier sheet. Returns the first."""
        page_path(tar, 1).unlink(missing_ok=True)
        for stale in tar.parent.glob(f"{glob.escape(tar.stem)}.review-[0-9]*.html"):
            stale.unlink()
        for number in self._pages:
            page_path(self._tar, number).replace(page_path(tar, number))
        return page_path(tar, 1) if self._pages else None

    def _write(self, number: int) -> None:
        pages = self._pages
        linked = {*pages[max(number - 4, 0) : number + 3], *pages[:: len(pages) // 10 + 1], pages[-1]}
        links = (tag("a", other, href=quote(page_path(self._tar, other).name)) for other in sorted(linked))
        start = f"depthrig withdraw {shlex.quote(str(self._root.absolute()))}"
        document = html.page(
            f"Review of {self._tar.name}",
            tag("h1", f"Review of {self._tar.name}: page {number} of {len(self._pages)}"),
            tag(
                "p",
                "Green boxes are blurred. Tick each frame that still shows a face, a plate or your home. ",
                "Run the command that appears, then pack again with the same options and --force.",
            ),
            tag("p", "Pages:", *links, class_="row"),
            tag("p", tag("code", id="command", data_start=start), class_="sticky"),
            tag("div", *self._figures, class_="grid pictures"),
            script=html.asset(__package__, "review.js"),
        )
        page_path(self._tar, number).write_text(document, encoding="utf-8")
