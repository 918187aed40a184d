"""Which city a position lies in, from a folder of GeoJSON city limits."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS, Fix
from depthrig.formats.files import list_files, read_json
from depthrig.formats.layout import UNSORTED, city_slug

GEOJSON_LIMIT_BYTES = 32 << 20
METRES_PER_DEGREE = 111_195.0
BORDER_M = 30.0  # wider than a road along the border plus a receiver's wander
HOLD_S = 120.0  # a lost fix keeps the city this long, or until the car could have reached the border
TOP_SPEED_MPS = 30.0


@dataclass(frozen=True, eq=False)
class Limit:
    """One polygon, holes included, as (N, 2 ends, longitude and latitude) edges."""

    city: str
    edges: np.ndarray
    low: tuple[float, float]
    high: tuple[float, float]

    def contains(self, fix: Fix) -> bool:
        if not (self.low[0] <= fix.longitude <= self.high[0] and self.low[1] <= fix.latitude <= self.high[1]):
            return False
        north = self.edges[:, :, 1] > fix.latitude
        (x0, y0), (x1, y1) = self.edges[north[:, 0] != north[:, 1]].transpose(1, 2, 0)
        return bool(np.count_nonzero(x0 + (fix.latitude - y0) * (x1 - x0) / (y1 - y0) > fix.longitude) % 2)

    def distance_m(self, fix: Fix) -> float:
        """To the nearest edge."""
        scale = METRES_PER_DEGREE * np.array([math.cos(math.radians(fix.latitude)), 1])
        start, end = ((self.edges - (fix.longitude, fix.latitude)) * scale).transpose(1, 0, 2)
        along = end - start
        share = np.clip(-(start * along).sum(axis=1) / np.maximum((along**2).sum(axis=1), 1e-9), 0, 1)
        return float(np.hypot(*(start + share[:, None] * along).T).min())


def load_limits(folder: Path) -> list[Limit]:
    """The polygons of every .geojson and .json file, smallest first, so that an enclave wins."""
    paths = [folder] if folder.is_file() else list_files(folder, (".geojson", ".json"))
    if not paths:
        raise DepthrigError(f"{folder} holds no city limits; give a folder of .geojson files")
    limits = []
    for path in paths:
        document = read_json(path, GEOJSON_LIMIT_BYTES)
        try:
            found = _limits(document, path.stem)
        except KeyError as error:
            raise DepthrigError(f"{path} is not usable GeoJSON: an object lacks the key {error}") from error
        except (ValueError, IndexError, TypeError, AttributeError, DepthrigError) as error:
            raise DepthrigError(f"{path} is not usable GeoJSON: {error}") from error
        if not found:
            raise DepthrigError(f"{path} holds no Polygon or MultiPolygon")
        limits += found
    return sorted(limits, key=lambda limit: np.prod(np.subtract(limit.high, limit.low)))


def _limits(node: dict[str, Any], name: str) -> list[Limit]:
    """`name` is for a shape that has none of its own."""
    match node["type"]:
        case "FeatureCollection":
            shapes = [(feature, _limits(feature, name)) for feature in node["features"]]
            if sum(bool(limits) and not _name(feature) for feature, limits in shapes) > 1:
                raise ValueError("it has several shapes with no 'name' property; give each its city's name")
            return [limit for _, limits in shapes for limit in limits]
        case "GeometryCollection":
            return [limit for geometry in node["geometries"] for limit in _limits(geometry, name)]
        case "Feature" if node["geometry"]:
            return _limits(node["geometry"], _name(node) or name)
        case "MultiPolygon":
            return [_polygon(name, rings) for rings in node["coordinates"]]
        case "Polygon":
            return [_polygon(name, node["coordinates"])]
    return []


def _name(feature: dict[str, Any]) -> str:
    properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
    return " ".join(str(properties.get("name") or properties.get("city") or "").split())


def _polygon(name: str, rings: list[list[list[float]]]) -> Limit:
    corners = [np.array([point[:2] for point in ring], float).reshape(len(ring), 2) for ring in rings]
    edges = np.concatenate([np.stack([ring, np.roll(ring, -1, axis=0)], axis=1) for ring in corners])
    if not (np.abs(edges) <= (180, 90)).all():
        raise ValueError("coordinates must be longitude, then latitude, in degrees (WGS 84)")
    city = city_slug(name.replace("/", " "))
    return Limit(city, edges, tuple(edges.min(axis=(0, 1))), tuple(edges.max(axis=(0, 1))))


class CityTracker:
    """Follows a drive from city to city. It changes only once the car is `BORDER_M` past the border."""

    def __init__(self, limits: list[Limit]) -> None:
        self._limits = limits
        self._inside: Limit | None = None
        self._fix: Fix | None = None
        self._fix_time_ns = 0

    def locate(self, time_ns: int, fix: Fix | None) -> str | None:
        """The city now; `unsorted` outside every limit or long after the last fix; None before any fix."""
        if fix is not None and fix != self._fix and math.isfinite(fix.latitude + fix.longitude):
            self._follow(fix)
            self._fix, self._fix_time_ns = fix, time_ns
        if self._fix is None:
            return None
        lost_s = (time_ns - self._fix_time_ns) / SECOND_NS
        if self._inside and lost_s > HOLD_S and lost_s * TOP_SPEED_MPS > self._inside.distance_m(self._fix):
            self._inside = None
        return self._inside.city if self._inside else UNSORTED

    def _follow(self, fix: Fix) -> None:
        old, new = self._inside, next((limit for limit in self._limits if limit.contains(fix)), None)
        if old and new is not old:
            border = new if new and old.contains(fix) else old
            if border.distance_m(fix) < BORDER_M:
                return
        self._inside = new


class CitySorter:
    """A tracker for a drive that was also given a city by name, to which `locate`'s None leaves the frame."""

    def __init__(self, limits: list[Limit], named: str) -> None:
        self.following = True  # false while the driver has overruled the receiver
        self._tracker = CityTracker(limits)
        # If the named city's own limits are known, a frame outside every limit is not in it.
        self._outside = UNSORTED if any(limit.city == named for limit in limits) else None

    def locate(self, time_ns: int, fix: Fix | None) -> str | None:
        city = self._tracker.locate(time_ns, fix)
        if not self.following:
            return None
        return self._outside if city == UNSORTED else city
