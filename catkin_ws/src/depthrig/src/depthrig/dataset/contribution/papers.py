"""A contribution's licence and datasheet."""

from collections import Counter
from typing import Any

import numpy as np
import yaml

from depthrig.dataset import quality
from depthrig.dataset.frames import Frames

DEFAULT_LICENCE = "CC-BY-4.0"
LICENCES = {
    "CC-BY-4.0": "licenses/by/4.0",
    "CC-BY-SA-4.0": "licenses/by-sa/4.0",
    "CC-BY-NC-SA-4.0": "licenses/by-nc-sa/4.0",
    "CC0-1.0": "publicdomain/zero/1.0",
}
_ONLY_WITHDRAWALS = """# Datasheet

This contribution holds no pairs. It lists the frames that their contributor has withdrawn:
`depthrig merge FILE DATA` marks them in a dataset.
"""


def licence(name: str, author: str) -> str:
    return (
        f"SPDX-License-Identifier: {name}\n\n"
        f"This data is offered by {author or 'an anonymous contributor'} under the Creative Commons terms\n"
        f"{name}, whose text is at https://creativecommons.org/{LICENCES[name]}/legalcode\n"
    )


def datasheet(
    frames: Frames,
    infos: dict[str, dict[str, Any]],
    left_out: Counter[str],
    blurred: Counter[str],
    poor: bool,
) -> str:
    """Markdown. `infos` holds each packed drive's drive.json, by name; `poor`, that poor frames are in."""
    if not infos:
        return _ONLY_WITHDRAWALS
    terms = next(iter(infos.values()))["contribution"]
    first, last = np.sort(frames.names)[[0, -1]].astype("datetime64[ns]").astype("datetime64[D]")
    simulated = sum(info["simulated"] for info in infos.values())
    regions = ", ".join(f"{count:,} {kind}" for kind, count in blurred.items())
    lines = [
        "# Datasheet",
        "",
        "Camera images with LiDAR depth, for single-view depth estimation. Made by `depthrig pack`;",
        "add it to a dataset with `depthrig merge FILE DATA`.",
        "",
        f"- Licence: {terms['licence']}; LICENSE names the contributor.",
        f"- Collected: {first} to {last} (UTC), in {len(infos)} drive(s), of which {simulated} simulated.",
        f"- Pairs: {len(frames):,}; {quality.describe(left_out)}."
        + " Poor and repeated frames are kept." * poor,
        f"- With normals and boundaries: {np.isfinite(frames.column('normal_crc32')).sum():,}.",
        f"- Labels a frame (median): {_median(frames.column('labels'))}.",
        f"- Speed in m/s (median): {_median(frames.column('speed_mps'))}.",
        "- `NAME.png` is rectified RGB. `NAME_depth.png` is 16-bit, metres x 256 along the camera's z;",
        "  0 is no label. Every label is a measurement. NAME is the image's stamp in UTC nanoseconds.",
        "",
        "## Privacy",
        "",
        f"- Regions blurred automatically: {regions}. Detectors miss some; report any to the contributor."
        if terms["blurred"]
        else "- **Faces and number plates are not blurred.**",
        f"- Positions are {'in the indexes' if terms['positions'] else 'left out'}. Raw logs are left out.",
        "",
        "## Cities",
        "",
        "| City | Pairs |",
        "|---|---:|",
        *(f"| {city} | {count:,} |" for city, count in Counter(frames.cities.tolist()).most_common()),
    ]
    for name, info in infos.items():
        shown = {key: info[key] for key in ("geometry", "view", "calibration", "labels") if key in info}
        figures = yaml.safe_dump(
            {"pairs": info["counts"]["pairs"]} | shown, sort_keys=False, default_flow_style=None
        )
        lines += ["", f"## Drive {name}", "", f"```yaml\n{figures}```"]
    return "\n".join(lines) + "\n"


def _median(values: np.ndarray) -> str:
    return f"{np.nanmedian(values):,.0f}" if np.isfinite(values).any() else "not recorded"
