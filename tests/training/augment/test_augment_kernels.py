import numpy as np
import pytest

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import (
    GABLED,
    HIPPED,
    LEANING,
    Frame,
    PlanView,
    only,
    pick,
    uniform,
)
from pointcarlo.training.augment.houses import Wing, roofs
from pointcarlo.training.augment.landforms.surface import ground_heights

POINTS = np.random.default_rng(0).uniform(-20, 20, (5_003, 3)).astype(np.float32)


def test_quick_draws_equal_numpys():
    ours, theirs, shares = np.random.default_rng(0), np.random.default_rng(0), (0.25, 0.68, 0.07)
    for _ in range(200):
        assert pick(ours, shares) == theirs.choice(3, p=shares)
        assert uniform(ours, -0.7, 2) == pytest.approx(theirs.uniform(-0.7, 2), abs=1e-15)


@pytest.mark.parametrize("limit", [-99, 0, 99])
def test_only_equals_a_mask(limit):
    crop = Scene(POINTS, POINTS[:, 1:].copy(), np.arange(len(POINTS), dtype=np.int32))
    for found, array in zip(only(crop, stays := POINTS[:, 0] < limit), crop, strict=True):
        np.testing.assert_array_equal(found, array[stays], strict=True)


def test_a_plan_finds_the_points_of_a_turned_rectangle():
    frame = Frame(POINTS[-1], 0.6)
    rows, places = PlanView(POINTS).within(frame, 9.0, 4.0)
    along, across = frame.into(POINTS)
    np.testing.assert_array_equal(rows, np.flatnonzero((abs(along) < 9) & (abs(across) < 4)))
    np.testing.assert_array_equal(places, [along[rows], across[rows]])


@pytest.mark.parametrize(
    ("shape", "heights"),
    [(GABLED, [5, 5, 3.5]), (HIPPED, [5, 3.5, 3.5]), (LEANING, [11 / 3, 11 / 3, 25 / 6])],
)
def test_roofs_have_their_shapes(shape, heights):
    wings = [Wing((1, 0), (4, 2), 3, 1, shape), Wing((-2, 0), (0.5, 0.5), 9)]
    found, depths = roofs(wings, np.array([[1, 4.5, 1, -2, 7], [0, 0, 1.5, 0, 0]]))
    np.testing.assert_allclose(found, [*heights, 9, -np.inf])
    np.testing.assert_allclose(depths, [2, 0.5, 0.5, 1, -2])


def test_the_ground_is_found_under_trees_on_a_slope():
    points, targets = POINTS.copy(), np.where(POINTS[:, 2] > 10, 5, 2).astype(np.int32)
    slope = 0.1 * points[:, 0] - 0.2 * points[:, 1]
    points[:, 2] = slope + 15 * (targets == 5)
    errors = np.abs(ground_heights(Scene(points, points[:, :0], targets)) - slope)
    assert errors.mean() < 0.04
