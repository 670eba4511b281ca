"""Wires and towers, against made-up lines and the things that look like them."""

import numpy as np
import pytest

from pointcarlo.terrain import voxels, wires
from pointcarlo.terrain.balls import BALL, labels_in_balls
from pointcarlo.terrain.surface import Surface
from tests.terrain.scenes import ORIGIN, pieces, plain, table_of

TURN = np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])


def found(points, chances, parts=1):
    points, chances = points @ TURN + ORIGIN, np.broadcast_to(chances, len(points))
    ground = Surface((plain(700, 100, 0.05) - [50, 50, 0]) @ TURN + ORIGIN)
    rows = pieces(len(points), parts)
    likely = [r[chances[r] > 0] for r in rows]
    suspects = [wires.suspects(points[r], chances[r], np.ones(len(r))) for r in likely]
    columns = table_of(voxels.COLUMN, (voxels.occupied_columns(points[r]) for r in rows))
    balls = wires.find_wires(table_of(wires.SUSPECT, suspects), columns, ground)
    return labels_in_balls(balls, points)


def catenaries(rng, count, span, height, offsets):
    """Three spans along x, of as many conductors as there are offsets."""
    x = rng.uniform(0, 3 * span, count)
    z = height + 6 * span * (np.cosh((x % span - span / 2) / (6 * span)) - np.cosh(1 / 12))
    return np.c_[x, rng.choice(offsets, count), z] + rng.normal(0, 0.04, (count, 3))


def pylon(rng, x):
    """Four legs that meet 34 m up, and a crossarm."""
    z = rng.uniform(3, 34, 500)
    legs = np.c_[rng.choice([-1, 1], (500, 2)) * (4 - z / 10)[:, None], z]
    return np.r_[legs, rng.uniform([-0.7, -9, 30], [0.7, 9, 31], (200, 3))] + [x, 0, 0]


def crown(rng, count, centre, radius):
    directions = rng.normal(size=(count, 3))
    lengths = radius * rng.uniform(0.5, 1, (count, 1)) / np.linalg.norm(directions, axis=1)[:, None]
    return centre + directions * lengths


def test_a_high_line_and_its_towers_are_found_however_the_points_are_cut():
    rng = np.random.default_rng(0)
    parts = {
        14: catenaries(rng, 2500, 200, 27, [-8, -4.5, 8]),
        15: np.r_[pylon(rng, 200), pylon(rng, 400)],
        0: np.r_[crown(rng, 2000, [100, 0, 8], 5), crown(rng, 2000, [200, 20, 12], 6)],
    }
    points = np.concatenate(list(parts.values()))
    truth = np.repeat(list(parts), [len(part) for part in parts.values()])
    chances = np.where(truth == 14, 0.9, 0.03)
    labels = found(points, chances)
    assert np.mean(labels[truth == 14] == 14) > 0.97
    assert np.mean(labels[truth == 15] == 15) > 0.85
    assert not labels[truth == 0].any()
    np.testing.assert_array_equal(found(points, chances, parts=3), labels)


def test_a_low_line_is_followed_through_a_tree_which_is_no_tower():
    rng = np.random.default_rng(0)
    line, tree = catenaries(rng, 300, 40, 8, [0]), crown(rng, 1500, [60, 0, 8], 4)
    in_tree = np.abs(line[:, 0] - 60) < 4
    labels = found(np.r_[line, tree], np.r_[0.9 * ~in_tree, np.zeros(len(tree))])
    assert np.mean(labels[: len(line)][in_tree] == 14) > 0.9
    assert np.mean(labels[len(line) :] > 0) < 0.02
    assert 15 not in labels


@pytest.mark.parametrize("thing", ["deck", "wall", "wood", "strays"])
def test_other_things_are_no_wires(thing):
    rng = np.random.default_rng(0)
    points = {
        "deck": lambda: plain(100, 10, 5) + np.array([0, 0, 9]),
        "wall": lambda: rng.uniform([0, 0, 0], [60, 0.05, 14], (6000, 3)),
        "wood": lambda: rng.uniform([0, 0, 4], [60, 40, 20], (8000, 3)),
        "strays": lambda: rng.uniform([0, -40, 4], [300, 40, 60], (3000, 3)),
    }[thing]()
    assert not found(points, 0.9).any()


def test_only_points_near_a_line_can_branch_off_it():
    balls = np.zeros(1, BALL)
    balls["point"] = ORIGIN
    points = ORIGIN + np.outer([-15, 15, -25, 300], [1, 0, 0])
    is_far = wires.far_from_lines(table_of(BALL, [balls]), points)
    assert is_far.tolist() == [False, False, True, True]
    assert wires.far_from_lines(table_of(BALL, []), points).all()


def test_crowding_counts_the_voxels_around():
    points = np.random.default_rng(0).uniform([0, 0, -40], [10, 10, -25], (400, 3))
    occupancy = voxels.Occupancy(voxels.occupied_columns(points), np.full(2, -2), np.full(2, 12))
    occupied = np.unique(points // 1, axis=0)
    expected = (np.abs(points[:, None] // 1 - occupied).max(axis=2) <= 1).sum(axis=1)
    np.testing.assert_array_equal(occupancy.crowding(points), expected)
    centres = occupancy.centres(np.array([0, 0, -45]), np.array([10, 10, -20]))
    np.testing.assert_array_equal(centres, occupied + 0.5)
