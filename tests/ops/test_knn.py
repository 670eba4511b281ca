import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import pointcarlo as pc
from pointcarlo.ops import knn_search
from pointcarlo.ops.search import limits
from tests.nearest_support import lattice_points, nearest_rows, rows_of
from tests.support import assert_near, output_and_gradients, random_clouds, using


def assert_exact(source, k, query=None, radius=None):
    near = knn_search(source, k, query, radius=radius)
    assert (near.row_splits.dtype, near.indices.dtype) == (torch.int64, torch.int32)
    source, query = near.source, near.query
    expected = nearest_rows(
        source.points, query.points, k, source.batch, query.batch, radius or np.inf
    )
    assert rows_of(near) == expected
    return near


@pytest.mark.parametrize(
    ("dtype", "between_two", "radius"),
    [(torch.float32, False, None), (torch.float32, True, 0.3), (torch.float64, True, None)],
)
def test_equals_brute_force(device, dtype, between_two, radius):
    source, query = random_clouds(140 if between_two else 60, 2, device, dtype), None
    if between_two:
        query = random_clouds(20, 3, device, dtype)  # the last cloud has no sources
        query = pc.Clouds(query.points * 1.6, query.batch)
    assert_exact(source, 3, query, radius)


@settings(max_examples=60)
@given(
    count=st.integers(0, 400),
    reach=st.sampled_from([0, 1, 4, 200]),
    clouds=st.sampled_from([1, 3, 50]),
    k=st.sampled_from([1, 16, 70]),
    radius=st.sampled_from([None, 2**-8, 2**-6, 0.5]),
    between_two=st.booleans(),
)
def test_ties_and_duplicates(real_device, count, reach, clouds, k, radius, between_two):
    source, query = (
        pc.Clouds(lattice_points(n, reach=reach), torch.randint(clouds, (n,))).to(real_device)
        for n in (count, 45)
    )
    assert_exact(source, k, query if between_two else None, radius)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_kernels_equal_the_reference_among_ties_and_over_several_passes(backend, monkeypatch):
    monkeypatch.setattr("pointcarlo.ops.knn.gpu._MOST_SLOTS", 4)
    source, query, results = lattice_points(100, reach=1), lattice_points(5, reach=2), []
    for name in ("reference", backend):
        with using(name) as device:
            near = assert_exact(source.to(device), 7, query.to(device))
            results.append(near.query_radius.cpu())
    assert torch.equal(*results)
    squares = near.offsets()[6::7].square().sum(1).cpu().double()  # exact, on the lattice
    np.testing.assert_array_equal(results[1], np.sqrt(squares.numpy()))


def test_a_tree_that_takes_two_launches_to_build(kernel_device):
    points = torch.rand(9000, 3, device=kernel_device)
    assert_exact(points, 2, points[:2] + 0.01)


def test_radii(device):
    points = torch.tensor([[0.0, 0, 0], [3, 4, 0], [0, 0, 1], [7, 7, 7]], device=device)
    clouds = pc.Clouds(points.requires_grad_(), torch.tensor([0, 0, 0, 2], device=device))
    near = knn_search(clouds, 2)
    assert near.query_radius.tolist() == [1, 5, 1, 1]
    assert near.radius.tolist() == [5, 1, 1]
    assert not near.query_radius.requires_grad
    near = knn_search(clouds, 2, radius=5.0)
    assert rows_of(near) == [[0, 2], [1], [2, 0], [3]]
    assert near.query_radius.tolist() == [5] * 4


def test_interleaved_and_empty_clouds(device):
    batch = torch.tensor([0, 2, 0, 2], device=device)
    source = pc.Clouds(torch.zeros(4, 3, device=device), batch, num_clouds=4)
    query = pc.Clouds(torch.zeros(6, 3, device=device), torch.arange(6, device=device))
    assert rows_of(knn_search(source, 3, query)) == [[0, 2], [], [1, 3], [], [], []]


@pytest.mark.parametrize(("sources", "queries"), [(0, 0), (0, 3), (3, 0)])
def test_no_points(device, sources, queries):
    near = knn_search(torch.rand(sources, 3, device=device), 2, torch.rand(queries, 3).to(device))
    assert (near.row_splits.tolist(), near.indices.shape) == ([0] * (queries + 1), (0,))
    assert near.query_radius.tolist() == [1] * queries


@pytest.mark.parametrize("spread", [(1, 1, 0), (0, 0, 1), (0, 0, 0)])
def test_flat_collinear_and_point_like_clouds(device, spread):
    batch = (torch.arange(14) == 7).long()  # and a cloud of one point
    assert_exact(pc.Clouds(lattice_points(14) * torch.tensor(spread), batch).to(device), 3)


