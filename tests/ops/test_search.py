import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import pointcarlo as pc
from pointcarlo.ops.search import limits
from tests.support import assert_pairs, brute_force, pairs_of, radii_of, random_clouds, using


def assert_exact(source, radius, query=None, relative=False):
    neighbors = pc.ops.radius_search(source, radius, query, relative=relative)
    assert (neighbors.row_splits.dtype, neighbors.indices.dtype) == (torch.int64, torch.int32)
    assert_pairs(neighbors, brute_force(source, radius, query, relative))
    return neighbors


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("between_two", [False, True])
def test_equals_brute_force(device, dtype, relative, between_two):
    source = random_clouds(150, 3, device, dtype)
    query = None
    if between_two:
        query = random_clouds(50, 3, device, dtype)
        query = pc.Clouds(query.points * 1.6, query.batch)  # some lie outside the sources' box
    assert_exact(source, 0.3, query, relative)


@settings(max_examples=60)
@given(
    cells=st.lists(st.tuples(*[st.integers(-6, 6)] * 3, st.integers(0, 2)), max_size=60),
    radius=st.sampled_from([0.25, 0.5, 0.75, 1.25, 8.0]),
)
def test_points_on_cell_edges_and_duplicates(real_device, cells, radius):
    table = torch.tensor(cells, dtype=torch.int64, device=real_device).view(-1, 4)
    assert_exact(pc.Clouds(table[:, :3] / 4, table[:, 3], num_clouds=3), radius)


def test_34_points_in_one_ball(device):
    clouds = pc.Clouds(torch.rand(34, 3, device=device) * 0.1)
    assert len(assert_exact(clouds, 1.0).indices) == 1156


def test_4097_coincident_points(real_device):
    neighbors = pc.ops.radius_search(pc.Clouds(torch.ones(4097, 3, device=real_device)), 0.1)
    assert len(neighbors.indices) == 16_785_409
    rows = neighbors.indices.view(4097, 4097).sort(dim=1).values
    assert (rows == torch.arange(4097, device=real_device)).all()


def test_crowded_queries_among_ordinary_ones(kernel_device):
    source = pc.Clouds(torch.cat([torch.rand(5000, 3) * 0.1, torch.rand(100, 3) + 1]))
    query = pc.Clouds(torch.cat([torch.rand(20, 3) + 1, torch.rand(3, 3) * 0.1]))
    assert_exact(source.to(kernel_device), 0.11, query.to(kernel_device))


def test_a_lattice_at_exactly_the_radius(device):
    steps = torch.arange(-2, 3, device=device) * 0.25
    neighbors = pc.ops.radius_search(pc.Clouds(torch.cartesian_prod(steps, steps, steps)), 0.25)
    assert neighbors.indices.tolist() == list(range(125))


@pytest.mark.parametrize("relative", [False, True])
def test_interleaved_and_empty_clouds(device, relative):
    batch = torch.tensor([0, 2, 0, 2], device=device)
    source = pc.Clouds(torch.zeros(4, 3, device=device), batch, num_clouds=4)
    query = pc.Clouds(torch.zeros(6, 3, device=device), torch.arange(6, device=device))
    neighbors = pc.ops.radius_search(source, 0.5, query, relative=relative)
    assert pairs_of(neighbors).tolist() == [[0, 0], [0, 2], [2, 1], [2, 3]]


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize(("sources", "queries"), [(0, 0), (0, 3), (3, 0)])
def test_no_points(device, relative, sources, queries):
    source, query = (pc.Clouds(torch.rand(n, 3, device=device)) for n in (sources, queries))
    neighbors = pc.ops.radius_search(source, 0.5, query, relative=relative)
    assert (neighbors.row_splits.tolist(), neighbors.indices.shape) == ([0] * (queries + 1), (0,))


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("spread", [(1, 1, 0), (0, 0, 1), (0, 0, 0)])
def test_flat_collinear_and_point_like_clouds(device, relative, spread):
    points = (torch.rand(30, 3) - 0.5) * torch.tensor(spread)
    batch = (torch.arange(30) == 7).long()  # and a cloud of one point
    assert_exact(pc.Clouds(points, batch).to(device), 0.2, relative=relative)


