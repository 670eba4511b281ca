import numpy as np
import pyproj
import pytest

from pointcarlo import io
from pointcarlo.io.spacing import neighbor_distances
from pointcarlo.io.summary import summarize

UTM = np.array([650_000, 6_860_000, 0])


def ground(count=3000):
    return np.random.default_rng(0).uniform(0, [30, 30, 0.2], (count, 3))


@pytest.mark.parametrize("scale", [(1, 1, 1), (1, 0, 0), (0, 1e-3, 1e3)])
def test_spacing_equals_brute_force_and_passes_over_duplicates(scale):
    points = np.tile(ground(300) * scale + UTM, (2, 1))
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    expected = distances.min(axis=1, where=distances > 0, initial=np.inf)
    np.testing.assert_allclose(np.sort(neighbor_distances(points)), np.sort(expected), 1e-12)


@pytest.mark.parametrize(
    "points",
    [
        ground() + UTM,
        ground().astype(np.float32),
        np.mgrid[:40, :40, :1].reshape(3, -1).T + UTM,
        np.ones((50, 3)),
    ],
)
def test_sound_clouds_get_no_warning(points):
    assert summarize(io.Scan(points))["warnings"] == []


@pytest.mark.parametrize(
    ("points", "warning"),
    [
        ((ground() + UTM).astype(np.float32), "rounded by float32, to steps of 0.5"),
        (np.float64(np.float32(ground() + UTM / 8)).round(2), "to steps of 0.0625"),
        (np.r_[ground(), [[5, 5, 1300]] * 2], "2 points lie far from the rest, up to 1299.8"),
        (np.r_[ground(), [[np.nan, 0, 0], [0, np.inf, 0]]], "2 points have a NaN"),
        (np.empty((0, 3)), "no points"),
    ],
)
def test_warnings(points, warning):
    (only,) = summarize(io.Scan(points))["warnings"]
    assert warning in only


@pytest.mark.parametrize(
    ("crs", "metres", "warning"),
    [
        ("EPSG:3857", [1, 1], "a metre on the map is 0.50 on the ground"),
        ("EPSG:3857+5715", [1, -1], "a metre on the map"),
        ("EPSG:4978", None, "geocentric"),
    ],
)
def test_units_are_those_that_labelling_takes(crs, metres, warning):
    summary = summarize(io.Scan(ground() + np.array([0, 8_399_738, 0]), crs=pyproj.CRS(crs)))
    assert summary["units"]["metres_per_unit"] == metres
    assert warning in summary["warnings"][0]
