"""Self-contained HTML pages. A plain `str` given to any function here is text and is escaped."""

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from importlib import resources

import cv2
import numpy as np


class Html(str):
    """Markup that is already safe."""


def join(*parts: object) -> Html:
    """Concatenate, escaping every part that is not `Html`."""
    return Html("".join(part if isinstance(part, Html) else html.escape(str(part)) for part in parts))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`tag("p", "a < b", class_="dim")`. Underscores inside an attribute's name become hyphens."""
    pairs = "".join(
        f' {k.rstrip("_").replace("_", "-")}="{html.escape(str(v))}"' for k, v in attributes.items()
    )
    end = "" if name in ("img", "input") else f"</{name}>"
    return Html(f"<{name}{pairs}>{join(*children)}{end}")


def asset(package: str, name: str) -> Html:
    """A file that ships inside one of this project's packages."""
    return Html(resources.files(package).joinpath(name).read_text(encoding="utf-8"))


def page(title: str, *body: object, script: str = "") -> str:
    """A whole document. Its policy lets only `script` run, and lets nothing load from another host."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        "default-src 'none'; img-src 'self' data: blob:; connect-src 'self'; style-src 'unsafe-inline'; "
        f"script-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"{tag('title', title)}<style>{asset('depthrig.formats', 'page.css')}</style></head>\n"
        f"<body>{join(*body)}<script>{script}</script></body></html>\n"
    )


def card(title: str, *children: object, wide: bool = False) -> Html:
    return tag("section", tag("h2", title), *children, class_="card wide" if wide else "card")


def grid(*cards: Html) -> Html:
    return tag("div", *cards, class_="grid")


def tiles(figures: dict[str, object]) -> Html:
    """Headline figures, in large type."""
    return tag("div", *(card(k, tag("div", v, class_="big")) for k, v in figures.items()), class_="tiles")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    head = tag("tr", *(tag("th", cell) for cell in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, *body), class_="scroll")


def jpeg(bgr: np.ndarray, width: int | None = None, quality: int = 80) -> bytes:
    """A picture for a page, shrunk to `width` pixels if it is wider."""
    if width and bgr.shape[1] > width:
        size = (width, max(1, round(bgr.shape[0] * width / bgr.shape[1])))
        bgr = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def figure(bgr: np.ndarray, caption: str, width: int | None = None) -> Html:
    """A captioned picture, embedded in the page."""
    source = "data:image/jpeg;base64," + base64.b64encode(jpeg(bgr, width)).decode()
    return tag("figure", tag("img", src=source, alt=caption), tag("figcaption", caption))


def histogram(counts: np.ndarray, edges: np.ndarray, unit: str) -> Html:
    """A bar chart of `np.histogram`'s result, whose bins are equally wide."""
    if not counts.any():
        return tag("p", "Nothing recorded.", class_="dim")
    left, span, top, base = 42, 340, 10, 140
    shares = counts / counts.sum()
    step = span / len(counts)
    marks = [tag("line", x1=left, x2=left + span, y1=y, y2=y, class_="axis") for y in (top, base)]
    for index in np.flatnonzero(counts):
        height = max(1.0, (base - top) * shares[index] / shares.max())
        hint = tag("title", f"{edges[index]:.4g} to {edges[index + 1]:.4g}: {shares[index]:.1%}")
        x, y = f"{left + index * step:.1f}", f"{base - height:.1f}"
        marks.append(
            tag("rect", hint, x=x, y=y, width=f"{step * 0.9:.1f}", height=f"{height:.1f}", class_="bar")
        )
    for share, level in ((shares.max(), top), (0, base)):
        marks.append(tag("text", f"{share:.0%}", x=left - 6, y=level + 4, text_anchor="end"))
    for index, value in enumerate(np.linspace(edges[0], edges[-1], 5)):
        marks.append(
            tag("text", f"{value:.4g}", x=left + index * span / 4, y=base + 16, text_anchor="middle")
        )
    marks.append(tag("text", unit, x=left + span / 2, y=base + 34, text_anchor="middle"))
    return tag("svg", *marks, viewBox="0 0 400 180", role="img", aria_label=f"Histogram, {unit}")
