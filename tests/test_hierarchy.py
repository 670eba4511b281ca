import pytest
import torch

import pointcarlo as pc
from tests.support import assert_pairs, brute_force, random_clouds


def test_each_level_is_sampled_from_the_one_before(device):
    clouds = random_clouds(60, 2, device)
    levels = pc.Hierarchy(clouds, [0.4, 0.8], seed=5)
    assert len(levels) == 3
    assert levels[0] is clouds
    for level, spacing in ((1, 0.4), (2, 0.8)):
        kept = pc.ops.poisson_sample(levels[level - 1], spacing, seed=5)
        assert torch.equal(levels.indices(level), kept)
        assert torch.equal(levels[level].points, levels[level - 1].points[kept])
        assert torch.equal(levels[level].batch, levels[level - 1].batch[kept])
    assert_pairs(levels.neighbors(2, 1, 0.9), brute_force(levels[2], 0.9, levels[1]))


def test_relative_sizes_use_the_box_of_level_0(real_device):
    points = torch.rand(500, 3, dtype=torch.float64, device=real_device) * 7
    side = float((points.amax(0) - points.amin(0)).max())
    relative = pc.Hierarchy(pc.Clouds(points), [0.2, 0.5], relative=True)
    absolute = pc.Hierarchy(pc.Clouds(points), [0.2 * side, 0.5 * side])
    assert torch.equal(relative[2].points, absolute[2].points)
    assert_pairs(relative.neighbors(2, 1, 0.4), brute_force(absolute[2], 0.4 * side, absolute[1]))


def test_a_spacing_past_the_diagonal_leaves_one_point_per_cloud(real_device):
    levels = pc.Hierarchy(random_clouds(3000, 5, real_device), [0.1, 1.8], relative=True)
    assert sorted(levels[-1].batch.tolist()) == [0, 1, 2, 3, 4]


def test_searches_are_shared():
    levels = pc.Hierarchy(random_clouds(50), [0.2])
    assert levels.neighbors(0, 1, 0.5) is levels.neighbors(source=0, query=-1, radius=0.5)
    assert levels.neighbors(0, 1, 0.5) is not levels.neighbors(0, 1, 0.4)


def test_no_points(device):
    levels = pc.Hierarchy(pc.Clouds(torch.empty(0, 3, device=device)), [0.1, 0.2], relative=True)
    assert [len(level) for level in levels] == [0, 0, 0]
    assert levels.neighbors(1, 2, 0.3).row_splits.tolist() == [0]


def test_bad_arguments():
    clouds = random_clouds(5)
    with pytest.raises(ValueError, match=r"spacings\[1\] must be positive"):
        pc.Hierarchy(clouds, [0.1, 0])
    with pytest.raises(TypeError, match="spacings must be a list"):
        pc.Hierarchy(clouds, 0.1)
    with pytest.raises(ValueError, match="query must be a level from 0 to 1, not 2"):
        pc.Hierarchy(clouds, [0.1]).neighbors(0, 2, 0.5)
    with pytest.raises(ValueError, match="level must not be 0"):
        pc.Hierarchy(clouds, [0.1]).indices(0)
