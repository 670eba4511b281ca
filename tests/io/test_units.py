import numpy as np
import pyproj
import pytest

from pointcarlo import io
from pointcarlo.io.units import ground_scale, look_like_degrees, unit_lengths

US_FOOT = 1200 / 3937


def scan_in(crs):
    return io.Scan(np.empty((0, 3)), crs=crs and pyproj.CRS(crs))


@pytest.mark.parametrize(
    ("crs", "units", "expected"),
    [
        (None, "ft,m", [0.3048, 0.3048, 1]),
        ("EPSG:2263", None, [US_FOOT] * 3),
        ("EPSG:2263", "mm", [0.001] * 3),
        ("EPSG:4326", "m", [1, 1, 1]),
        ("EPSG:4978", "m", [1, 1, 1]),
        ("EPSG:2154+5715", None, [1, 1, -1]),
        ("EPSG:2154+5715", "ft", [0.3048, 0.3048, -0.3048]),
    ],
)
def test_given_units_override_those_of_the_crs(crs, units, expected):
    np.testing.assert_allclose(unit_lengths(scan_in(crs), units), expected, 1e-12)


@pytest.mark.parametrize(("crs", "cause"), [(4326, "degrees"), (4978, "geocentric")])
def test_coordinates_that_are_no_lengths_on_a_map(crs, cause):
    with pytest.raises(ValueError, match=f"{cause}.*--units"):
        unit_lengths(scan_in(crs))


def test_units_do_not_override_degrees_that_the_points_bear_out():
    scan = io.Scan([[2.3, 48.8, 0], [2.301, 48.801, 20]], crs=pyproj.CRS(4326))
    with pytest.raises(ValueError, match="degrees"):
        unit_lengths(scan, "m")


def as_in_las(code):
    return pyproj.CRS(code).to_wkt("WKT1_GDAL")


@pytest.mark.parametrize(
    ("crs", "lon", "lat", "expected"),
    [
        ("EPSG:3857", 10, 60, (0.5, 0.5)),
        (as_in_las("EPSG:3857+5703"), -120, -60, (0.5, 0.5)),
        ("+proj=merc +ellps=GRS80 +towgs84=1,2,3 +units=us-ft", 10, 60, (0.5, 0.5)),
        ("+proj=eqc +ellps=WGS84", 10, 60, (0.5, 1)),
        ("EPSG:3031", 0, -89.9, (1.028, 1.028)),
    ],
    ids=["web", "compound", "bound", "uneven", "polar"],
)
def test_the_scale_of_a_projection(crs, lon, lat, expected):
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    scales = ground_scale(scan_in(crs), x, y)
    assert scales == pytest.approx(expected, rel=0.004)
    assert ground_scale(scan_in(crs), x + 1, y + 1) == scales


@pytest.mark.parametrize(
    ("crs", "x", "y"),
    [
        (None, 0, 0),
        ("EPSG:4326", 10, 60),
        ("EPSG:2154", 563_774, 6_449_614),
        ("EPSG:27572", 600_000, 2_400_000),  # its angles are in grads
        ("EPSG:2263", 1_000_000, 200_000),
        ("EPSG:3857", np.nan, np.inf),
        ("EPSG:32633", 1e30, 0),
        pytest.param(as_in_las(2154), 30, 30, id="local coordinates"),
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', 0, 0),
    ],
)
def test_a_true_or_unknown_scale_is_exactly_one(crs, x, y):
    assert ground_scale(scan_in(crs), x, y) == (1.0, 1.0)


def test_a_stray_at_the_origin_does_not_hide_degrees():
    assert look_like_degrees(np.array([[0, 0, 0], [2.3, 48.8, 0], [2.301, 48.801, 20]]))
