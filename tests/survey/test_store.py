import multiprocessing
import operator
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import pytest

from pointcarlo.survey import disk_array, store
from pointcarlo.survey.reader import Chunk
from pointcarlo.survey.scene import NO_LABEL
from pointcarlo.training import split

POINTS = np.random.default_rng(0).uniform(-50, 50, (20_000, 3))
TARGETS = np.where(POINTS[:, 2] > 45, NO_LABEL, POINTS[:, 0] > 20)


@pytest.fixture(params=["small", "large"])
def scene(request, monkeypatch):
    """Each point's value is its row. A large scene has several runs, and is sampled."""
    if request.param == "large":
        monkeypatch.setattr(store, "_PART_POINTS", 3000)
        monkeypatch.setattr(store, "_MOST_SAMPLED", 4000)
        monkeypatch.setattr(disk_array, "_MOST_BYTES_KEPT_MAPPED", 0)
        monkeypatch.setattr(disk_array, "_BYTES_KEPT_IN_MEMORY", 5000)
    shared, rows = store.Store(1, cell=5, ranked=True), np.arange(len(POINTS))
    whole = Chunk(POINTS, rows[:, None].astype(np.float32), TARGETS, rows)
    shared.add(Chunk(*(part[:99] for part in whole)))
    return store.StoredScene(shared, shared.add(whole))


def around(scene, centre, radius):
    spans, step = scene.spans_around(centre, radius)
    return scene.store.scene_of(scene.store.records.read(spans)[::step])


def rows_of(part):
    rows = part.values[:, 0].astype(int)
    np.testing.assert_array_equal(part.points, POINTS[rows])
    np.testing.assert_array_equal(part.targets, TARGETS[rows])
    return np.sort(rows)


def test_a_square_gives_private_copies_of_all_its_points(scene):
    centre = np.array([-2.0, 3, 0])
    part = around(scene, centre, radius=10)
    x, y, _ = POINTS.T
    expected = np.flatnonzero((x >= -15) & (x < 10) & (y >= -10) & (y < 15))
    np.testing.assert_array_equal(rows_of(part), expected)
    assert all(array.flags.writeable for array in part)
    assert scene.density_around(centre) == pytest.approx(2, rel=0.1)


def test_a_rectangle_of_cells_is_read_without_its_hole(scene):
    cells, box, hole = (
        np.floor(POINTS[:, :2] / 5),
        np.array([[-3, -30], [2, 4]]),
        np.array([[-1, 0], [0, 4]]),
    )
    inside, in_hole = (((cells >= b[0]) & (cells <= b[1])).all(axis=1) for b in (box, hole))
    assert sorted(scene.read(box, hole)["row"]) == np.flatnonzero(inside & ~in_hole).tolist()
    expected = np.unique(cells, axis=0, return_counts=True)
    np.testing.assert_equal(scene.cell_counts(), expected)


def test_centres_come_evenly_from_their_class(scene):
    rng = np.random.default_rng(0)
    centres = np.array([scene.random_point(1, rng) for _ in range(200)])
    rows = np.flatnonzero(np.isin(POINTS[:, 0], centres[:, 0]))
    assert set(TARGETS[rows]) == {1}
    assert np.histogram(rows, 4, (0, len(POINTS)))[0].min() > 30


def test_validation_takes_whole_areas_and_loses_no_point(scene):
    before = scene.counts([0, 1])
    validation = split.hold_out_areas([scene], [0, 1], seed=0)
    held_out, training = sum(area.counts([0, 1]) for area in validation), scene.every(1)
    assert (held_out + scene.counts([0, 1]) == before).all()
    np.testing.assert_allclose(held_out / before, 0.1, atol=0.03)
    rows = np.concatenate([rows_of(part) for part in (training, *validation)])
    np.testing.assert_array_equal(np.sort(rows), np.arange(len(POINTS)))
    for area in validation:
        plan = area.points[:, :2]
        for near in (training, around(scene, area.points[0], radius=100)):
            others = near.points[:, :2]
            assert not ((others >= plan.min(0)) & (others <= plan.max(0))).all(axis=1).any()


def test_of_large_validation_files_some_areas_are_used(scene, monkeypatch):
    assert len(split.validation_scenes([scene], [0, 1], seed=0)[0].points) == len(POINTS)
    monkeypatch.setattr(split, "_MAX_VALIDATION_POINTS", 5000)
    areas = split.validation_scenes([scene], [0, 1], seed=0)
    assert sum(len(area.points) for area in areas) == pytest.approx(5000, rel=0.15)


def test_a_process_that_is_not_forked_reads_the_same_file(monkeypatch):
    monkeypatch.setattr(disk_array, "_BYTES_KEPT_IN_MEMORY", 1)
    array = disk_array.DiskArray(np.dtype(np.int64))
    array.write(np.arange(5))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(operator.methodcaller("view"), array).result().tolist() == [*range(5)]


def test_a_full_temporary_folder_is_named():
    resource = pytest.importorskip("resource")
    array, limits = (
        disk_array.DiskArray(np.dtype(np.int64)),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, limits[1]))
    try:
        with pytest.raises(OSError, match="set TMPDIR to another"):
            array.write(np.arange(5), 1 << 27)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_adjacent_spans_are_read_together_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(disk_array, "_BYTES_KEPT_IN_MEMORY", 0)
    monkeypatch.setattr(disk_array, "_MOST_BYTES_JOINED", 400)
    array = disk_array.DiskArray(np.int64)
    array.write(np.arange(200))
    spans = np.array([(start, start + 10) for start in (*range(0, 100, 10), 150, 120)])
    expected = np.r_[:100, 150:160, 120:130]
    np.testing.assert_array_equal(array.read(spans), expected)
    if hasattr(os, "preadv"):
        with mock.patch("os.preadv", wraps=os.preadv) as read:
            array.read(spans)
        assert [len(call.args[1][0]) for call in read.call_args_list] == [400, 400, 80, 80]
