"""A result's evidence for people: a few lines for the terminal, and one self-contained HTML page."""

from typing import Any

import cv2
import numpy as np

from depthrig.calibrate.cloud_search import thin
from depthrig.calibrate.views import PICTURE_PX, View
from depthrig.core.camera import Camera, Rig
from depthrig.core.transforms import invert, transform
from depthrig.formats import html

_DARK_BGR, _LIGHT_BGR, _CORNER_BGR = (255, 170, 40), (0, 120, 255), (60, 230, 60)


def summary(evidence: dict[str, Any]) -> dict[str, str]:
    used, rejected = len(evidence["views_used"]), len(evidence["views_rejected"])
    figures = {
        "Views used": f"{used} of {used + rejected}",
        "Held-out error": f"{evidence['held_out_px']:.2g} px",
        "Uncertainty (95%)": f"{evidence['uncertainty_px']:.2g} px",
    }
    if "uncertainty_deg" in evidence:
        figures["Rotation (95%)"] = f"{evidence['uncertainty_deg']:.2g} deg"
        figures["Translation (95%)"] = f"{1000 * evidence['uncertainty_m']:.2g} mm"
        figures["Squares, by LiDAR"] = f"{1000 * evidence['measured_square_m']:.1f} mm"
    return figures


def describe_lens(camera: Camera) -> str:
    (fx, fy), (cx, cy) = camera.focal, camera.centre
    size = "{}x{}".format(*camera.size) if camera.width else "size unknown"
    return f"{camera.model}, {size}, fx {fx:.2f}, fy {fy:.2f}, cx {cx:.2f}, cy {cy:.2f}"


def describe_mounting(rig: Rig) -> str:
    """Something to check with a ruler."""
    lidar_from_camera = invert(rig.camera_from_lidar)
    position, axis = (", ".join(f"{value:.3f}" for value in lidar_from_camera[:3, i]) for i in (3, 2))
    return f"in the LiDAR's frame, the camera is at ({position}) m and looks along ({axis})"


def draw_view(view: View, rig: Rig | None = None) -> np.ndarray:
    """The board as the camera saw it. Beside it, the LiDAR's points: over the image, if the rig is known."""
    grey = np.zeros((PICTURE_PX, PICTURE_PX), np.uint8) if view.picture is None else view.picture
    seen = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    scanned = seen.copy() if rig else np.zeros_like(seen)
    zoom, offset = view.picture_from_image[0, 0], view.picture_from_image[:, 2]
    if view.corners is not None:
        for u, v in np.rint(view.corners * zoom + offset).astype(int).tolist():
            cv2.circle(seen, (u, v), 3, _CORNER_BGR, 1, cv2.LINE_AA)
    if view.pattern is None:
        return seen
    points = thin(np.vstack([view.pattern.xyz.T, view.pattern.shade]), 6000)
    if rig:
        pixels = rig.camera.project(transform(rig.camera_from_lidar, points[:3].T)) * zoom + offset
    else:
        flat = transform(invert(view.pattern.lidar_from_board), points[:3].T)[:, :2]
        pixels = PICTURE_PX * (0.5 + 0.45 * flat / np.abs(flat).max())
    inside = ((pixels >= 0) & (pixels < PICTURE_PX - 2)).all(axis=1)
    u, v = np.rint(pixels[inside]).astype(int).T
    colours = np.where(points[3, inside, None] > 0.5, _LIGHT_BGR, _DARK_BGR)
    for right, down in np.ndindex((2, 2) if len(u) < 2000 or not rig else (1, 1)):
        scanned[v + down, u + right] = colours
    return np.hstack([seen, scanned])


def lens_section(views: list[View], camera: Camera, evidence: dict[str, Any]) -> html.Html:
    note = f"{describe_lens(camera)}; focal length within {evidence['focal_uncertainty_px']:g} px."
    return _section("Lens", note, views, camera, None, evidence)


def extrinsic_section(views: list[View], rig: Rig, evidence: dict[str, Any]) -> html.Html:
    note = (
        f"Check with a ruler: {describe_mounting(rig)}. In each overlay, orange LiDAR points should lie"
        " on light squares and blue ones on dark squares. The uncertainty takes the lens as exact."
    )
    return _section("Camera and LiDAR", note, views, rig.camera, rig, evidence)


def report_page(*sections: html.Html) -> str:
    return html.page("Calibration", html.tag("style", ".big { font-size: 1.6rem }"), *sections)


def _section(
    title: str, note: str, views: list[View], camera: Camera, rig: Rig | None, evidence: dict[str, Any]
) -> html.Html:
    used = [view for view in views if not view.reason]
    rows = [
        (view.name, view.reason or "used", "" if view.held_out_px is None else f"{view.held_out_px:.3f}")
        for view in views
    ]
    pictures = [html.figure(draw_view(view, rig), f"{view.name}: {view.reason or 'used'}") for view in views]
    return html.join(
        html.tag("h1", title),
        html.tiles(dict(summary(evidence))),
        html.tag("p", note),
        html.grid(
            html.card("Residual of each corner, in pixels", _residual_plot(used)),
            html.card("Where the corners lay in the image", _coverage_plot(used, camera)),
        ),
        html.grid(html.card("Views", html.table(("View", "Verdict", "Held-out error, px"), rows))),
        html.tag("div", *pictures, class_="grid" if rig else "tiles"),
    )


def _dots(groups: list[tuple[str, np.ndarray]]) -> list[html.Html]:
    """One SVG path of round dots for each named (N, 2) group, each in its own hue."""
    return [
        html.tag(
            "path",
            html.tag("title", name),
            d="".join(f"M{x:.1f} {y:.1f}h0" for x, y in points.tolist()),
            stroke=f"hsl({index * 137.5 % 360:.0f} 75% 62%)",
            stroke_width=3,
            stroke_linecap="round",
        )
        for index, (name, points) in enumerate(groups)
    ]


def _residual_plot(views: list[View]) -> html.Html:
    groups = [(view.name, view.residuals_px) for view in views if view.residuals_px is not None]
    reach = float(f"{1.05 * max(np.abs(points).max() for _, points in groups) + 1e-3:.2g}")
    marks = [
        html.tag("path", d="M65 150H335M200 15V285M65 15H335V285H65Z", fill="none", class_="axis"),
        html.tag("text", f"u {-reach:g}", x=60, y=154, text_anchor="end"),
        html.tag("text", f"{reach:g}", x=340, y=154),
        html.tag("text", f"v {-reach:g}", x=200, y=11, text_anchor="middle"),
        html.tag("text", f"{reach:g}", x=200, y=298, text_anchor="middle"),
    ]
    dots = _dots([(name, points * 135 / reach + (200, 150)) for name, points in groups])
    return html.tag("svg", *marks, *dots, viewBox="0 0 400 300", role="img", aria_label="Residuals")


def _coverage_plot(views: list[View], camera: Camera) -> html.Html:
    zoom = 400 / camera.width
    height = f"{camera.height * zoom:.0f}"
    frame = html.tag("rect", width=400, height=height, fill="none", class_="axis")
    dots = _dots([(view.name, view.corners * zoom) for view in views if view.corners is not None])
    return html.tag("svg", frame, *dots, viewBox=f"0 0 400 {height}", role="img", aria_label="Coverage")
