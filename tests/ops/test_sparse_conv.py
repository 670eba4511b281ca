"""The sparse convolution and its maps, against dense torch and against loops over a dictionary."""

import itertools
import pickle
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

import pointcarlo as pc
from pointcarlo.ops import Voxels, sparse_conv, sparse_pool, strided_map, submanifold_map
from pointcarlo.ops.runtime import dispatch
from tests.support import (
    assert_near,
    assert_same_bits,
    interpreted,
    needs_gpu,
    output_and_gradients,
    random_voxels,
    using,
)


def sites(voxels):
    return voxels.batch.cpu(), *voxels.cells.cpu().T


def dense(features, voxels, shape):
    grid = features.new_zeros(voxels.num_clouds, *shape, features.shape[1])
    return grid.index_put(sites(voxels), features, accumulate=True).movedim(-1, 1)


def leaves(kernel_map, inputs=3, outputs=5, dtype=torch.float32):
    shapes = (
        (len(kernel_map.source), inputs),
        (outputs, *kernel_map.kernel_size, inputs),
        (outputs,),
    )
    device = kernel_map.source.cells.device
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


def with_gradients(function, tensors):
    out = function(*tensors)
    grad_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return [out.detach(), *torch.autograd.grad(out, tensors, grad_out.to(out))]


def convolved(kernel_map, tensors):
    return with_gradients(lambda x, w, b: sparse_conv(x, kernel_map, w, b), tensors)


def assert_convolves_as(definition, kernel_map, *channels, dtype=torch.float32, tolerance=1e-5):
    tensors = leaves(kernel_map, *channels, dtype=dtype)
    exact = [tensor.detach().cpu().double().requires_grad_() for tensor in tensors]
    results = convolved(kernel_map, tensors)
    for result, wanted in zip(results, with_gradients(definition, exact), strict=True):
        assert result.dtype == dtype
        assert_near(result, wanted, tolerance)


def by_pairs(pairs, count):
    """The convolution on a list of (output row, tap, input row)."""
    outputs, taps, inputs = torch.tensor(pairs).T

    def convolve(features, weight, bias):
        terms = torch.einsum("opc,pc->po", weight.flatten(1, -2)[:, taps], features[inputs])
        return bias.expand(count, -1).index_add(0, outputs, terms)

    return convolve


