"""What every operator promises, for the nearest and farthest points, pooling and `pyg`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

import pointcarlo as pc
from pointcarlo import pyg
from tests.support import assert_near, assert_same_bits, needs_gpu, random_clouds


def find_and_sample(clouds):
    points, batch = clouds.points, clouds.batch
    wide = torch.cat([points, points.flip(1).square()], 1)
    near, cells = pc.ops.knn_search(clouds, 3), pc.ops.grid_pool(clouds, 0.2)
    between = pc.ops.knn_search(clouds, 3, cells.query, radius=0.3)
    return [
        near.indices,
        near.query_radius,
        between.to_edge_index(),
        cells.query.points,
        pc.ops.farthest_sample(clouds, ratio=0.1, seed=1),
        pyg.knn_graph(wide, 3, batch),
        pyg.radius(points, points[::2], 0.05, batch, batch[::2]),
        pyg.fps(wide, batch, 0.02, random_start=False),
        pyg.nearest(points * 0.9, points, batch, batch),
        pyg.knn_interpolate(wide, points, points * 0.9, batch, batch),
        pyg.voxel_grid(points, 0.2, batch),
    ]


def test_compiled_once_for_all_sizes(real_device):
    torch.compiler.reset()
    compiled = torch.compile(find_and_sample, fullgraph=True, dynamic=True, backend="aot_eager")
    for count, num_clouds in ((100, 2), (137, 2), (2500, 7)):
        clouds = random_clouds(count, num_clouds, real_device)
        with torch.compiler.set_stance("default" if count == 100 else "fail_on_recompile"):
            assert_same_bits(compiled(clouds), find_and_sample(clouds))


def test_registered_operators(real_device):
    clouds, query = random_clouds(30, 2, real_device), random_clouds(7, 3, real_device)
    sources, queries = (clouds.points, clouds.batch), (query.points, query.batch)
    calls = [
        ("knn_search", (*sources, 2, None, None, 0, 3, None)),
        ("knn_search", (*sources, 2, *queries, 3, 3, 0.4)),
        ("farthest_sample", (*sources, 2, 4, None, None)),
        ("pyg_search", (*sources, *queries, None, 3, None, *[False] * 4, "x", "y")),
        ("pyg_fps", (*sources, None, [0.5], torch.tensor(1))),
        ("pyg_voxel_grid", (*sources, clouds.points.new_ones(3), None, None)),
    ]
    for name, arguments in calls:
        operator, checks = getattr(torch.ops.pointcarlo, name), ("test_schema", "test_faketensor")
        results = torch.library.opcheck(operator.default, arguments, test_utils=checks)
        assert set(results.values()) == {"SUCCESS"}


def test_under_torch_func_grad(real_device):
    clouds = random_clouds(60, 2, real_device)

    def loss(points):
        return sum(x.square().sum() for x in find_and_sample(pc.Clouds(points, clouds.batch)))

    points = clouds.points.clone().requires_grad_()
    assert_near(torch.func.grad(loss)(clouds.points), torch.autograd.grad(loss(points), points)[0])


def test_transposed_sliced_and_expanded_tensors(real_device):
    x = torch.rand(7, 200, device=real_device).T[::2]
    batch = torch.zeros(1, dtype=torch.int64, device=real_device).expand(100)

    def run(x, batch):
        return [
            *(pyg.knn(rows, rows[::3], 3, batch, batch[::3]) for rows in (x, x[:, 2:5])),
            *(pyg.fps(rows, batch, random_start=False) for rows in (x, x[:, 2:5])),
            *find_and_sample(pc.Clouds(x[:, :3], batch)),
        ]

    assert_same_bits(run(x, batch), run(x.contiguous(), batch.contiguous()))


def test_a_cloud_alone_and_beside_another(real_device):
    points = torch.rand(300, 3, device=real_device)
    alone, both = pc.Clouds(points), pc.Clouds.from_list([points[:77] * 2, points])
    near, beside = (pc.ops.knn_search(clouds, 3) for clouds in (alone, both))
    assert torch.equal(near.indices, beside.indices[3 * 77 :] - 77)
    picks, beside = (pc.ops.farthest_sample(clouds, 20, seed=5) for clouds in (alone, both))
    assert torch.equal(picks, beside[20:] - 77)


def test_one_and_two_threads():
    clouds, before, results = random_clouds(12_000, 12), torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            results.append([*find_and_sample(clouds), pc.ops.farthest_sample(clouds, 500)])
    finally:
        torch.set_num_threads(before)
    assert_same_bits(*results)


def test_two_python_threads_at_once(real_device):
    clouds = random_clouds(2000, 2, real_device)
    expected = find_and_sample(clouds)
    with ThreadPoolExecutor(2) as pool:
        for results in pool.map(find_and_sample, [clouds] * 4):
            assert_same_bits(results, expected)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork", "ignore:This DataLoader will create")
def test_the_parent_and_then_two_forked_workers():
    clouds = random_clouds(2000, 2)
    expected = find_and_sample(clouds)
    options = {"num_workers": 2, "collate_fn": find_and_sample, "multiprocessing_context": "fork"}
    for results in DataLoader([clouds] * 2, None, timeout=120, **options):
        assert_same_bits(results, expected)


@needs_gpu
def test_a_side_stream_finds_what_the_cpu_finds():
    clouds, stream = random_clouds(12_000, 2), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        results = [result.cpu() for result in find_and_sample(clouds.to("cuda"))]
    for result, wanted in zip(results, find_and_sample(clouds), strict=True):
        assert_near(result, wanted, 1e-6 if result.is_floating_point() else 0)


@needs_gpu
def test_tensors_on_two_devices():
    x = torch.rand(5, 3)
    with pytest.raises(ValueError, match="query is on cpu"):
        pc.ops.knn_search(x.cuda(), 2, x)
    with pytest.raises(ValueError, match="y is on cpu"):
        pyg.knn(x.cuda(), x, 2)
    with pytest.raises(ValueError, match="batch is on cpu"):
        pyg.fps(x.cuda(), torch.zeros(5, dtype=torch.int64))
