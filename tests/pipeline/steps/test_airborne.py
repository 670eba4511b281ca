import laspy
import numpy as np
import pytest

from pointcarlo.pipeline.steps.airborne import unlike_airborne
from pointcarlo.survey.reader import Chunk
from pointcarlo.survey.store import Store, StoredScene
from pointcarlo.training.simulate import simulate_scan


def doubt(points):
    store, rows = Store(0, cell=20), np.arange(len(points))
    chunk = Chunk(points, np.empty((len(points), 0)), 0 * rows, rows)
    return unlike_airborne(StoredScene(store, store.add(chunk)))


def room(count):
    rng = np.random.default_rng(0)
    points = rng.random((count, 3))
    points[np.arange(count), rng.integers(3, size=count)] = rng.integers(2, size=count)
    return points * (8, 6, 2.7)


def from_a_tripod(count):
    rng = np.random.default_rng(0)
    ranges, headings = 1.6 / np.tan(rng.uniform(0.03, 1, count)), rng.uniform(0, 7, count)
    return np.c_[ranges * np.cos(headings), ranges * np.sin(headings), rng.normal(0, 0.01, count)]


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        (lambda: room(10_000), "walls or ceilings"),
        (lambda: room(72_000), "1,500 points/m²"),
        (lambda: from_a_tripod(40_000), "crowd in a few places"),
        (lambda: 50 * simulate_scan(1, side=40).points, "points/m²"),
    ],
)
def test_other_scans_are_told_from_airborne_ones(points, reason):
    assert reason in doubt(points())


def test_a_simulated_survey_and_a_few_points_raise_no_doubt():
    assert doubt(simulate_scan(1, side=40).points) is None
    assert doubt(room(100)) is None


def test_of_the_real_scans_only_those_from_close_by_raise_a_doubt(real_data):
    paths = sorted(real_data.glob("aerial/*/*.laz"))
    assert paths
    doubted = {p.stem for p in paths if doubt(np.asarray(laspy.read(p).xyz))}
    assert doubted == {"ar_drone_village", "us_pines_handheld"}
