import json
from itertools import groupby

import cv2
import numpy as np
import pytest

from depthrig.core.errors import DepthrigError
from depthrig.core.scan import SECOND_NS, Fix
from depthrig.dataset.cities import CitySorter, CityTracker, load_limits

METRE = 1 / 111_195


def square(west, south, side):
    return [
        [west, south],
        [west + side, south],
        [west + side, south + side],
        [west, south + side],
        [west, south],
    ]


def feature(name, *rings):
    return {
        "type": "Feature",
        "properties": {"NAME": name},
        "geometry": {"type": "Polygon", "coordinates": rings},
    }


@pytest.fixture
def tracker(tmp_path):
    """West and East meet at longitude 0. West has a hole; East has an enclave but no hole."""
    west = feature("West Ham", square(-0.2, -0.1, 0.2), square(-0.19, 0.05, 0.01))
    east = [feature("East", square(0, -0.1, 0.2)), feature("Enclave", square(0.1, 0.05, 0.01))]
    (tmp_path / "a b.GeoJSON").write_text(json.dumps(west, indent=1), "utf-8-sig", newline="\r\n")
    (tmp_path / "b.json").write_text(json.dumps({"type": "FeatureCollection", "features": east}))
    return CityTracker(load_limits(tmp_path))


def drive(tracker, east_m):
    """The cities, in order, of one fix a second along the equator. None is a lost fix."""
    fixes = [None if x is None else Fix(t, 0.0, x * METRE) for t, x in enumerate(east_m)]
    return [tracker.locate(t * SECOND_NS, fix) for t, fix in enumerate(fixes)]


def test_a_road_along_the_border_stays_in_one_city(tracker):
    wander = np.random.default_rng(0).normal(0, 7, 500)
    cities = drive(tracker, [None, -100, *wander, 40, *wander])
    assert [(city, len(list(run))) for city, run in groupby(cities)] == [
        (None, 1),
        ("west-ham", 501),
        ("east", 501),
    ]


def test_a_lost_fix_keeps_the_city_until_the_car_could_have_left_it(tracker):
    near = drive(tracker, [100] + [None] * 130)
    assert (near[120], near[121]) == ("east", "unsorted")
    far = drive(tracker, [9000] + [None] * 310)
    assert (far[290], far[310]) == ("east", "unsorted")


def test_holes_enclaves_and_open_country(tracker):
    places = {(0.055, -0.185): "unsorted", (0, 0.1): "east", (0.055, 0.105): "enclave", (5, 5): "unsorted"}
    for place, city in places.items():
        assert tracker.locate(0, Fix(0, *place)) == city


def test_real_limits_agree_with_opencv(shared_data):
    limits = load_limits(shared_data / "city-boundaries")
    rng = np.random.default_rng(1)
    for path in (shared_data / "city-boundaries").glob("*.json"):
        (city,) = json.loads(path.read_text())["features"]
        shape = city["geometry"]
        polygons = shape["coordinates"] if shape["type"] == "MultiPolygon" else [shape["coordinates"]]
        middle = np.array([float(city["properties"][key]) for key in ("INTPTLON", "INTPTLAT")])
        rings = [(np.array(ring) - middle).astype(np.float32) for polygon in polygons for ring in polygon]
        for offset in [np.zeros(2), *rng.uniform(-0.04, 0.04, (100, 2))]:
            inside = sum(cv2.pointPolygonTest(ring, offset, False) > 0 for ring in rings) % 2
            assert (CityTracker(limits).locate(0, Fix(0, *(middle + offset)[::-1])) == path.stem) == inside


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not JSON.*line 1"),
        (
            json.dumps({"type": "FeatureCollection", "features": [feature("", square(0, 0, 1))] * 2}),
            "no 'name'",
        ),
        ("[]", "not usable GeoJSON"),
        ('{"type": "Point", "coordinates": [1, 2]}', "no Polygon"),
        (json.dumps(feature("Swapped", square(37.8, -122.3, 0.1))), "longitude, then latitude"),
        (json.dumps(feature("Metres", square(560000, 4190000, 900))), "in degrees"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(DepthrigError, match=f"bad.json.*{cause}"):
        load_limits(tmp_path)


def test_a_named_city_takes_the_frames_outside_every_limit_only_if_its_own_limits_are_unknown(tmp_path):
    (tmp_path / "east.json").write_text(json.dumps(feature("East", square(0, 0, 1))))
    for named, outside in ("east", "unsorted"), ("oakland", None):
        sorter = CitySorter(load_limits(tmp_path), named)
        assert [sorter.locate(0, Fix(0, x, x)) for x in (0.5, 5)] == ["east", outside]
