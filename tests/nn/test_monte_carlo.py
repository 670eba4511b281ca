"""What density weighting is for: the output should depend on the surface, not on its sampling."""

import pytest
import torch

import pointcarlo as pc
from tests.support import assert_near

KINDS = [pc.nn.MCConv, pc.nn.BasisConv]


def on_surface(xy):
    return torch.column_stack([xy, 0.1 * torch.sin(3 * xy[:, 0]) * torch.cos(2 * xy[:, 1])])


def convolve(layer, points, queries):
    features = torch.column_stack([torch.ones(len(points)), torch.sin(4 * points[:, :2])])
    return layer(
        features, pc.ops.radius_search(pc.Clouds(points), 0.3, pc.Clouds(queries))
    ).detach()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_uneven_sampling_moves_weighted_outputs_less(kind, seed):
    torch.manual_seed(seed)
    even = on_surface(torch.rand(24_000, 2) * 2 - 1)
    stripes = torch.where(torch.sin(5 * even[:, 0]) > 0, 1.0, 0.15)
    uneven = even[torch.rand(len(even)) < stripes]
    queries, layer = on_surface(torch.rand(60, 2) * 1.3 - 0.65), kind(3, 8)
    errors = {}
    for weighting in ("mc", "normalized", "average"):
        layer.weighting = weighting
        expected = convolve(layer, even, queries)
        errors[weighting] = (convolve(layer, uneven, queries) - expected).norm() / expected.norm()
    assert errors["mc"] < errors["average"] / 2
    assert errors["normalized"] < errors["average"] / 2


@pytest.mark.parametrize("kind", KINDS)
def test_duplicating_every_point_changes_nothing(kind):
    points, layer = on_surface(torch.rand(500, 2)), kind(3, 8, weighting="mc")
    assert_near(convolve(layer, points.repeat(2, 1), points), convolve(layer, points, points))
