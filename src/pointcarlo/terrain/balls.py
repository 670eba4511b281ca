"""Balls that each give a label to the points in them. They describe wires and other thin things."""

import numpy as np

from pointcarlo.ops.runtime.cpu import Array
from pointcarlo.survey.cells import find_cells
from pointcarlo.terrain.nearby import nearest
from pointcarlo.terrain.table import Table

BALL = np.dtype([("point", "f8", 3), ("radius", "f4"), ("label", "i4")])


def make_balls(centres: Array, radius: float, label: int) -> Array:
    """Returns a record for each centre. `labels_in_balls` needs a radius of at most 1 m."""
    balls = np.empty(len(centres), BALL)
    balls["point"], balls["radius"], balls["label"] = centres, radius, label
    return balls


def labels_in_balls(balls: Table, points: Array) -> Array:
    """Returns the lowest label of a ball that each point lies in, or 0."""
    labels = np.zeros(len(points), np.uint8)
    near = balls.around(points, margin=1)
    if not len(near):
        return labels
    corners = near["point"][:, None, :2] + np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    cells = find_cells(np.concatenate([corners.reshape(-1, 2), points[:, :2]]), 2.0)
    is_reached = np.zeros(len(cells.places), bool)
    is_reached[cells.of_point[: 4 * len(near)]] = True
    rows = np.flatnonzero(is_reached[cells.of_point[4 * len(near) :]])
    for label in np.unique(near["label"])[::-1]:
        chosen = near[near["label"] == label]
        ball, distances = nearest(points[rows], chosen["point"], 1)
        labels[rows[distances < chosen["radius"][ball]]] = label
    return labels
