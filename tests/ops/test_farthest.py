import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pointcarlo as pc
from pointcarlo.ops import farthest_sample
from tests.nearest_support import farthest_picks, lattice_points
from tests.support import needs_gpu, random_clouds, using


def assert_exact(clouds, count):
    picks = farthest_sample(clouds, count)
    assert (picks.dtype, picks.device) == (torch.int64, clouds.points.device)
    assert picks.tolist() == farthest_picks(clouds.points, lambda _: count, clouds.batch)
    return picks


@pytest.fixture
def in_buckets(monkeypatch):
    """Small clouds take the GPU's path for large ones, with buckets of several tiles."""
    monkeypatch.setattr("pointcarlo.ops.farthest.gpu._IN_REGISTERS", {0: {}})
    options = {"BUCKETS": 4, "TILE": 32, "num_warps": 1}
    monkeypatch.setattr("pointcarlo.ops.farthest.gpu._IN_BUCKETS", {2**31: options})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equals_brute_force(device, dtype):
    assert_exact(random_clouds(400, 3, device, dtype), 12)


@pytest.mark.parametrize(("reach", "dtype"), [(1, torch.float32), (200, torch.float64)])
def test_buckets_equal_the_reference(in_buckets, reach, dtype):
    batch = (torch.arange(180) % 30 == 0) * 2  # clouds of 174, 0 and 6 points
    clouds = pc.Clouds(lattice_points(180, reach=reach).to(dtype), batch)
    with using("reference"):
        expected = assert_exact(clouds, 32)
    with using("gpu") as device:
        assert farthest_sample(clouds.to(device), 32).tolist() == expected.tolist()


@settings(max_examples=40)
@given(
    size=st.sampled_from([1, 63, 64, 65, 700, 2500, 6000]),
    reach=st.sampled_from([0, 1, 5, 200]),
    clouds=st.sampled_from([1, 3]),
)
def test_ties_and_duplicates(real_device, size, reach, clouds):
    points = lattice_points(size, reach=reach)
    assert_exact(pc.Clouds(points, torch.randint(clouds, (size,))).to(real_device), 100)


@pytest.mark.parametrize("shape", ["outlier", "clump", "survey"])
def test_large_clouds(real_device, shape):
    points = torch.randn(40_000, 3, dtype=torch.float64)
    if shape == "outlier":
        points[5] = -1e6
    elif shape == "clump":
        points[::2] *= 1e-3
    else:
        points += torch.tensor([650_000, 6_860_000, 100])
    assert_exact(pc.Clouds(points.to(real_device)), 150)


@needs_gpu
@pytest.mark.parametrize("size", [1000, 4000, 16_384, 30_000, 500_000, 2_200_000])
def test_a_gpu_picks_what_the_cpu_picks_in_every_class_of_size(size):
    points = torch.randn(size, 3)
    assert torch.equal(farthest_sample(points.cuda(), 900).cpu(), farthest_sample(points, 900))


def test_all_of_a_cloud_with_duplicates(device):
    points = torch.rand(6, 3, device=device).repeat(3, 1)
    assert sorted(assert_exact(pc.Clouds(points), 10**30).tolist()) == list(range(18))


def test_all_of_100000_identical_points(real_device):
    picks = farthest_sample(torch.ones(100_000, 3, device=real_device), ratio=1)
    assert torch.equal(picks.cpu(), torch.arange(100_000))


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [(732, {"count": 100}, 100), (732, {"ratio": 100 / 732}, 100), (100, {"ratio": 0.07}, 7),
     (101, {"ratio": 0.5}, 51), (9, {"ratio": 1e-9}, 1)],
)  # fmt: skip
def test_counts(real_device, size, options, expected):
    assert len(farthest_sample(torch.rand(size, 3, device=real_device), **options)) == expected


def test_a_symmetric_cloud_at_two_scales(device):
    steps = torch.arange(-1.0, 2, device=device)
    points = torch.cartesian_prod(steps, steps, steps)  # one is at the origin
    picks = assert_exact(pc.Clouds(points), 27)
    assert torch.equal(farthest_sample(points * 2**-10, 27), picks)


@pytest.mark.parametrize("spread", [(1, 1, 0), (0, 0, 1)])
def test_flat_collinear_and_point_like_clouds(device, spread):
    batch = (torch.arange(30) == 7).long()
    assert_exact(pc.Clouds(lattice_points(30) * torch.tensor(spread), batch).to(device), 6)


def test_interleaved_and_empty_clouds(device):
    batch = torch.tensor([2, 0, 2, 0], device=device)
    clouds = pc.Clouds(torch.rand(4, 3, device=device), batch, num_clouds=4)
    assert farthest_sample(clouds, 5).tolist() == [1, 3, 0, 2]
    assert farthest_sample(clouds, ratio=0.5).tolist() == [1, 0]
    assert farthest_sample(torch.rand(0, 3, device=device), 5).shape == (0,)


def test_a_seed_moves_the_start(device):
    points = torch.rand(50, 3, device=device)
    samples = [farthest_sample(points, 4, seed=seed) for seed in (0, 1, -1, 2**70, 0)]
    assert len({int(picks[0]) for picks in samples}) > 2
    assert torch.equal(samples[0], samples[-1])
    start = int(samples[0][0])
    expected = farthest_picks(points.roll(-start, 0), lambda _: 4)
    assert samples[0].tolist() == ((np.array(expected) + start) % 50).tolist()


@pytest.mark.parametrize(
    "options",
    [{"count": value} for value in (0, -1, 2.0, math.nan, True)]
    + [{"ratio": value} for value in (0, -0.5, 1.5, math.nan, "1")]
    + [{}, {"ratio": 0.5, "count": 2}, {"seed": 1.5, "count": 2}],
)
def test_bad_arguments(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options), "count or a ratio")):
        farthest_sample(random_clouds(5), **options)


def test_a_point_that_is_not_finite():
    with pytest.raises(ValueError, match="row 1"):
        farthest_sample(torch.tensor([[0, 0, 0], [0, torch.inf, 0]]), 1)
