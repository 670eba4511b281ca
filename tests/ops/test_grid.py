import numpy as np
import pytest
import torch

import pointcarlo as pc
from tests.support import radii_of, random_clouds

DTYPES = [torch.float32, torch.float64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("grouped", [False, True])
def test_boxes_equal_numpy(device, dtype, grouped):
    points = torch.randn(900, 3, dtype=dtype) - 1
    batch = torch.randint(2, (900,)) * 2
    batch = batch.sort().values if grouped else batch
    clouds = pc.Clouds(points, batch, num_clouds=4).to(device)
    lower, upper = (corners.cpu().numpy() for corners in pc.ops.bounding_boxes(clouds))
    for cloud in (0, 2):
        np.testing.assert_array_equal(lower[cloud], points[batch == cloud].numpy().min(0))
        np.testing.assert_array_equal(upper[cloud], points[batch == cloud].numpy().max(0))
    assert not lower[[1, 3]].any()
    assert not upper[[1, 3]].any()


def assert_sorted_like_numpy(clouds, size, relative):
    grid = pc.ops.grid_sort(clouds, size, relative=relative)
    batch, sizes = clouds.batch.cpu().numpy(), radii_of(clouds, size, relative)
    cells = np.floor(clouds.points.cpu().double().numpy() / sizes[batch, None]).astype(np.int64)
    located = np.column_stack([batch, cells])
    occupied, counts = np.unique(located, axis=0, return_counts=True)
    np.testing.assert_array_equal(grid.order.cpu(), np.lexsort(located.T[::-1]))
    np.testing.assert_array_equal(grid.row_splits.cpu(), [0, *counts.cumsum()])
    np.testing.assert_array_equal(torch.column_stack([grid.batch, grid.cells]).cpu(), occupied)
    np.testing.assert_array_equal(grid.cell_size.cpu(), sizes)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("size", [5.0, 0.3, 0.01, 3e-5])
def test_grid_equals_numpy(device, dtype, relative, size):
    assert_sorted_like_numpy(random_clouds(300, 3, device, dtype), size, relative)


@pytest.mark.parametrize("ids", [(0, 1, 2, 3), (3, 0, 2, 1), (1, 3, 0, 1)])
def test_clouds_that_lie_in_runs_are_sorted_too(kernel_device, ids):
    batch = torch.tensor(ids).repeat_interleave(torch.tensor([150, 270, 128, 30]))
    clouds = pc.Clouds(torch.rand(len(batch), 3), batch).to(kernel_device)
    assert_sorted_like_numpy(clouds, 0.4, False)


def test_a_large_grid_is_stable_across_chunks(real_device):
    assert_sorted_like_numpy(random_clouds(300_000, 3, real_device), 0.04, relative=True)


def test_no_points(device):
    clouds = pc.Clouds(torch.empty(0, 3, device=device), num_clouds=2)
    grid = pc.ops.grid_sort(clouds, 0.1, relative=True)
    assert (grid.order.shape, grid.row_splits.tolist(), grid.cells.shape) == ((0,), [0], (0, 3))
    assert pc.ops.bounding_boxes(clouds)[0].tolist() == [[0, 0, 0]] * 2


def test_too_many_cells_are_refused():
    with pytest.raises(ValueError, match="cell_size 1e-09 is too small"):
        pc.ops.grid_sort(random_clouds(10, dtype=torch.float64), 1e-9)
