import math
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

import pointcarlo as pc
from pointcarlo import pyg
from tests.nearest_support import farthest_picks, first_rows, lattice_points, nearest_rows
from tests.support import assert_near, using


def rows_in(edges, count):
    """The lists of sources, from edges that go query after query."""
    assert edges.dtype == torch.int64
    assert (edges[0].diff() >= 0).all()
    return [row.tolist() for row in edges[1].split(edges[0].bincount(minlength=count).tolist())]


def without_self(rows, most):
    return [[j for j in row if j != i][:most] for i, row in enumerate(rows)]


def batches(device, *counts, clouds=3):
    return [torch.randint(clouds, (count,)).to(device) for count in counts]


@pytest.mark.parametrize("columns", [1, 2, 3, 4, 13, 100])
@pytest.mark.parametrize("k", [3, 50])
def test_knn_and_radius_for_any_number_of_columns(real_device, columns, k):
    x, y = (lattice_points(n, columns, reach=8).to(real_device) for n in (300, 90))
    batch_x, batch_y = batches(real_device, 300, 90)
    expected = nearest_rows(x, y, k, batch_x, batch_y)
    assert rows_in(pyg.knn(x, y, k, batch_x, batch_y), 90) == expected
    r = round(6 * math.sqrt(columns)) / 256
    expected = first_rows(x, y, 300, batch_x, batch_y, r)
    assert rows_in(pyg.radius(x, y, r, batch_x, batch_y, 300), 90) == expected
    with warnings.catch_warnings(action="ignore"):
        edges = pyg.radius(x, y, 2 * r, batch_x, batch_y, k)
    assert rows_in(edges, 90) == first_rows(x, y, k, batch_x, batch_y, 2 * r)


@pytest.mark.filterwarnings("ignore:max_num_neighbors")
@pytest.mark.parametrize(("columns", "r"), [(3, 0.75), (5, 1.25)])
def test_a_capped_ball_over_several_passes(device, columns, r, monkeypatch):
    monkeypatch.setattr("pointcarlo.ops.knn.gpu._MOST_SLOTS", 4)
    x, y = (lattice_points(n, columns).to(device) for n in (70, 9))
    batch_x, batch_y = batches(device, 70, 9, clouds=2)
    edges = pyg.radius(x, y, r, batch_x, batch_y, 6)
    assert rows_in(edges, 9) == first_rows(x, y, 6, batch_x, batch_y, r)


@pytest.mark.filterwarnings("ignore:max_num_neighbors")
def test_a_capped_ball_round_everything_is_not_listed_whole(real_device):
    x = torch.rand(300_000, 3, device=real_device)  # all the pairs would fill 360 GB
    found = pyg.radius(x, x, 2.0, max_num_neighbors=4)[1].view(-1, 4)
    assert (found == torch.arange(4, device=real_device)).all()


def test_a_cap_of_zero_gives_no_edges(real_device):
    x = torch.zeros(2, 3, device=real_device)
    assert pyg.radius_graph(x[:1], 1.0, max_num_neighbors=0).shape == (2, 0)
    with pytest.warns(UserWarning, match="max_num_neighbors"):
        assert pyg.radius(x, x, 1.0, max_num_neighbors=0).shape == (2, 0)


@pytest.mark.parametrize(("columns", "dtype"), [(16, torch.float32), (3, torch.float16)])
@pytest.mark.parametrize("cosine", [False, True])
def test_features_that_overflow_keep_their_edges(real_device, columns, dtype, cosine):
    x = lattice_points(50, columns).to(real_device, dtype)
    x[48, 1], x[49] = torch.inf, torch.nan
    rows = rows_in(pyg.knn(x, x, 4, cosine=cosine), 50)
    assert [len(row) for row in rows] == [4] * 50
    assert pyg.knn_graph(x, 4, cosine=cosine).shape == (2, 200)
    if not cosine:
        assert rows[:48] == nearest_rows(x[:48], x[:48], 4)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(("k", "dtype"), [(3, torch.float32), (7, torch.float64)])
