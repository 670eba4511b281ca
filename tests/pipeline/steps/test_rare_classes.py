"""The steps that check wires, towers, bridges and clutter, after a network with given scores."""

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
    """Takes pairs of points and the network's class for them, and returns the classes of each.

    A float in place of the class is the network's log-odds of class 1 against vegetation, and a
    dict has its scores. The first part has `first_class` in the file.
    """

    def scores_of(given):
        if not isinstance(given, dict):
            given = {given: 8} if isinstance(given, int) else {1: 8 + given, 5: 8}
        return [given.get(code, 0) for code in AERIAL.classes]

    def check(*parts, first_class=0, **options):
        parts = *parts, (plain(240, 60, 0.5), 2)
        points, sizes = np.concatenate([p for p, _ in parts]), [len(p) for p, _ in parts]
        scores = torch.tensor(np.repeat([scores_of(each) for _, each in parts], sizes, 0)).float()
        tree = KDTree(points + ORIGIN)

        def run(network, block):
            return scores[tree.query(block.points[: block.own].cpu())[1]].to(block.points.device)

        monkeypatch.setattr(TiledNetwork, "run", run)
        classes = np.repeat(np.uint8([first_class, 0]), [sizes[0], sum(sizes[1:])])
        labels = predict(points, {"classification": classes}, **options).labels
        return [set(each) for each in np.split(labels, np.cumsum(sizes))[:-2]]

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


def test_a_doubtful_fence_and_pole_are_class_1_and_a_hedge_and_a_stem_are_not(checked):
    fence, hedge = box(90, (20, 20, 0.5), (50, 20.1, 1.8)), box(900, (20, 40, 0.5), (50, 41, 1.8))
    pole, stem = box(200, (90, 20, 0.5), (90.2, 20.2, 9)), box(200, (90, 40, 0.5), (90.2, 40.2, 9))
    found = checked((fence, -1.5), (hedge, -1.5), (pole, -1.5), (stem, -3.5))
    assert found == [{1}, {5}, {1}, {5}]


def test_a_doubtful_part_of_a_low_object_follows_the_rest(checked):
    car, bonnet = box(120, (20, 20, 1), (23, 22, 1.5)), box(30, (23, 20, 0.8), (24, 22, 1))
    hedge, end = box(400, (60, 20, 1), (70, 22, 1.5)), box(30, (70, 20, 1), (71, 22, 1.5))
    assert checked((car, 3.0), (bonnet, -1.0), (hedge, -3.0), (end, 1.0)) == [{1}, {1}, {5}, {5}]


def test_a_car_that_the_network_is_sure_of_stays_one_among_shrubs(checked):
    car, shrubs = box(120, (20, 20, 1), (24, 22, 1.5)), box(600, (14, 23, 0.5), (30, 26, 2))
    assert checked((car, 4.0), (shrubs, -3.0)) == [{1}, {5}]


def test_a_low_box_is_no_building_but_a_shed_and_a_low_annexe_are(checked):
    car, shed = box(90, (20, 20, 1.5), (24, 22, 1.55)), box(90, (40, 20, 2.2), (43, 23, 2.25))
    house, annexe = box(900, (60, 20, 5), (70, 30, 5.1)), box(90, (70, 20, 1.5), (73, 24, 1.55))
    assert checked((car, 6), (shed, 6), (house, 6), (annexe, 6)) == [{1}, {6}, {6}, {6}]


@pytest.mark.parametrize("code", [1, 5, 14, 17])
def test_no_step_gives_a_locked_class(checked, code):
    fence = box(90, (20, 20, 0.5), (50, 20.1, 1.8))
    hedge, end = box(400, (60, 20, 1), (70, 22, 1.5)), box(30, (70, 20, 1), (71, 22, 1.5))
    deck, rest = box(600, (100, 50, 5), (130, 56, 5.05)), box(200, (130, 50, 5), (140, 56, 5.05))
    line = catenaries(np.random.default_rng(0), 900, 80, 22, [26, 34])
    car = box(90, (20, 40, 1.5), (24, 42, 1.55))
    parts = (fence, -1.5), (hedge, -3.0), (end, 1.0), (rest, {6: 8, 17: 7}), (line, 7), (car, 6)
    assert checked((deck, 17), *parts) == [{17}, {1}, {5}, {5}, {17}, {14}, {1}]
    _, *others = checked((deck, 17), *parts, first_class=17, lock=[code])
    assert code not in set().union(*others)


def test_false_water_gets_neither_of_two_locked_classes(checked):
    road, puddle = box(900, (20, 20, 0), (60, 26, 0.03)), box(40, (90, 20, 0), (93, 23, 0.03))
    assert checked((road, 2), (puddle, {9: 8, 5: 4}), first_class=2, lock=[1, 2]) == [{2}, {5}]
