"""The stand-ins for torch_cluster, pointops and pointnet2_ops."""

import pickle

import pytest
import torch

from tests.nearest_support import farthest_picks, first_rows, lattice_points, nearest_rows
from tests.support import assert_near


def padded(rows, width):
    return [row + [-1] * (width - len(row)) for row in rows]


def test_what_torch_cluster_has_beyond_pyg(stand_in, real_device):
    cluster, x = stand_in("torch_cluster"), lattice_points(40).to(real_device)
    batch = (torch.arange(40, device=real_device) >= 10).long()
    picks = cluster.fps(src=x, ratio=x.new_tensor([0.5, 0.25]), random_start=False, ptr=[0, 10, 40])
    assert picks.tolist() == farthest_picks(x, {10: 5, 30: 8}.get, batch)
    assert len(cluster.fps(x, batch)) == 20
    assert cluster.radius(x[:2], x[:2], 9.0, ignore_same_index=True).tolist() == [[0, 1], [1, 0]]
    assert cluster.knn(x, x, 1, batch_size=1)[1].tolist() == list(range(40))
    assert "batch_size" in cluster.knn.__doc__
    assert cluster.grid_cluster(x.new_tensor([[0, 0], [3, 5]]), x.new_tensor([1, 5])).tolist() == [
        0,
        7,
    ]
    with pytest.raises(ValueError, match="batch_y is not sorted"):
        cluster.nearest(x, x, batch, 1 - batch)


@pytest.fixture
def ragged(real_device):
    """A cloud of 2 points and one of 60, then 3 and 7 queries, each side with its offsets."""
    xyz, new_xyz = (lattice_points(n).to(real_device) for n in (62, 10))
    offset, new_offset = torch.tensor([[2, 62], [3, 10]], dtype=torch.int32, device=real_device)
    return xyz, offset, new_xyz, new_offset


def rows_by_distance(pointops, ragged, k, radius=torch.inf):
    batches = map(pointops.offset2batch, ragged[1::2])
    return nearest_rows(*ragged[::2], k, *batches, radius)


def test_pointops_nearest_points_and_their_groups(stand_in, ragged):
    pointops, (xyz, offset, new_xyz, _) = stand_in("pointops"), ragged
    idx, distances = pointops.knn_query(4, *ragged)
    assert idx.dtype == torch.int32
    assert idx.tolist() == padded(rows_by_distance(pointops, ragged, 4), 4)
    found, offsets = (idx >= 0)[..., None], xyz[idx] - new_xyz[:, None]
    assert_near(distances[idx >= 0], offsets.norm(dim=2)[idx >= 0])
    assert (distances[idx < 0] == 1e5).all()

    features = torch.randn(62, 5, device=xyz.device, requires_grad=True)
    groups, same = pointops.knn_query_and_group(features, *ragged, nsample=4, with_xyz=True)
    expected = torch.cat([offsets, features[idx]], 2) * found
    assert torch.equal(same, idx)
    assert_near(groups, expected)
    assert_near(*(torch.autograd.grad(x.square().sum(), features)[0] for x in (groups, expected)))
    assert torch.equal(pointops.batch2offset(pointops.offset2batch(offset)), offset)

    dilated = pointops.query_and_group(3, xyz, new_xyz, features, None, *ragged[1::2], 1, False)
    rows = rows_by_distance(pointops, ragged, 5)
    assert dilated.tolist() == [row[::2] if len(row) == 5 else row[:1] + row for row in rows]


def test_pointops_interpolation(stand_in, ragged):
    pointops, (xyz, offset, new_xyz, new_offset) = stand_in("pointops"), ragged
    features = torch.randn(62, 5, device=xyz.device).half()
    expected = []
    for centre, row in zip(new_xyz, rows_by_distance(pointops, ragged, 3), strict=True):
        weights = 1 / (xyz[row] - centre).norm(dim=1)
        expected.append(weights @ features[row].float() / weights.sum())
    found = pointops.interpolation(xyz, new_xyz, features, offset, new_offset)
    assert_near(found, torch.stack(expected))