def test_tiled_kernels_equal_the_reference(backend, k, dtype, monkeypatch):
    monkeypatch.setattr("pointcarlo.ops.knn.gpu._MOST_SLOTS", 4)
    x, y = (lattice_points(n, 5, reach=2).to(dtype) for n in (80, 70))
    batch_x, batch_y = (torch.arange(80) % 20 == 0) * 2, torch.randint(4, (70,))
    for name in ("reference", backend):
        with using(name) as device:
            edges = pyg.knn(x.to(device), y.to(device), k, batch_x.to(device), batch_y.to(device))
        assert rows_in(edges, 70) == nearest_rows(x, y, k, batch_x, batch_y)


@pytest.mark.parametrize("columns", [3, 6])
@pytest.mark.parametrize("loop", [False, True])
def test_graphs(real_device, columns, loop):
    x = lattice_points(200, columns, reach=2).to(real_device)
    batch = torch.randint(3, (200,))  # PyG moves it to the device too
    batch[:3] = 3
    for function, size, most, r in (
        (pyg.knn_graph, 5, 5, np.inf),
        (pyg.radius_graph, 0.01, 99, 0.01),
    ):
        rows = (nearest_rows if r == np.inf else first_rows)(x, x, 200, batch, batch, r)
        expected = [row[:most] for row in rows] if loop else without_self(rows, most)
        options = {"max_num_neighbors": most} if function is pyg.radius_graph else {}
        edges = function(x, size, batch, loop, **options)
        assert rows_in(edges.flip(0), 200) == expected
        flipped = function(x, size, batch, loop, flow="target_to_source", **options)
        assert torch.equal(flipped, edges.flip(0))


@pytest.mark.parametrize("columns", [3, 4])
def test_ten_identical_points_have_three_others_each(device, columns):
    edges = pyg.knn_graph(torch.ones(10, columns, device=device), 3)
    assert rows_in(edges.flip(0), 10) == without_self([range(10)] * 10, 3)


def test_a_cut_row_keeps_its_first_points_and_warns_once(real_device):
    x = lattice_points(100).to(real_device)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        pyg.radius(x, x, 9.0, max_num_neighbors=100)
        pyg.radius_graph(x, 9.0, max_num_neighbors=99)
        assert not [w for w in caught if w.category is UserWarning]
        edges, graph = pyg.radius(x, x, 9.0), pyg.radius_graph(x, 9.0)
    assert ["max_num_neighbors" in str(w.message) for w in caught].count(True) == 1
    assert rows_in(edges, 100) == [list(range(32))] * 100
    assert rows_in(graph.flip(0), 100) == without_self([range(100)] * 100, 32)


def test_cosine_distance_on_the_corners_of_a_square(device):
    x = torch.tensor([[-1, -1], [-(2.0**70), 2.0**70], [4, 4], [8, -8]], device=device)
    y = torch.tensor([[1, 0.1], [-30, -50]], device=device)
    assert rows_in(pyg.knn(x, y, 3, cosine=True), 2) == [[2, 3, 1], [0, 3, 1]]
    edges = pyg.knn_graph(x, 2, cosine=True, flow="target_to_source")
    assert rows_in(edges, 4) == [[1, 3], [0, 2], [1, 3], [0, 2]]


def test_zeros_are_at_a_right_angle_to_everything(real_device):
    x = torch.tensor([[0.0, 0], [-0.1, 1], [0.1, 1]], device=real_device)
    assert pyg.knn(x, x.new_tensor([[1, 0]]), 3, cosine=True)[1].tolist() == [2, 0, 1]


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float16, 300), (torch.float32, 1000)])
def test_features_far_from_zero(real_device, dtype, offset):
    x = (lattice_points(300, 64) + offset).to(real_device, dtype)
    with torch.autocast(real_device.type, torch.bfloat16):
        assert rows_in(pyg.knn(x, x, 20), 300) == nearest_rows(x, x, 20)


def test_vectors_integers_and_mixed_types(real_device):
    x = torch.tensor([2**40, 2**40 + 3, 2**40 + 1], device=real_device)
    assert pyg.knn(x, x[:1], 3).tolist() == [[0, 0, 0], [0, 2, 1]]
    assert pyg.nearest(x[:1].float(), x.flip(0).double()).tolist() == [2]


