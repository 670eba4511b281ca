import numpy as np
import pytest
import torch

from pointcarlo.model_file.inputs import InputField, Inputs
from pointcarlo.survey.reader import Chunk
from pointcarlo.survey.scene import NO_LABEL
from pointcarlo.survey.store import Store, StoredScene
from pointcarlo.training.augment import KINDS, augment
from pointcarlo.training.augment.context import AugmentContext
from pointcarlo.training.crops import CropBatches, _Square

INPUTS = Inputs(
    (InputField("required", 0, 1, None), InputField("optional", 0, 1, 0)), (1.0,), height_scale=1
)
CONTEXT = AugmentContext(set(KINDS) - {"houses"}, 0.5, INPUTS.fields, (0, 1))


def batches(points, targets, seed=0, context=0):
    values = np.column_stack([targets, np.ones(len(points))]).astype(np.float32)
    store = Store(2, cell=5, ranked=True)
    scene = StoredScene(store, store.add(Chunk(points, values, targets, np.arange(len(points)))))

    def prepare(crop, rng):
        return augment(crop, CONTEXT, rng)

    options = {"spacing": 0.5, "batch_points": 20_000, "seed": seed, "context": context}
    return CropBatches([scene], INPUTS, groups=(0, 1), prepare=prepare, **options)


def two_floors(seed=0):
    points = np.random.default_rng(0).uniform(0, 120, (100_000, 3))
    targets = np.arange(len(points)) % 2
    points[:, 2] = 500 * targets
    return batches(points + np.array([650_000, 6_860_000, 0]), targets, seed)


def test_a_batch_depends_on_its_seed_and_step_alone():
    first, second = two_floors(), two_floors()
    first[0]
    assert torch.equal(first[1].points, second[1].points)
    assert not torch.equal(first[1].points[:9], second[2].points[:9])
    assert not torch.equal(first[1].points[:9], two_floors(seed=1)[1].points[:9])


def test_batches_fill_the_budget_with_varied_crops_whose_rows_stay_together():
    crops, densities, optional = two_floors(), [], set()
    for step in range(6):
        batch = crops[step]
        assert 17_500 < len(batch.points) <= 20_000
        for cloud in range(batch.num_clouds):
            rows = (batch.cloud_ids == cloud) & (batch.targets != NO_LABEL)
            points, features, targets = (
                batch.points[rows],
                batch.features[rows],
                batch.targets[rows],
            )
            assert torch.equal(features[:, 2].int(), targets)
            assert torch.equal((points[:, 2] > points[:, 2].mean()).int(), targets)
            densities.append(len(points) / points[:, :2].var(dim=0).sum())
            optional |= set(features[:, 3].tolist())
    assert max(densities) > 8 * min(densities)
    assert optional == {0, 1}


def test_a_scene_of_one_point_gives_a_batch():
    batch = batches(np.zeros((1, 3)), np.array([0]))[0]
    assert 0 < len(batch.points) <= batch.num_clouds
    assert batch.features.isfinite().all()


def test_a_deep_networks_crops_have_ever_sparser_surroundings():
    points = np.random.default_rng(0).uniform(0, [300, 300, 0], (400_000, 3))
    is_middle = np.abs(points[:, :2] - 150).max(axis=1) < 20
    crops = batches(points, np.where(is_middle, 0, 5), context=100)
    crops._prepare = lambda crop, rng: crop
    batch = crops[0]
    assert len(batch.points) <= 20_000
    for cloud in range(batch.num_clouds):
        own = batch.points[batch.cloud_ids == cloud]
        assert len(own.unique(dim=0)) == len(own)
        assert 90 < own[:, :2].norm(dim=1).max() < 151
    counts, edges = np.histogram(batch.points[:, :2].norm(dim=1), [0, 10, 25, 50, 100])
    densities = counts / np.diff(edges**2)
    assert (np.diff(densities) < 0).all()
    assert densities[0] > 10 * densities[-1]


@pytest.mark.parametrize("most", [10**6, 300])
def test_a_square_reads_what_numpy_does(monkeypatch, most):
    monkeypatch.setattr("pointcarlo.survey.store._MOST_SAMPLED", most)
    points = np.random.default_rng(0).uniform(0, 60, (9_000, 3)) + 650_000
    scene, centre = batches(points, np.arange(9_000) % 2)._scenes[0], points[0]
    scene.store.columns, records = [1, 0], scene.store.records.view()
    spans, step = scene.spans_around(centre, 12)
    every = np.concatenate([np.arange(start, end, step) for start, end in spans])
    expected = every[np.random.default_rng(1).random(len(every), np.float32) < 0.4]
    assert (step > 1) == (most == 300)

    square = _Square(scene, records, centre, 12)
    rows, squares = square.locate(square.thinned(0.4, np.random.default_rng(1)))
    crop, stored = square.take(rows), scene.store.scene_of(records[expected])
    np.testing.assert_array_equal(rows, expected)
    np.testing.assert_array_equal(crop.points, (stored.points - centre).astype(np.float32))
    np.testing.assert_array_equal(crop.values, stored.values)
    np.testing.assert_array_equal(crop.targets, stored.targets)
    np.testing.assert_array_equal(squares, np.square(crop.points[:, :2]).sum(axis=1))
