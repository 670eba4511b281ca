"""Made-up scenes with known truth, and a stand-in for a network's scores."""

import numpy as np

from pointcarlo.terrain.band import judge
from pointcarlo.terrain.candidates import CANDIDATE, summarize
from pointcarlo.terrain.ground import find_ground
from pointcarlo.terrain.table import Table

ORIGIN = np.array([500_000.0, 5_400_000.0, 300.0])


def plain(width, depth, density, seed=0):
    """Level ground with 3 cm of noise, in whole centimetres."""
    rng, count = np.random.default_rng(seed), int(width * depth * density)
    return np.c_[rng.uniform(0, [width, depth], (count, 2)), rng.normal(0, 0.03, count)].round(2)


def within(points, centre, half_sides):
    return (np.abs(points[:, :2] - centre) < half_sides).all(axis=1)


def table_of(dtype, parts):
    table = Table(dtype)
    for part in parts:
        table.add(part)
    return table


def pieces(count, parts):
    """The rows, shuffled and cut so that the parts share their cells."""
    return np.array_split(np.random.default_rng(1).permutation(count), parts)


def ground_of(points, labels, sureness=3.0, parts=1):
    """The surface and its verdict, after a network that gave these labels."""
    points, labels = points + ORIGIN, np.broadcast_to(labels, len(points))
    odds = np.where(labels == 2, sureness, -sureness)
    summaries = (summarize(points[r], labels[r], odds[r], 1.0) for r in pieces(len(points), parts))
    surface = find_ground(table_of(CANDIDATE, summaries), 1.0)
    return surface, judge(surface, points, labels, odds)
