import pytest
import torch

from pointcarlo.ops.curve.api import sort_along_curve
from tests.support import random_clouds, using


def order_of(points):
    return sort_along_curve(points, points.new_zeros(len(points), dtype=torch.int64), 1)


def test_the_curve_steps_from_each_cell_to_one_beside_it(device):
    steps = torch.arange(8.0)
    points = torch.cartesian_prod(steps, steps, steps)[torch.randperm(512)].to(device)
    assert points[order_of(points)].diff(dim=0).abs().sum(1).tolist() == [1] * 511


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_kernels_equal_the_reference(backend):
    clouds, orders = random_clouds(300, 3), []
    for name in ("reference", backend):
        with using(name) as device:
            moved = clouds.to(device)
            orders.append(sort_along_curve(moved.points, moved.batch, 3).cpu())
    assert torch.equal(*orders)
    assert torch.equal(clouds.batch[orders[1]], clouds.batch.sort().values)


@pytest.mark.parametrize("outliers", [[1e6], [1e6, -1e13, 3e38]])
def test_outliers_and_piles_leave_the_steps_short(real_device, outliers):
    """The length of the walk stands for the size of the leaves, and so for a search's cost."""
    points = torch.rand(4000, 3, device=real_device)
    others = points.new_tensor(outliers + [0.5] * 300)[:, None].expand(-1, 3)
    order = order_of(torch.cat([points, others]))
    walks = [
        points[rows].diff(dim=0).norm(dim=1).sum()
        for rows in (order_of(points), order[order < 4000])
    ]
    assert walks[1] < 1.1 * walks[0]
    assert (order[order >= 4000 + len(outliers)].diff() == 1).all()
