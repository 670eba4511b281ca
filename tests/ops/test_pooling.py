import math

import pytest
import torch

import pointcarlo as pc
from pointcarlo.ops import grid_pool
from tests.nearest_support import rows_of
from tests.support import assert_near, random_clouds


def test_equals_a_dictionary_of_cells(device):
    clouds, members = random_clouds(120, 3, device), {}
    for row, (point, cloud) in enumerate(zip(clouds.points.tolist(), clouds.batch, strict=True)):
        members.setdefault((int(cloud), *(math.floor(x / 0.5) for x in point)), []).append(row)
    cells, expected = grid_pool(clouds, 0.5), [members[key] for key in sorted(members)]
    assert rows_of(cells) == expected
    assert cells.query.batch.tolist() == [key[0] for key in sorted(members)]
    assert_near(cells.query.points, torch.stack([clouds.points[row].mean(0) for row in expected]))
    assert_near(cells.radius, [0.5 * math.sqrt(3)] * 3)


def test_either_side_of_zero_are_two_cells(device):
    points = torch.tensor([[0.9, 0, 0], [-0.9, 0, 0]], device=device)
    assert rows_of(grid_pool(points, 1.0)) == [[1], [0]]


def test_pooling_unpooling_and_searching_the_sample(real_device):
    clouds = random_clouds(200, 2, real_device)
    cells = grid_pool(clouds, 0.3, relative=True)
    centroids = pc.ops.aggregate(clouds.points, cells, "mean")
    assert_near(centroids, cells.query.points)
    back = pc.ops.transpose_neighbors(cells)[0]
    assert (back.row_splits.diff() == 1).all()
    assert (
        (pc.ops.aggregate(centroids, back) - clouds.points).norm(dim=1) < back.query_radius
    ).all()
    assert rows_of(pc.ops.radius_search(cells.query, 1e-4)) == [[i] for i in range(len(centroids))]


def test_a_crowded_cell_far_from_the_origin(real_device):
    points = torch.rand(70_000, 3, device=real_device) + 1000
    cells = grid_pool(points, 2.0)
    assert torch.equal(cells.query.points[0], points.double().mean(0).float())
    assert_near(pc.ops.aggregate(points - 1000, cells, "mean")[0], (points - 1000).mean(0))


def test_centroids_are_differentiable():
    points = torch.rand(12, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda points: grid_pool(points, 0.5).query.points, points)


def test_no_points(device):
    batch = torch.zeros(0, dtype=torch.int64)
    cells = grid_pool(pc.Clouds(torch.rand(0, 3), batch, num_clouds=2).to(device), 1.0)
    assert (cells.row_splits.tolist(), cells.query.points.shape) == ([0], (0, 3))
    assert cells.query.num_clouds == 2


@pytest.mark.parametrize("size", [0, -1.0, math.nan])
def test_bad_cell_size(size):
    with pytest.raises(ValueError, match="cell_size"):
        grid_pool(torch.rand(3, 3), size)
