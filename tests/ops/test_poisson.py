import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

import pointcarlo as pc
from tests.support import brute_force, random_clouds, using


def greedy(near, priority):
    kept = []
    for point in np.argsort(priority, kind="stable"):
        if not near[point, kept].any():
            kept.append(point)
    return sorted(kept)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("relative", [False, True])
def test_equals_the_reference(kernel_device, dtype, relative):
    clouds = random_clouds(70, 2, dtype=dtype)
    kept = pc.ops.poisson_sample(clouds.to(kernel_device), 0.45, relative=relative, seed=-3)
    with using("reference"):
        expected = pc.ops.poisson_sample(clouds, 0.45, relative=relative, seed=-3)
    assert kept.dtype == torch.int64
    assert kept.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.randn(50),
        lambda: torch.randint(3, (50,)),
        lambda: torch.zeros(50) * torch.randn(50),
    ],
)
def test_equals_a_greedy_pass_on_given_priorities(device, draw):
    clouds, priority = random_clouds(50, 2, device), draw()
    kept = pc.ops.poisson_sample(clouds, 0.5, priority=priority.to(device))
    assert kept.tolist() == greedy(brute_force(clouds, 0.5), priority.numpy())


def test_priorities_that_fall_along_a_line(device):
    points = torch.arange(30.0, device=device)[:, None] * torch.tensor([1.0, 0, 0], device=device)
    kept = pc.ops.poisson_sample(pc.Clouds(points), 1.5, priority=-points[:, 0])
    assert kept.tolist() == list(range(1, 30, 2))


def test_a_large_sample_is_separated_and_maximal(real_device):
    points = torch.randn(100_000, 3, dtype=torch.float64)
    kept = pc.ops.poisson_sample(pc.Clouds(points.to(real_device)), 0.15).cpu()
    tree = cKDTree(points[kept].numpy())
    assert not tree.query_pairs(0.15)
    assert tree.query(points.numpy())[0].max() < 0.15
    assert torch.equal(kept, pc.ops.poisson_sample(pc.Clouds(points), 0.15))


@pytest.mark.parametrize("relative", [False, True])
def test_alone_shuffled_and_beside_another_cloud(kernel_device, relative):
    points = torch.rand(40, 3, device=kernel_device)

    def positions(clouds, cloud=0):
        kept = pc.ops.poisson_sample(clouds, 0.5, relative=relative)
        return sorted(clouds.points[kept][clouds.batch[kept] == cloud].tolist())

    alone = positions(pc.Clouds(points))
    assert positions(pc.Clouds(points[torch.randperm(40)])) == alone
    assert positions(pc.Clouds.from_list([points[:10] * 3 - 1, points]), cloud=1) == alone
    assert positions(pc.Clouds(points.double())) == alone


def test_the_hash_never_changes():
    """Stored models rely on their samples."""
    steps = torch.arange(-2.0, 2.0)
    clouds = pc.Clouds(torch.cartesian_prod(steps, steps, steps))
    assert pc.ops.poisson_sample(clouds, 2.5).tolist() == [4, 7, 51, 57]
    assert pc.ops.poisson_sample(clouds, 2.5, seed=1).tolist() == [0, 23, 28, 49, 62]


def test_duplicates_and_no_points(device):
    signed_zeros = torch.tensor([[0.0, 1, 2], [-0.0, 1, 2]] * 3, device=device)
    assert pc.ops.poisson_sample(pc.Clouds(signed_zeros), 0.1).tolist() == [0]
    assert pc.ops.poisson_sample(pc.Clouds(signed_zeros[:0]), 0.1).shape == (0,)


def test_bad_arguments():
    clouds = random_clouds(3)
    with pytest.raises(ValueError, match="priority is NaN in row 1"):
        pc.ops.poisson_sample(clouds, 1.0, priority=torch.tensor([0, float("nan"), 0]))
    with pytest.raises(ValueError, match="priority must have shape"):
        pc.ops.poisson_sample(clouds, 1.0, priority=torch.zeros(4))
    with pytest.raises(TypeError, match="seed"):
        pc.ops.poisson_sample(clouds, 1.0, seed=0.5)