def test_numbers_may_be_tensors_and_the_radius_infinite(real_device):
    x, two = lattice_points(20).to(real_device), torch.tensor(2)
    assert torch.equal(pyg.knn_graph(x, two, batch_size=two), pyg.knn_graph(x, 2))
    assert torch.equal(pyg.radius_graph(x, two / 4), pyg.radius_graph(x, 0.5))
    assert pyg.radius_graph(x, math.inf).shape == (2, 20 * 19)
    assert len(pyg.fps(x, ratio=two / 8)) == 5


@pytest.mark.parametrize("columns", [2, 5])
def test_nearest(device, columns):
    x, y = (lattice_points(n, columns).to(device) for n in (20, 30))
    batch_x, batch_y = batches(device, 20, 30, clouds=2)
    expected = nearest_rows(y, x, 1, batch_y, batch_x)
    assert pyg.nearest(x, y, batch_x, batch_y)[:, None].tolist() == expected


@pytest.mark.parametrize("columns", [2, 3, 5])
def test_knn_interpolate(real_device, columns):
    pos_x, pos_y = (torch.rand(n, columns, device=real_device) for n in (40, 25))
    pos_y[0], (batch_x, batch_y) = pos_x[0], batches(real_device, 40, 25, clouds=2)
    batch_y[0], x = batch_x[0], torch.randn(40, 13, device=real_device, requires_grad=True)
    rows = torch.tensor(nearest_rows(pos_x, pos_y, 3, batch_x, batch_y), device=real_device)
    weights = 1 / (pos_x[rows] - pos_y[:, None]).square().sum(2, keepdim=True).clamp(min=1e-16)
    expected = (x[rows] * weights).sum(1) / weights.sum(1)
    out = pyg.knn_interpolate(x, pos_x, pos_y, batch_x, batch_y)
    assert_near(out, expected)
    assert_near(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (out, expected)))


