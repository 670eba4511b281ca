import numpy as np
import torch

from pointcarlo.data._augment import scene_augmentation
from pointcarlo.data._crops import CropBatches
from pointcarlo.data._scenes import IGNORED, Scene
from pointcarlo.data._stored import Store
from pointcarlo.models._description import Description, SceneSetup
from pointcarlo.models._inputs import InputField, Inputs

INPUTS = Inputs(
    (InputField("required", 0, 1, None), InputField("optional", 0, 1, 0)), (1.0,), height_scale=1
)
MODEL = Description("segment", "UNet", {}, SceneSetup("metre", 0.5, 3, 20), INPUTS)


def batches(points, targets, seed=0):
    values = np.column_stack([targets, np.ones(len(points))]).astype(np.float32)
    scene = Store(2, spacing=0.5).add([Scene(points, values, targets)])
    augment = scene_augmentation(MODEL, outdoors=True)
    return CropBatches(
        [scene], INPUTS, spacing=0.5, batch_points=20_000, seed=seed, augment=augment
    )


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
            rows = (batch.cloud_ids == cloud) & (batch.targets != IGNORED)
            points, features, targets = (
                batch.points[rows],
                batch.features[rows],
                batch.targets[rows],
            )
            assert torch.equal(features[:, 2].long(), targets)
            assert torch.equal((points[:, 2] > points[:, 2].mean()).long(), targets)
            densities.append(len(points) / points[:, :2].var(dim=0).sum())
            optional |= set(features[:, 3].tolist())
    assert max(densities) > 8 * min(densities)
    assert optional == {0, 1}


def test_a_scene_of_one_point_gives_a_batch():
    batch = batches(np.zeros((1, 3)), np.array([0]))[0]
    assert 0 < len(batch.points) <= batch.num_clouds
    assert batch.features.isfinite().all()