def test_sources_1_and_a_million_away(device):
    source = torch.tensor([[1e6, 0, 0], [0, 1, 0]], device=device)
    assert rows_of(knn_search(source, 2, torch.zeros(1, 3, device=device))) == [[1, 0]]


def test_distances_whose_squares_overflow_still_give_full_rows(device):
    points = torch.tensor([[0.0, 0, 0], [-3e38, 0, 0], [1, 0, 0]], device=device)
    near = assert_exact(points, 3)
    assert near.query_radius.isfinite().all()


def test_100000_identical_points(real_device):
    near = knn_search(torch.ones(100_000, 3, device=real_device), 16)
    assert (near.indices.view(-1, 16) == torch.arange(16, device=real_device)).all()
    assert (near.query_radius == 1).all()


@pytest.mark.parametrize("shape", ["outlier", "clump", "survey", "elsewhere"])
def test_large_clouds_equal_a_kd_tree(real_device, shape):
    points = centres = torch.randn(30_000, 3, dtype=torch.float64)
    if shape == "outlier":
        points[5] = -1e6
    elif shape == "clump":
        points[::2] *= 1e-3
    elif shape == "survey":
        points += torch.tensor([650_000, 6_860_000, 100])
    else:
        centres = torch.randn(3000, 3, dtype=torch.float64) * 5 + 2
    query = None if centres is points else centres.to(real_device)
    near = knn_search(points.to(real_device), 16, query)
    distances, expected = cKDTree(points.numpy()).query(centres.numpy(), 16)
    np.testing.assert_array_equal(near.indices.view(-1, 16).cpu(), expected)
    np.testing.assert_allclose(near.query_radius.cpu(), distances[:, -1], rtol=1e-14)


def test_a_radius_keeps_the_pairs_of_a_radius_search(real_device):
    clouds = random_clouds(2000, 2, real_device)
    capped, everything = knn_search(clouds, 10**9, radius=0.3), pc.ops.radius_search(clouds, 0.3)
    assert int(everything.row_splits.diff().max()) > 40
    assert list(map(sorted, rows_of(capped))) == list(map(sorted, rows_of(everything)))


def test_3000_neighbours(real_device):
    assert_exact(lattice_points(5000).to(real_device), 3000, lattice_points(4).to(real_device))


def test_rows_past_the_limits_are_refused(real_device, monkeypatch):
    points = torch.rand(20_000, 3, device=real_device)
    with pytest.raises(ValueError, match=r"k is too large.*16,384"):
        knn_search(points, 17_000)
    monkeypatch.setattr(limits, "free_bytes", lambda device: 2**28)
    with pytest.raises(ValueError, match=r"k is too large.*200,000,000 pairs need 0.8 GB"):
        knn_search(points, 10_000)


def test_layers_on_clouds_of_5_and_40_points(real_device):
    clouds = pc.Clouds.from_list([torch.rand(n, 3, device=real_device) for n in (5, 40)])
    near = assert_exact(clouds, 16)
    assert near.row_splits.diff().tolist() == [5] * 5 + [16] * 40
    layer, features = pc.nn.BasisConv(3, 4).to(real_device), torch.randn(45, 3, device=real_device)
    rebuilt = pc.Neighbors.from_edge_index(
        near.to_edge_index(), source=clouds, query=clouds, query_radius=near.query_radius
    )
    results = (output_and_gradients(layer, features, pairs) for pairs in (near, rebuilt))
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected)


@pytest.mark.parametrize("k", [0, -1, 2.0, float("nan"), None, True])
def test_bad_k(k):
    with pytest.raises((ValueError, TypeError), match="k must"):
        knn_search(random_clouds(5), k)


@pytest.mark.parametrize("radius", [0, -1.0, float("nan"), float("inf"), "1"])
def test_bad_radius(radius):
    with pytest.raises((ValueError, TypeError), match="radius must"):
        knn_search(random_clouds(5), 2, radius=radius)


def test_bad_clouds():
    with pytest.raises(ValueError, match="row 1"):
        knn_search(torch.rand(4, 3), 2, torch.tensor([[0, 0, 0], [0, torch.nan, 0]]))
    with pytest.raises(TypeError, match=r"query is torch\.float64"):
        knn_search(random_clouds(5), 2, random_clouds(5, dtype=torch.float64))
    with pytest.warns(UserWarning, match="too coarse"):
        knn_search(torch.rand(9, 3) + 6e6, 2, radius=0.5)