def submanifold_pairs(voxels, size):
    rows, lowest, pairs = torch.stack(sites(voxels), 1).tolist(), {}, []
    for row, site in enumerate(rows):
        lowest.setdefault(tuple(site), row)
    for tap, steps in enumerate(itertools.product(*(range(-(k // 2), k - k // 2) for k in size))):
        for row, (cloud, *cell) in enumerate(rows):
            site = (cloud, *(x + step for x, step in zip(cell, steps, strict=True)))
            if site in lowest:
                pairs.append((row, tap, lowest[site] if any(steps) else row))
    return pairs


@pytest.mark.parametrize(
    ("shape", "size", "dilation"),
    [
        ((6, 5, 7), (3, 3, 3), (1, 1, 1)),
        ((5, 5, 4), (5, 3, 3), (1, 1, 1)),
        ((5, 6, 9), (1, 3, 3), (1, 2, 3)),
        ((12, 13), (3, 5), (2, 1)),
        ((90,), (7,), (2,)),
    ],
)
def test_submanifold_is_dense_torch_at_the_voxels(device, shape, size, dilation):
    voxels = random_voxels(70, shape, device)
    convolve = getattr(F, f"conv{len(shape)}d")

    def definition(features, weight, bias):
        grid = dense(features, voxels, shape)
        return convolve(grid, weight.movedim(-1, 1), bias, 1, "same", dilation).movedim(1, -1)[
            sites(voxels)
        ]

    kernel_map = submanifold_map(voxels, size, dilation=dilation)
    assert kernel_map.query is voxels
    assert_convolves_as(definition, kernel_map)


STRIDED = [
    ((7, 6, 5), 2, 2, 0, 1),
    ((7, 6, 5), 3, 2, 1, 1),
    ((5, 8, 9), (3, 1, 2), (1, 2, 3), (0, 0, 2), (1, 1, 2)),
    ((11, 14), (2, 3), (4, 2), (3, 1), (2, 2)),
    ((12, 9), 3, 1, 1, 1),
]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("shape", "size", "stride", "padding", "dilation"), STRIDED)
def test_strided_is_dense_torch(device, shape, size, stride, padding, dilation, transposed):
    voxels = random_voxels(30, shape, device, repeats=5)
    settings = {"stride": stride, "padding": padding, "dilation": dilation}
    name = f"conv_transpose{len(shape)}d" if transposed else f"conv{len(shape)}d"

    def on_the_grid(features, weight, bias=None):
        weight = weight.movedim(-1, 0 if transposed else 1)
        grid = getattr(F, name)(dense(features, voxels, shape), weight, bias, **settings)
        return grid.movedim(1, -1)

    sizes = (size,) * len(shape) if isinstance(size, int) else size
    reached = on_the_grid(torch.ones(len(voxels), 1), torch.ones(1, *sizes, 1))[..., 0]
    kernel_map = strided_map(
        voxels, size, **settings, shape=reached.shape[1:], transposed=transposed
    )
    assert torch.equal(torch.stack(sites(kernel_map.query), 1), reached.nonzero())
    assert_convolves_as(lambda *tensors: on_the_grid(*tensors)[sites(kernel_map.query)], kernel_map)


def test_the_inverse_restores_the_voxels_and_a_dropped_one_gets_the_bias(device):
    voxels = random_voxels(60, (7, 6, 5), device, repeats=6)
    down = strided_map(voxels, 2, 2, shape=(3, 3, 2))
    up = down.transpose()
    assert (up.source, up.query) == (down.query, voxels)
    assert (voxels.cells[:, 0] == 6).any()

    def definition(features, weight, bias):
        grid = dense(features, down.query, (4, 3, 3))
        grid = F.conv_transpose3d(grid, weight.movedim(-1, 0), bias, 2)
        return grid.movedim(1, -1)[sites(voxels)]

    assert_convolves_as(definition, up)


def test_without_a_shape_no_voxel_is_lost(device):
    voxels = random_voxels(60, (7, 5, 5), device, lower=-3)
    down = strided_map(voxels)
    halved = torch.cat([voxels.batch[:, None], voxels.cells // 2], 1).cpu()
    expected, counts = halved.unique(dim=0, return_counts=True)
    assert torch.equal(torch.stack(sites(down.query), 1), expected)
    ones = torch.ones(60, 1, device=device)
    assert sparse_pool(ones, down, "sum")[:, 0].tolist() == counts.tolist()


@pytest.mark.parametrize(
    ("size", "repeats"), [((3, 3, 3), 25), ((1, 3, 3), 0), ((2, 3, 4), 0), ((2, 1, 3), 25)]
)
def test_duplicates_read_themselves_and_the_lowest_row_of_other_cells(device, size, repeats):
    voxels = random_voxels(50, (4, 4, 5), device, repeats=repeats, lower=-2)
    kernel_map, pairs = submanifold_map(voxels, size), submanifold_pairs(voxels, size)
    assert_convolves_as(by_pairs(pairs, len(voxels)), kernel_map)
    swapped = [pair[::-1] for pair in pairs]
    assert_convolves_as(by_pairs(swapped, len(voxels)), kernel_map.transpose())


@pytest.mark.parametrize("dims", [1, 3])
def test_the_gpu_finds_one_repeat_among_many_voxels_and_no_false_one(dims):
    """A false one would cost a second wait, and a missed one would give wrong gradients."""
    with using("gpu") as device:
        count = 1500 if interpreted(device) else 300_000
        voxels = random_voxels(count, (count,) if dims == 1 else (90, 70, 30), device, lower=-9)
        measure = dispatch.kernels("voxels", voxels.cells).measure
        columns = torch.stack(sites(voxels), 1)
        lower, upper = (side.tolist() for side in columns.aminmax(dim=0))
        assert measure(voxels.cells, voxels.batch)[2:] == (lower, upper, False)
        for row, copied in [(0, count - 1), (1, 0), *torch.randperm(count)[:6].view(3, 2)]:
            cells, batch = voxels.cells.clone(), voxels.batch.clone()
            cells[row], batch[row] = cells[copied], batch[copied]
            assert measure(cells, batch).may_repeat


@pytest.mark.parametrize(
    ("inputs", "outputs", "dtype", "tolerance"),
    [
        (1, 1, torch.float32, 1e-6),
        (6, 32, torch.float16, 1e-3),
        (100, 13, torch.float32, 1e-6),
        (96, 96, torch.bfloat16, 1e-2),
        (136, 272, torch.float16, 1e-3),
    ],
)
def test_widths_and_types(kernel_device, inputs, outputs, dtype, tolerance):
    voxels = random_voxels(140, (9, 12), kernel_device)
    definition = by_pairs(submanifold_pairs(voxels, (1, 3)), 140)
    settings = {"dtype": dtype, "tolerance": tolerance}
    assert_convolves_as(definition, submanifold_map(voxels, (1, 3)), inputs, outputs, **settings)


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_pooling_counts_every_row_in_the_window_and_no_empty_cell(device, reduce):
    voxels = random_voxels(40, (6, 7), device, repeats=9, lower=-2)
    down = strided_map(voxels, 3, 2)
    features = (torch.randn(49, 3) - 3).to(device).requires_grad_()
    is_near = ((down.query.cells[:, None] * 2 - voxels.cells).abs() <= 1).all(2)
    is_near &= down.query.batch[:, None] == voxels.batch

    def definition(values, windows):
        return torch.stack(
            [getattr(values[row], reduce.replace("max", "amax"))(0) for row in windows]
        )

    for kernel_map, windows in ((down, is_near), (down.transpose(), is_near.T)):
        results = with_gradients(lambda x, m=kernel_map: sparse_pool(x, m, reduce), [features])
        expected = with_gradients(lambda x, w=windows: definition(x, w), [features])
        for result, wanted in zip(results, expected, strict=True):
            assert_near(result, wanted)
        features = torch.randn_like(results[0]).requires_grad_()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_points_go_to_their_voxels_and_back(device, dtype):
    origin = torch.tensor([650_000, 6_860_000, 0] if dtype == torch.float64 else [0, 0, 0])
    points, batch = torch.randn(90, 3, dtype=dtype) / 2 + origin, torch.randint(2, (90,)) * 2
    voxels, members = pc.ops.voxelize(pc.Clouds(points, batch, num_clouds=4).to(device), 0.7)
    cells = torch.cat([batch[:, None], (points.double() / 0.7).floor().long()], 1)
    expected, inverse = cells.unique(dim=0, return_inverse=True)
    assert torch.equal(torch.stack(sites(voxels), 1), expected)
    assert voxels.num_clouds == 4
    assert members.offsets().abs().max() <= 0.35001
    features = torch.randn(90, 2)
    means = pc.ops.aggregate(features.to(device), members, "mean")
    wanted = torch.stack([features[inverse == row].mean(0) for row in range(len(voxels))])
    assert_near(means, wanted)
    assert_near(pc.ops.aggregate(means, pc.ops.transpose_neighbors(members)[0]), wanted[inverse])


@pytest.mark.parametrize("count", [0, 1])
def test_no_voxels_and_one(device, count):
    voxels = Voxels(torch.ones(count, 3, dtype=torch.int32, device=device), num_clouds=3)
    nowhere = strided_map(voxels, 1, 2)
    assert len(nowhere.query) == 0
    assert len(pc.ops.voxelize(torch.ones(count, 3, device=device), 0.5)[0]) == count
    for kernel_map, tap in ((submanifold_map(voxels), 13), (strided_map(voxels), 7)):
        features, weight, bias = tensors = leaves(kernel_map)
        out, *grads = convolved(kernel_map, tensors)
        assert_near(out, features @ weight.flatten(1, 3)[:, tap].T + bias)
        assert [bool(grad.any()) for grad in grads] == [count > 0] * 3
        assert sparse_pool(features, kernel_map).shape == (count, 3)
    assert not convolved(nowhere, leaves(nowhere))[1].any()
    tensors = leaves(nowhere.transpose())
    assert torch.equal(convolved(nowhere.transpose(), tensors)[0], tensors[2].expand(count, -1))


def test_far_cells_do_not_wrap_and_a_cloud_ignores_the_others(kernel_device):
    alone = random_voxels(40, (4, 4, 4), kernel_device, num_clouds=1)
    far = torch.tensor([[-(2**20), 2**20, 2**19]], device=kernel_device)
    cells = torch.cat([alone.cells, far, alone.cells + 1]) + 2**33
    batch = (torch.arange(81, device=kernel_device) > 40) * 2
    among = submanifold_map(Voxels(cells.T.contiguous().T, batch))
    features, weight, bias = leaves(among)
    expected = sparse_conv(features[:40], submanifold_map(alone), weight, bias)
    # The interpreter's products are NumPy's, which round a row by its place in the matrix.
    tolerance = 1e-6 if interpreted(kernel_device) else 0
    assert_near(sparse_conv(features, among, weight, bias)[:40], expected, tolerance)
    halved = torch.cat([batch[:, None], cells // 2], 1).unique(dim=0).cpu()
    assert torch.equal(torch.stack(sites(strided_map(among.source).query), 1), halved)


def test_strided_tensors_and_expanded_gradients(kernel_device):
    kernel_map = submanifold_map(random_voxels(40, (8, 8), kernel_device))
    tensors = leaves(kernel_map, 8, 8)
    views = [torch.stack([t, t], -1).detach()[..., 1].requires_grad_() for t in tensors]
    out = sparse_conv(views[0], kernel_map, *views[1:])
    plain = sparse_conv(tensors[0], kernel_map, *tensors[1:])
    expected = torch.autograd.grad(plain, tensors, torch.ones_like(plain))
    assert_same_bits([out, *torch.autograd.grad(out.sum(), views)], [plain, *expected])


def test_autocast_keeps_the_weights_gradient_in_float32(kernel_device):
    kernel_map = submanifold_map(random_voxels(40, (8, 8), kernel_device))
    tensors = leaves(kernel_map)
    expected = convolved(kernel_map, tensors)
    with torch.autocast(kernel_device.type, torch.bfloat16):
        results = convolved(kernel_map, tensors)
    assert [result.dtype for result in results] == [torch.bfloat16, *[torch.float32] * 3]
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted, 1e-2)


def test_nan_reaches_only_the_rows_that_read_it(kernel_device):
    voxels = random_voxels(60, (8, 8), kernel_device)
    kernel_map = submanifold_map(voxels)
    features, weight, bias = leaves(kernel_map)
    features.data[0, 0] = torch.nan
    readers = sorted(row for row, _, source in submanifold_pairs(voxels, (3, 3)) if source == 0)
    out = sparse_conv(features, kernel_map, weight, bias)
    assert out.isnan().any(1).nonzero()[:, 0].tolist() == readers


@pytest.mark.parametrize("build", [submanifold_map, strided_map])
def test_second_derivatives(real_device, build):
    kernel_map = build(random_voxels(8, (3, 3), real_device, repeats=2))
    tensors = leaves(kernel_map, 2, 2, torch.float64)

    def convolve(features, weight, bias):
        return sparse_conv(features, kernel_map, weight, bias)

    assert torch.autograd.gradcheck(convolve, tensors, fast_mode=True)
    assert torch.autograd.gradgradcheck(convolve, tensors, fast_mode=True)


@pytest.mark.parametrize(
    "build",
    [submanifold_map, lambda v: submanifold_map(v, 5), lambda v: strided_map(v, 3, 2).transpose()],
)
@pytest.mark.parametrize("repeats", [0, 3000])
def test_many_voxels_give_the_reference_and_equal_bits(real_device, build, repeats, request):
    voxels = random_voxels(9000, (40, 50, 12), real_device, repeats=repeats)
    kernel_map = build(voxels)
    tensors = leaves(kernel_map, 20, 24)
    results = convolved(kernel_map, tensors)
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(2 if threads == 1 else 1)
    assert_same_bits(convolved(build(Voxels(voxels.cells, voxels.batch)), tensors), results)
    torch.set_num_threads(threads)
    with using("reference"):
        again = build(Voxels(voxels.cells.cpu(), voxels.batch.cpu()))
        expected = convolved(again, [t.detach().cpu().requires_grad_() for t in tensors])
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted, 2e-6)


def test_a_cell_with_70000_rows_has_a_finite_mean_and_a_right_sum(real_device):
    cells = torch.zeros(70_001, 3, dtype=torch.int16, device=real_device)
    cells[-1] = 5
    down, ones = strided_map(Voxels(cells)), torch.ones(70_001, 1, device=real_device)
    assert sparse_pool(ones.half(), down, "mean").tolist() == [[1], [1]]
    assert sparse_conv(ones, down, ones.new_ones(1, 2, 2, 2, 1)).tolist() == [[70_000], [1]]


@needs_gpu
def test_more_than_2_to_the_31_features():
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("needs 30 GB on the GPU")
    count, channels = 2**23 + 1000, 256
    kernel_map = submanifold_map(Voxels(torch.arange(count, device="cuda")[:, None]))
    features = torch.zeros(count, channels, dtype=torch.float16, device="cuda")
    features[-1] = 1
    weight = torch.ones(channels, 3, channels, device="cuda", requires_grad=True)
    out = sparse_conv(features, kernel_map, weight)
    assert out[:, -1].nonzero()[:, 0].tolist() == [count - 2, count - 1]
    assert torch.autograd.grad(out, weight, features)[0].sum((0, 2)).tolist() == [0, 256**2, 0]


@needs_gpu
def test_a_side_stream_a_cuda_graph_and_two_devices():
    kernel_map = strided_map(random_voxels(5000, (30, 30, 9), "cuda", repeats=50), 3)
    features, weight, bias = tensors = leaves(kernel_map)
    grad_out = torch.randn(len(kernel_map.query), 5, device="cuda")

    def run():
        out = sparse_conv(features, kernel_map, weight, bias)
        return [out.detach(), *torch.autograd.grad(out, tensors, grad_out)]

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        results = run()
    features.data.normal_()
    graph.replay()
    assert_same_bits(results, run())
    with pytest.raises(ValueError, match="weight is on cpu, but features is on cuda"):
        sparse_conv(features, kernel_map, weight.cpu())


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_maps_from_forked_workers_inference_mode_and_two_threads(real_device):
    voxels = random_voxels(900, (12, 12, 9), repeats=9)
    kernel_map = strided_map(voxels.to(real_device))
    tensors = leaves(kernel_map)
    expected = convolved(kernel_map, tensors)
    options = {"num_workers": 2, "collate_fn": strided_map, "multiprocessing_context": "fork"}
    maps = [
        built.to(real_device) for built in DataLoader([voxels] * 2, None, timeout=120, **options)
    ]
    with torch.inference_mode():
        maps.append(strided_map(Voxels(voxels.cells, voxels.batch).to(real_device)))
    with ThreadPoolExecutor(2) as pool:
        for results in pool.map(lambda built: convolved(built, tensors), [*maps, *maps]):
            assert_same_bits(results, expected)


def test_a_map_moves_from_the_cpu_to_the_triton_kernels_and_back():
    kernel_map = submanifold_map(random_voxels(30, (5, 6), repeats=3), (2, 3)).transpose()
    tensors = leaves(kernel_map)
    expected = convolved(kernel_map, tensors)
    with using("gpu") as device:
        moved = kernel_map.to(device).to(device)
        results = convolved(moved, [t.detach().to(device).requires_grad_() for t in tensors])
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted)
    assert_same_bits(convolved(moved.to("cpu"), tensors), expected)


@needs_gpu
def test_new_voxels_wait_once_and_their_map_and_layer_never(request):
    voxels = random_voxels(5000, (30, 30, 9), "cuda")
    tensors, grad_out = leaves(submanifold_map(voxels)), torch.randn(5000, 5, device="cuda")
    request.addfinalizer(lambda: torch.cuda.set_sync_debug_mode("default"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        kernel_map = submanifold_map(Voxels(voxels.cells, voxels.batch))
        torch.autograd.grad(sparse_conv(tensors[0], kernel_map, *tensors[1:]), tensors, grad_out)
    assert sum("called a synchronizing" in str(each.message) for each in caught) == 1


def test_the_layer_starts_as_torchs_does():
    layer, torchs = pc.nn.SparseConv(40, 50, (3, 5)), torch.nn.Conv2d(40, 50, (3, 5))
    assert layer.weight.movedim(-1, 1).shape == torchs.weight.shape
    assert_near(layer.weight.std(), torchs.weight.std(), 0.02)
    kernel_map, features = submanifold_map(random_voxels(9, (4, 4)), (3, 5)), torch.randn(9, 40)
    expected = sparse_conv(features, kernel_map, layer.weight, layer.bias)
    assert torch.equal(layer(features, kernel_map), expected)
    assert pc.nn.SparseConv(1, 1, bias=False).state_dict().keys() == {"weight"}


CELLS = torch.tensor([[0, 0, 0], [0, 0, 1]])


def convolve_ones(*shape, dtype=torch.float32, kernel_size=3):
    kernel_map = submanifold_map(Voxels(CELLS), kernel_size)
    return pc.nn.SparseConv(2, 2)(torch.ones(shape, dtype=dtype), kernel_map)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Voxels(CELLS.float()), "cells must be .*int64, not torch.float32"),
        (lambda: Voxels(CELLS.repeat(1, 2)), "cells must have 1 to 3 columns, not 6"),
        (lambda: Voxels(CELLS, torch.tensor([0, -1])), "must not be negative, but one is -1"),
        (lambda: Voxels(CELLS, torch.tensor([0, 2]), num_clouds=2), "holds the id 2"),
        (lambda: Voxels(torch.tensor([[0] * 3, [2**21] * 3])), r"limit is 2\*\*62 cells"),
        (lambda: Voxels(CELLS - 2**62), r"within 2\*\*40 cells of the origin"),
        (lambda: pc.ops.voxelize(torch.eye(3).double(), 1e-9), r"limit is 2\*\*62 cells"),
        (lambda: pc.ops.voxelize(torch.eye(3), 0), "cell_size must be positive"),
        (lambda: submanifold_map(CELLS), "voxels must be a Voxels"),
        (lambda: submanifold_map(Voxels(CELLS), 0), "kernel_size must be at least 1"),
        (lambda: submanifold_map(Voxels(CELLS), 17), "4,913 taps; the limit is 4,096"),
        (lambda: submanifold_map(Voxels(CELLS), (3, 3)), "kernel_size must be one number or 3"),
        (lambda: strided_map(Voxels(CELLS), stride=1.5), "stride must be an integer"),
        (lambda: strided_map(Voxels(CELLS), padding=-1), "padding must be at least 0"),
        (lambda: strided_map(Voxels(CELLS), dilation=2**21), "dilation must be at most"),
        (lambda: convolve_ones(3, 2), r"features must have shape \[2, C\], not \[3, 2\]"),
        (lambda: convolve_ones(2, 3), r"features must have shape \[2, 2\], not \[2, 3\]"),
        (lambda: convolve_ones(2, 2, dtype=torch.float64), "but weight is torch.float32"),
        (lambda: convolve_ones(2, 2, kernel_size=5), r"kernel size \(5, 5, 5\), but the layer"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_map_that_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr("pointcarlo.ops.search.limits.free_bytes", lambda _: 2**28)
    voxels = random_voxels(20_000, (40, 40, 40))
    for build in (submanifold_map, lambda *arguments: strided_map(*arguments, 1)):
        with pytest.raises(ValueError, match="kernel_size is too large"):
            build(voxels, 15)


def test_a_map_pickles_under_public_names_alone():
    kernel_map = pc.ops.strided_map(random_voxels(30, (4, 4, 4), repeats=3)).transpose()
    stored = pickle.dumps(kernel_map)
    assert set(re.findall(rb"pointcarlo[\w.]*", stored)) == {b"pointcarlo.ops"}
    features, layer = torch.randn(len(kernel_map.source), 2), pc.nn.SparseConv(2, 3, 2)
    assert torch.equal(layer(features, pickle.loads(stored)), layer(features, kernel_map))


def test_a_compiled_layer_passes_on_the_lists_of_the_triton_kernels():
    with using("gpu") as device:
        kernel_map = pc.ops.strided_map(random_voxels(20, (3, 3, 3), device), (1, 1, 2))
        layer = pc.nn.SparseConv(2, 3, (1, 1, 2)).to(device)
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        inputs = torch.randn(20, 2).to(device), kernel_map
        expected = output_and_gradients(layer, *inputs)
        assert_same_bits(output_and_gradients(compiled, *inputs), expected)
