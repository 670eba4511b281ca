"""The U-Net's context branch and its features of local shape."""

import numpy as np
import pytest
import torch

import pointcarlo as pc
from pointcarlo.models.local_shape import shapes
from pointcarlo.models.voxels import voxel_sample

FAR = torch.tensor([650_000, 6_860_000, 300], dtype=torch.float64)


def deep(**options):
    spacings = (0.5, 1, 2, 4)
    return pc.models.UNet(1, 3, spacings=spacings, width=8, fine_levels=2, upright=True, **options)


def test_a_voxel_keeps_the_points_nearest_to_its_centre(real_device):
    points = (torch.rand(2000, 3, dtype=torch.float64) * 8 - 4).round(decimals=1)
    batch, nearest = torch.arange(2000) % 2, {}
    for row, (point, cloud) in enumerate(zip(points.numpy() / 2, batch.tolist(), strict=True)):
        distance = sum((point % 1 - 0.5) ** 2)
        nearest.setdefault((cloud, *point // 1), {}).setdefault(distance, []).append(row)
    expected = sorted(row for rows in nearest.values() for row in rows[min(rows)])
    assert voxel_sample(points.to(real_device), 2, batch.to(real_device)).tolist() == expected


def test_the_sample_of_sampled_parts_is_the_sample_of_the_whole():
    points = (torch.rand(3000, 3, dtype=torch.float64) * 10).round(decimals=1) + FAR
    joined = torch.cat([part[voxel_sample(part, 2)] for part in points.split(700)])
    assert torch.equal(joined[voxel_sample(joined, 2)], points[voxel_sample(points, 2)])


def test_local_shapes_follow_the_eigenvalues_far_from_the_origin(real_device):
    slope = torch.tensor([[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]], dtype=torch.float64)
    points = (torch.randn(90, 3).double() * torch.tensor([1.5, 0.6, 0.15])) @ slope
    far = (torch.cat([points[:1] + 5000, points]) + FAR).to(real_device)
    (found,) = shapes([pc.ops.radius_search(far, 10, far[1:2])], [10])
    values, axes = np.linalg.eigh(np.cov(points.T / 10, bias=True) + 1e-4 * np.eye(3))
    spreads, levelness, rises, count = found[0].cpu().split([4, 1, 2, 1])
    np.testing.assert_allclose((2 * spreads[:3] - 5).exp(), values[::-1], rtol=0.3)
    assert (levelness + 1) / 2 == pytest.approx(axes[2, 0] ** 2, abs=0.08)
    z = points[:, 2].numpy()
    np.testing.assert_allclose(0.4 * rises.sinh(), z[0] - [z.min(), z.mean()], atol=2e-3)
    assert count.exp().round() == 90


def test_the_context_sees_farther_than_the_fine_levels_and_only_its_sample(real_device):
    network = deep().to(real_device).eval()
    points = torch.rand(6000, 3, dtype=torch.float64) * torch.tensor([30, 4, 1]) + FAR
    points = points[points[:, 0].argsort()].to(real_device)
    near, rows = points[:2400], torch.arange(400, device=real_device)

    def scores(seen):
        ones, context = near.new_ones(2400, 1).float(), network._context_of(pc.Clouds(seen))
        return next(network._scores_in_parts(ones, pc.Clouds(near), [rows], context))

    whole = scores(points)
    torch.testing.assert_close(scores(points[voxel_sample(points, 0.5)]), whole, rtol=0, atol=0)
    assert not torch.equal(scores(near), whole)


@pytest.mark.parametrize("sizes", [[0], [1], [0, 300, 1, 0]])
def test_every_weight_of_a_deep_network_trains_on_any_batch(sizes, real_device):
    network = deep().to(real_device)
    clouds = pc.Clouds.from_list([10 * torch.rand(size, 3) for size in sizes]).to(real_device)
    network(torch.randn(len(clouds), 1, device=real_device), clouds).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_a_context_branch_needs_two_fine_levels():
    with pytest.raises(ValueError, match="fine_levels must be at least 2"):
        pc.models.UNet(1, 2, fine_levels=1)