def test_pointops_shells(stand_in, ragged):
    pointops, (xyz, _, new_xyz, _) = stand_in("pointops"), ragged
    new_xyz[3] = xyz[2]  # a point on the query stays, in spite of the inner radius
    shells = [
        [j for j in row if not 0 < (xyz[j] - centre).norm() < 0.3]
        for centre, row in zip(new_xyz, rows_by_distance(pointops, ragged, 62, 0.75), strict=True)
    ]
    spread = [
        row if len(row) <= 4 else [row[i * len(row) // 4] for i in range(4)] for row in shells
    ]
    assert max(map(len, shells)) > 8
    assert pointops.ball_query(4, 0.75, 0.3, *ragged)[0].tolist() == padded(spread, 4)
    draws = [pointops.random_ball_query(4, 0.75, 0.3, *ragged)[0].tolist() for _ in range(2)]
    assert draws[0] != draws[1]
    for row, shell in zip(draws[0], shells, strict=True):
        assert len(set(row) & set(shell)) == min(len(shell), 4) == 4 - row.count(-1)


def test_pointops_farthest_points(stand_in, ragged):
    pointops, (xyz, offset, _, new_offset) = stand_in("pointops"), ragged
    second = [2 + pick for pick in farthest_picks(xyz[2:], lambda _: 7)]
    assert pointops.farthest_point_sampling(xyz, offset, new_offset).tolist() == [0, 1, 0, *second]
    assert pointops.farthest_point_sampling(xyz, offset, new_offset - 3).tolist() == second
    with pytest.raises(ValueError, match="offset must end at 62"):
        pointops.farthest_point_sampling(xyz, offset - 1, new_offset)


def test_pointops_steps_of_attention(stand_in, real_device):
    pointops = stand_in("pointops")
    x, position, weight = (torch.randn(s).to(real_device) for s in ((5, 6), (5, 2, 6), (5, 2, 3)))
    idx = torch.randint(5, (5, 2), dtype=torch.int32, device=real_device)
    assert_near(pointops.subtraction(x, 2 * x, idx), x[:, None] - 2 * x[idx])
    expected = ((x[idx] + position) * weight.repeat(1, 1, 2)).sum(1)
    assert_near(pointops.aggregation(x, position, weight, idx), expected)
    heads, (targets, sources) = x.view(5, 2, 3), idx.T
    scores = pointops.attention_relation_step(heads, heads, x[0, :3], targets, sources)
    assert_near(scores, torch.einsum("ehc,ehc,c->eh", heads[targets], heads[sources], x[0, :3]))
    members = torch.eye(5, device=real_device)[targets]
    expected = torch.einsum("en,eh,ehc->nhc", members, scores, heads[sources])
    assert_near(pointops.attention_fusion_step(scores, heads, targets, sources), expected)


def test_pointnet2_searches(stand_in, device):
    utils = stand_in("pointnet2_ops.pointnet2_utils")
    xyz, centres = (lattice_points(2 * n).view(2, n, 3).to(device) for n in (30, 4))
    centres[1, 3] = 9
    balls, (distances, nearest) = (
        utils.ball_query(0.625, 4, xyz, centres),
        utils.three_nn(centres, xyz),
    )
    assert balls.dtype == nearest.dtype == torch.int32
    for cloud in range(2):
        rows = first_rows(xyz[cloud], centres[cloud], 4, radius=0.625)
        assert balls[cloud].tolist() == [(row + (row[:1] or [0]) * 4)[:4] for row in rows]
        assert nearest[cloud].tolist() == nearest_rows(xyz[cloud], centres[cloud], 3)
    assert_near(distances, torch.cdist(centres, xyz).sort().values[..., :3])


def test_pointnet2_sampling_skips_padding_at_the_origin(stand_in, real_device):
    utils = stand_in("pointnet2_ops.pointnet2_utils")
    xyz = lattice_points(40).view(2, 20, 3).to(real_device) + 5
    xyz[1, 3:] = 0
    expected = [farthest_picks(cloud, lambda _: 5) for cloud in (xyz[0], xyz[1, :3])]
    assert utils.furthest_point_sample(xyz, 5).tolist() == [expected[0], [*expected[1], 0, 0]]
    assert utils.furthest_point_sample(xyz, 2).tolist() == [row[:2] for row in expected]


def test_pointnet2_extension_gives_the_gradients_of_its_functions(stand_in, real_device):
    ext = stand_in("pointnet2_ops._ext")
    features = torch.randn(2, 4, 6, device=real_device, requires_grad=True)
    idx, weight = (
        torch.randint(6, (2, 5, 3)).int().to(real_device),
        torch.rand(2, 5, 3).to(real_device),
    )
    groups = torch.stack([features[cloud][:, idx[cloud]] for cloud in range(2)])
    mixed = torch.einsum("bcnk,bnk->bcn", groups, weight)
    assert_near(ext.group_points(features, idx), groups)
    assert_near(ext.three_interpolate(features, idx, weight), mixed)
    for found, out in (
        (ext.group_points_grad(groups, idx, 6), groups),
        (ext.three_interpolate_grad(mixed, idx, weight, 6), mixed),
    ):
        assert_near(found, torch.autograd.grad(out, features, out, retain_graph=True)[0])


def test_pointnet2_layers(stand_in, real_device):
    layers = stand_in("pointnet2_ops.pointnet2_modules")
    down = layers.PointnetSAModuleMSG(8, [0.5, 9.0], [4, 30], [[2, 5], [2, 6]], bn=False)
    up, whole = layers.PointnetFPModule([13, 7]), layers.PointnetSAModule([7, 9])
    model = pickle.loads(pickle.dumps(torch.nn.ModuleList([down, up, whole]))).to(real_device)
    assert {"0.mlps.1.0.bias", "1.mlp.1.running_mean"} < model.state_dict().keys()
    xyz, features = torch.rand(2, 30, 3).to(real_device), torch.rand(2, 2, 30).to(real_device)
    centres, coarse = model[0](xyz, features)
    offsets = (xyz[:, None] - centres[:, :, None]).permute(0, 3, 1, 2)
    everything = torch.cat([offsets, features[:, :, None].expand(-1, -1, 8, -1)], 1)
    assert_near(coarse[:, 5:], model[0].mlps[1](everything).amax(3), 1e-3)
    nothing, summary = model[2](xyz, model[1](xyz, centres, features, coarse))
    assert (nothing, summary.shape) == (None, (2, 9, 1))
    summary.sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