def test_a_cloud_with_queries_and_no_sources_is_named(real_device):
    x, batch = torch.rand(4, 3, device=real_device), torch.tensor([0, 0, 2, 2], device=real_device)
    with pytest.raises(ValueError, match="cloud 1 has rows in x, but none in y"):
        pyg.nearest(x, x, batch // 2, batch)
    with pytest.raises(ValueError, match="cloud 1 has rows in pos_y, but none in pos_x"):
        pyg.knn_interpolate(x, x, x, batch, batch // 2)
    with pytest.raises(ValueError, match="cloud 0 has rows in x, but none in y"):
        pyg.nearest(x, x[:0])


@pytest.mark.parametrize("columns", [1, 3, 7])
def test_fps(device, columns):
    x, (batch,) = lattice_points(150, columns, reach=3).to(device), batches(device, 150, clouds=2)
    picks = pyg.fps(x, batch * 2, 0.0625, random_start=False)
    assert picks.tolist() == farthest_picks(x, lambda n: math.ceil(n / 16), batch)


def test_fps_counts_in_float32(real_device):
    # 0.3 × 50 rounds to more than 15 in float32, and 0.07 × 100 to more than 7 in float64.
    sizes = [
        len(pyg.fps(torch.rand(n, 2, 2).to(real_device), None, r))
        for n, r in ((50, 0.3), (100, 0.07))
    ]
    assert sizes == [16, 7]


def test_random_starts_follow_torchs_seed(real_device):
    x, batch = torch.rand(800, 3).to(real_device), torch.arange(800, device=real_device) // 100
    first, second = pyg.fps(x, batch, 0.01), pyg.fps(x, batch, 0.01)
    assert (first // 100).tolist() == list(range(8))
    assert len((first % 100).unique()) > 1
    assert not torch.equal(first, second)
    torch.manual_seed(0)
    torch.rand(800, 3)
    assert torch.equal(pyg.fps(x, batch, 0.01), first)


def test_voxel_grid(real_device):
    pos = torch.tensor([[0.0, 0], [11, 9], [2, 8], [2, 2], [8, 3]], device=real_device)
    batch = torch.tensor([0, 0, 0, 1, 1], device=real_device)
    assert pyg.voxel_grid(pos, 5).tolist() == [0, 5, 3, 0, 1]
    assert pyg.voxel_grid(pos, 5, batch).tolist() == [0, 5, 3, 6, 7]
    assert pyg.voxel_grid(pos, [5, 10], batch, -1, [18, 14]).tolist() == [0, 6, 0, 8, 9]
    assert pyg.voxel_grid(pos[:, 0] - 0.9, torch.tensor(1.5)).tolist() == [0, 7, 1, 1, 5]
    assert pyg.voxel_grid(pos, 5, start=1, end=11).tolist() == [0, 5, 3, 0, 1]
    with pytest.warns(UserWarning, match="outside start and end"):
        assert pyg.voxel_grid(pos, 5, start=5, end=11).tolist() == [-3, 1, 0, 0, 0]
    with pytest.raises(ValueError, match="size is too small"):
        pyg.voxel_grid(pos, 1e-12)


@pytest.mark.parametrize("columns", [3, 5])
def test_no_points(real_device, columns):
    x = torch.rand(3, columns, device=real_device)
    none, batch = x[:0], torch.zeros(0, dtype=torch.int64, device=real_device)
    edges = pyg.knn(x, none, 2), pyg.knn(none, x, 2, cosine=True), pyg.radius(none, x, 1.0, batch)
    edges += pyg.knn_graph(none, 2, batch), pyg.radius_graph(none, 1.0), pyg.knn_graph(x[:1], 2)
    assert {pairs.shape for pairs in edges} == {(2, 0)}
    rows = pyg.fps(none, batch), pyg.nearest(none, x), pyg.voxel_grid(none, 1.0)
    assert {(indices.shape, indices.dtype) for indices in rows} == {((0,), torch.int64)}
    assert pyg.knn_interpolate(x, x, none).shape == (0, columns)


X = torch.arange(20.0).view(4, 5)
BROKEN = X.where(X != 14, torch.nan)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pyg.knn(X[:, 2:], BROKEN[:, 2:], 2), "y must be finite, but row 2"),
        (lambda: pyg.fps(BROKEN), "x must be finite, but row 2"),
        (lambda: pyg.voxel_grid(X / 0, 1.0), "pos must be finite, but row 0"),
        (lambda: pyg.knn(X, X[:, :3], 2), r"y must have shape \[M, 5\]"),
        (lambda: pyg.knn(X.tolist(), X, 2), "x must be a Tensor"),
        (lambda: pyg.knn(X[:, :0], X, 2), "x must have at least one column"),
        (lambda: pyg.knn(X, X, 0), "k must be at least 1"),
        (lambda: pyg.knn(X, X, 2, torch.zeros(3).long()), r"batch_x must have shape \[4\]"),
        (lambda: pyg.knn_graph(X, 2, torch.arange(4) - 1), "batch of x holds -1"),
        (lambda: pyg.knn_graph(X, 2, torch.arange(4), batch_size=2), r"holds 3.*\[0, 2\)"),
        (lambda: pyg.knn_graph(X, 2, flow="up"), "flow must be"),
        (lambda: pyg.radius(X, X, math.nan), "r must be positive"),
        (lambda: pyg.radius_graph(X, 1.0, max_num_neighbors=-1), "max_num_neighbors must be"),
        (lambda: pyg.fps(X, ratio=0), "ratio must be"),
        (lambda: pyg.fps(X, ratio=torch.ones(2)), "ratio has 2 values, but there are 1 clouds"),
        (lambda: pyg.knn_interpolate(X[:3], X, X), r"x must have shape \[4, C\]"),
        (lambda: pyg.voxel_grid(X, [1, -1]), "size must be positive"),
        (lambda: pyg.voxel_grid(X, 1, start=3, end=1), "start and end must"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_importing_leaves_pyg_alone():
    code = "import sys, pointcarlo.pyg; assert 'torch_geometric' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert pc.pyg is pyg
