"""The steps that check wires, towers and bridges, after a network whose labels are given."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from pointcarlo.pipeline.steps.tiled_network import TiledNetwork
from tests.pipeline.steps.test_terrain import AERIAL, predict
from tests.terrain.scenes import ORIGIN, plain
from tests.terrain.test_wires import catenaries


@pytest.fixture
def checked(monkeypatch):
    """Takes pairs of points and the network's class for them, and returns the classes of each."""

    def check(*parts):
        parts = *parts, (plain(240, 60, 0.5), 2)
        points, sizes = np.concatenate([p for p, _ in parts]), [len(p) for p, _ in parts]
        given = np.repeat([code for _, code in parts], sizes)
        scores = torch.from_numpy(8 * (given[:, None] == list(AERIAL.classes)).astype(np.float32))
        tree = KDTree(points + ORIGIN)

        def run(network, block):
            return scores[tree.query(block.points[: block.own].cpu())[1]].to(block.points.device)

        monkeypatch.setattr(TiledNetwork, "run", run)
        return [set(each) for each in np.split(predict(points).labels, np.cumsum(sizes))[:-2]]

    return check


def box(count, lower, upper):
    return np.random.default_rng(0).uniform(lower, upper, (count, 3))


def test_a_tall_mast_is_a_tower_and_a_small_clump_is_not(checked):
    mast, clump = box(60, (20, 20, 1), (22, 22, 25)), box(200, (60, 20, 9), (62, 22, 13))
    assert checked((mast, 15), (clump, 15)) == [{15}, {1}]


def test_a_deck_is_a_bridge_and_a_small_clump_is_not(checked):
    deck, pier = box(600, (20, 20, 5), (50, 26, 5.05)), box(30, (30, 20, 1), (31, 21, 4))
    shed, road = box(90, (90, 20, 2), (93, 23, 2.05)), box(90, (120, 20, 0), (123, 23, 0.05))
    assert checked((deck, 17), (pier, 17), (shed, 17), (road, 17)) == [{17}, {17}, {1}, {2}]


def test_the_few_echoes_of_an_earth_wire_are_no_noise(checked):
    line = catenaries(np.random.default_rng(0), 900, 80, 22, [26, 34])
    earth_wire, birds = box(6, (20, 30, 32), (220, 30, 33)), box(6, (20, 50, 30), (220, 58, 60))
    assert checked((line, 14), (earth_wire, 7), (birds, 7)) == [{14}, {14}, {18}]