@pytest.mark.parametrize("far", [3e5, -3e5, 1e13, -3e38])
def test_a_far_outlier_changes_no_pair(device, far):
    clouds = random_clouds(60, 40, device)
    points = torch.cat([clouds.points, clouds.points.new_full((1, 3), far)])
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert_exact(pc.Clouds(points, torch.cat([clouds.batch % 2, clouds.batch[:1] | 32])), 0.3)


def test_survey_coordinates_equal_a_kd_tree(kernel_device):
    points = torch.rand(200, 3, dtype=torch.float64) * 3 + torch.tensor([650_000, 6_860_000, 100])
    tree = cKDTree(points.numpy())
    expected = np.zeros((200, 200), bool)
    for row, found in enumerate(tree.query_ball_point(points.numpy(), 0.5)):
        expected[row, found] = True
    assert_pairs(pc.ops.radius_search(pc.Clouds(points.to(kernel_device)), 0.5), expected)
    with pytest.warns(UserWarning, match="too coarse.*subtract an origin"):
        pc.ops.radius_search(pc.Clouds(points.float().to(kernel_device)), 0.5)


def test_a_large_cloud_equals_a_kd_tree(real_device):
    points = torch.randn(60_000, 3, dtype=torch.float64)
    found = pairs_of(pc.ops.radius_search(pc.Clouds(points.to(real_device)), 0.12))
    expected = cKDTree(points.numpy()).query_pairs(0.12, output_type="ndarray")
    expected = np.concatenate([expected @ [60_000, 1], expected @ [1, 60_000]])
    expected = np.concatenate([expected, np.arange(60_000) * 60_001])
    np.testing.assert_array_equal(np.sort(found @ [60_000, 1]), np.sort(expected))


def test_devices_list_the_same_pairs_in_the_same_order():
    clouds, lists = random_clouds(120, 2), []
    for backend in ("cpu", "gpu"):
        with using(backend) as device:
            lists.append(pairs_of(pc.ops.radius_search(clouds.to(device), 0.3)))
    np.testing.assert_array_equal(*lists)


def test_pairs_that_do_not_fit_are_refused_with_their_count(real_device, monkeypatch):
    monkeypatch.setattr(limits, "free_bytes", lambda device: 2**30)
    with pytest.raises(ValueError, match=r"4,356,000,000 pairs need 17.4 GB.*smaller radius"):
        pc.ops.radius_search(pc.Clouds(torch.zeros(66_000, 3, device=real_device)), 1.0)


def test_a_hopeless_search_is_refused_before_counting(real_device):
    with pytest.raises(ValueError, match=r"1,000,000,000,000 pairs.*smaller radius"):
        pc.ops.radius_search(pc.Clouds(torch.zeros(10**6, 3, device=real_device)), 1.0)


@pytest.mark.parametrize("operator", ["radius_search", "poisson_sample"])
@pytest.mark.parametrize("radius", [0, -1.0, float("nan"), float("inf"), 1e-30, "1", None, True])
def test_bad_radius(operator, radius):
    with pytest.raises((ValueError, TypeError), match="radius"):
        getattr(pc.ops, operator)(random_clouds(5), radius)


def test_bad_clouds():
    with pytest.raises(TypeError, match="source must be a Tensor"):
        pc.ops.radius_search([[0.0, 0.0, 0.0]], 1.0)
    with pytest.raises(TypeError, match=r"query is torch\.float64"):
        pc.ops.radius_search(random_clouds(5), 1.0, random_clouds(5, dtype=torch.float64))


@pytest.mark.parametrize(("sources", "queries"), [(80, 30), (0, 3), (3, 0)])
def test_transpose(device, sources, queries):
    source, query = random_clouds(sources, 2, device), random_clouds(queries, 2, device)
    neighbors = pc.ops.radius_search(source, 0.4, query)
    transposed, pairs = pc.ops.transpose_neighbors(neighbors)
    assert (transposed.source, transposed.query) == (query, source)
    assert_pairs(transposed, brute_force(source, 0.4, query).T)
    np.testing.assert_array_equal(
        pairs_of(transposed)[:, ::-1], pairs_of(neighbors)[pairs.cpu().numpy()]
    )


