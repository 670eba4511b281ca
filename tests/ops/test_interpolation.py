import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import pointcarlo as pc
from tests.support import assert_near, random_clouds


def interpolation_matrix(source, query, k):
    """[M, N], from a k-d tree of each cloud in float64."""
    matrix = np.zeros((len(query), len(source)))
    points, centres = (side.points.detach().cpu().double().numpy() for side in (source, query))
    for row, cloud in enumerate(query.batch.tolist()):
        members = np.flatnonzero(source.batch.cpu() == cloud)
        ranks = list(range(1, min(k, len(members)) + 1))
        distances, found = KDTree(points[members]).query(centres[row], ranks)
        matrix[row, members[found]] = 1 / np.maximum(distances**2, 1e-16)
    return torch.from_numpy(matrix / matrix.sum(1, keepdims=True))


@pytest.mark.parametrize("k", [1, 3, 16])
def test_values_and_gradients_equal_a_kd_trees(real_device, k):
    source, query = random_clouds(40, 3, real_device), random_clouds(70, 2, real_device)
    query.points.requires_grad_()
    features = torch.randn(40, 13, device=real_device, requires_grad=True)
    out, matrix = (
        pc.ops.interpolate(features, source, query, k),
        interpolation_matrix(source, query, k),
    )
    assert_near(out, matrix @ features.cpu().double())
    out.backward(out)
    assert_near(features.grad, matrix.T @ out.cpu().double())
    assert query.points.grad is None


def test_float64_points_far_from_the_origin(real_device):
    corner = torch.tensor([650_000, 6_860_000, 0])
    source, query = (
        pc.Clouds((torch.rand(count, 3, dtype=torch.float64) / 10 + corner).to(real_device))
        for count in (50, 20)
    )
    features = torch.randn(50, 3, device=real_device)
    expected = interpolation_matrix(source, query, 3) @ features.cpu().double()
    assert_near(pc.ops.interpolate(features, source, query), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_source_gets_its_own_features_and_a_far_point_their_mean(real_device, dtype):
    points, features = (
        torch.rand(3, 3, device=real_device),
        torch.randn(3, 4).to(real_device, dtype),
    )
    out = pc.ops.interpolate(features, points, torch.cat([points, points[:1] + 1e6]))
    assert torch.equal(out[:3], features)
    assert_near(out[3], features.mean(0), 2e-3)


@pytest.mark.parametrize(("sources", "queries", "cloud"), [([0, 2], [2, 1, 0], 1), ([], [0], 0)])
def test_a_cloud_with_queries_and_no_sources(real_device, sources, queries, cloud):
    source, query = (
        pc.Clouds(torch.rand(len(ids), 3), torch.tensor(ids, dtype=torch.int64)).to(real_device)
        for ids in (sources, queries)
    )
    with pytest.raises(ValueError, match=f"cloud {cloud} has queries, but no sources"):
        pc.ops.interpolate(source.points, source, query)


@pytest.mark.parametrize("count", [0, 5])
def test_no_queries(real_device, count):
    points = torch.rand(count, 3, device=real_device)
    assert pc.ops.interpolate(points, points, points[:0]).shape == (0, 3)
