import laspy
import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.pipeline.steps.outdoors import unlike_outdoors
from pointcarlo.survey.reader import Chunk
from pointcarlo.survey.store import Store, StoredScene
from pointcarlo.training.simulate import simulate_scan


def doubt(points):
    store, rows = Store(0, cell=20), np.arange(len(points))
    chunk = Chunk(points, np.empty((len(points), 0)), 0 * rows, rows)
    return unlike_outdoors(StoredScene(store, store.add(chunk)))


def room(count, size=(8, 6, 2.7)):
    rng = np.random.default_rng(0)
    points = rng.random((count, 3))
    points[np.arange(count), rng.integers(3, size=count)] = rng.integers(2, size=count)
    return points * size


def from_a_tripod(count):
    rng = np.random.default_rng(0)
    ranges, headings = 1.6 / np.tan(rng.uniform(0.03, 1, count)), rng.uniform(0, 7, count)
    return np.c_[ranges * np.cos(headings), ranges * np.sin(headings), rng.normal(0, 0.01, count)]


def without_ceiling(points):
    points = points[points[:, 2] < 2.7]
    return points @ np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("points", "reason"),
    [
        (lambda: room(10_000), "under a ceiling"),
        (lambda: room(400_000, (50, 30, 6)), "under a ceiling"),
        (lambda: without_ceiling(room(50_000)), "walls all round"),
        (lambda: room(5000, (1, 0.5, 0.8)), "only 1 m wide"),
    ],
)
def test_rooms_and_objects_are_told_from_surveys(points, reason):
    assert reason in doubt(points())


def test_scans_out_of_doors_and_a_few_points_raise_no_doubt():
    assert doubt(simulate_scan(1, side=40).points) is None
    assert doubt(from_a_tripod(400_000)) is None
    assert doubt(room(100)) is None


def test_no_real_survey_raises_a_doubt(real_data):
    paths = sorted(real_data.glob("aerial/hard/*.laz")) + sorted(real_data.glob("aerial/dev/*.laz"))
    assert paths
    assert not {p.stem for p in paths if doubt(np.asarray(laspy.read(p).xyz))}


def test_the_default_model_refuses_a_room_unless_it_is_named(caplog):
    scan = pc.io.Scan(room(10_000))
    with pytest.raises(ValueError, match=r"under a ceiling.*anyway, give --model aerial"):
        pc.predict(scan)
    assert len(pc.predict(scan, model="aerial").labels) == len(scan)
    assert "aerial labels outdoor surveys" in caplog.text