def test_transpose_of_a_large_search(real_device):
    neighbors = pc.ops.radius_search(random_clouds(40_000, 1, real_device), 0.05)
    transposed, pairs = pc.ops.transpose_neighbors(neighbors)
    assert torch.equal(transposed.row_splits, neighbors.row_splits)
    assert torch.equal(pairs.sort().values.cpu(), torch.arange(len(pairs)))
    np.testing.assert_array_equal(
        pairs_of(transposed)[:, ::-1], pairs_of(neighbors)[pairs.cpu().numpy()]
    )


@pytest.mark.parametrize(("relative", "between_two"), [(False, False), (True, True)])
def test_a_radius_for_each_query(device, relative, between_two):
    source = random_clouds(70, 3, device)
    query = random_clouds(25, 3, device) if between_two else source
    lengths = 2 ** (torch.rand(len(query), device=device) * -3)
    lengths[:2] = torch.tensor([1e-9, 1e9])
    near = pc.ops.radius_search(source, lengths, query, relative=relative)
    batch = query.batch.cpu().numpy()
    radii = radii_of(source, 1.0, relative)[batch] * lengths.cpu().numpy()
    expected = [brute_force(source, radius, query)[row] for row, radius in enumerate(radii)]
    assert_pairs(near, np.array(expected))
    np.testing.assert_allclose(near.query_radius.cpu(), radii, 1e-6)
    np.testing.assert_allclose(near.radius.cpu(), [radii[batch == i].max() for i in range(3)], 1e-6)
    assert_pairs(pc.ops.transpose_neighbors(near)[0], np.array(expected).T)


def test_one_large_radius_does_not_widen_the_others_cells(real_device, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CANDIDATES", 10**7)
    points = torch.rand(20_000, 3, dtype=torch.float64) + torch.tensor([650_000, 6_860_000, 0])
    radii = np.random.default_rng(0).uniform(0.005, 0.05, 20_000)
    radii[[7, 9000]] = 5.0, 0.5
    near = pc.ops.radius_search(points.to(real_device), torch.from_numpy(radii).to(real_device))
    expected = cKDTree(points.numpy()).query_ball_point(points.numpy(), radii, return_sorted=True)
    found = pairs_of(near)
    np.testing.assert_array_equal(found[np.lexsort(found.T[::-1]), 1], np.concatenate(expected))


@pytest.mark.parametrize(("sources", "queries"), [(0, 0), (0, 3), (3, 0)])
def test_no_points_with_a_radius_for_each_query(device, sources, queries):
    source, query = (torch.rand(n, 3, device=device) for n in (sources, queries))
    near = pc.ops.radius_search(source, torch.full((queries,), 2.0, device=device), query)
    assert near.row_splits.tolist() == [0] * (queries + 1)
    assert near.radius.tolist() == [2 if queries else 1]


@pytest.mark.parametrize(
    ("radius", "words"),
    [
        (np.ones(4), r"radius must have shape \[3\]"),
        (np.array([1, -1.0, 1]), "radius must be positive.*row 1"),
        (torch.tensor([1, 1, torch.inf]), "radius must be positive and finite.*row 2"),
    ],
)
def test_bad_radii(radius, words):
    with pytest.raises(ValueError, match=words):
        pc.ops.radius_search(torch.rand(3, 3), radius)


@pytest.mark.parametrize("varies", [False, True])
def test_a_search_in_two_passes_equals_one_that_keeps_its_rows(monkeypatch, varies):
    monkeypatch.setattr("pointcarlo.ops.search.cpu._GRAIN", 5000)
    clouds = random_clouds(2000, 3)
    radius = 0.02 + 0.3 * torch.rand(2000) if varies else 0.2
    kept = pc.ops.radius_search(clouds, radius)
    monkeypatch.setattr("pointcarlo.ops.search.cpu._MOST_KEPT", 0)
    filled = pc.ops.radius_search(clouds, radius)
    assert torch.equal(filled.row_splits, kept.row_splits)
    assert torch.equal(filled.indices, kept.indices)
    assert filled._longest == kept._longest == kept.row_splits.diff().max()
