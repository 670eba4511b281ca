import copy
from functools import partial

import pytest
import torch
from torch.func import functional_call

import pointcarlo as pc
from pointcarlo.ops.mcconv import api as mcconv_api
from pointcarlo.ops.runtime import dispatch, products
from tests.support import (
    assert_near,
    interpreted,
    output_and_gradients,
    pairs_of,
    random_clouds,
    using,
)

LAYERS = {
    "single": pc.nn.MCConv,
    "multi": partial(pc.nn.MCConv, out_channels=3),
    "basis": partial(pc.nn.BasisConv, out_channels=5),
}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


def search(device, dtype=torch.float32, sources=24, queries=6):
    """The last cloud has queries but no sources."""
    source, query = (
        random_clouds(sources, 2, device, dtype),
        random_clouds(queries, 3, device, dtype),
    )
    return pc.ops.radius_search(source, 0.6, query, relative=True)


def in_float64(layer, features, neighbors):
    """The reference's output and gradients on the same pairs."""
    source, query = (c.to("cpu", torch.float64) for c in (neighbors.source, neighbors.query))
    lists = neighbors.row_splits.cpu(), neighbors.indices.cpu()
    with using("reference"):
        near = pc.Neighbors(*lists, source=source, query=query, radius=neighbors.radius)
        return output_and_gradients(
            copy.deepcopy(layer).cpu().double(), features.cpu().double(), near
        )


def assert_equals_reference(layer, features, neighbors, tolerance=1e-5):
    results = output_and_gradients(layer, features, neighbors)
    for result, expected in zip(results, in_float64(layer, features, neighbors), strict=True):
        assert_near(result, expected, tolerance)


def kernel_matrix(layer, offset):
    """The [out, in] matrix at one offset, written out from the layer's documentation."""
    if isinstance(layer, pc.nn.KPConv):
        influences = (1 - (offset - layer.kernel_points).norm(dim=1) / 0.48).relu()
        return sum(share * layer.weight[:, k] for k, share in enumerate(influences))
    if isinstance(layer, pc.nn.BasisConv):
        bases = torch.nn.functional.gelu(offset @ layer.basis[:3] + layer.basis[3])
        return sum(base * layer.weight[:, k] for k, base in enumerate(bases))
    blocks = zip(layer.w1, layer.b1, layer.w2, layer.b2, layer.w3, layer.b3, strict=True)
    g = torch.cat(
        [
            w3 @ (w2 @ (w1 @ offset + b1).relu() + b2).relu() + b3
            for w1, b1, w2, b2, w3, b3 in blocks
        ]
    )
    if layer.out_channels is None:
        return g[: layer.in_channels].diag()
    return g[: layer.out_channels * layer.in_channels].view(layer.out_channels, -1)


@each_layer
@pytest.mark.parametrize("weighting", ["mc", "normalized", "average", "sum"])
def test_equals_the_formula_pair_by_pair(device, make, weighting):
    near, layer = search(device), make(3, weighting=weighting, window=0.3).to(device)
    features = torch.randn(24, 3, device=device)
    out = layer(features, near)
    expected = torch.zeros_like(out)
    for (i, j), weight in zip(
        pairs_of(near), pc.ops.pair_weights(near, weighting, 0.3), strict=True
    ):
        offset = (near.source.points[j] - near.query.points[i]) / near.radius[near.query.batch[i]]
        expected[i] += weight * kernel_matrix(layer, offset.float()) @ features[j]
    assert_near(out, expected)


@each_layer
@pytest.mark.parametrize("channels", [1, 3, 13, 100])
def test_any_channel_count(kernel_device, make, channels):
    near = search(kernel_device, sources=10, queries=4)
    features = torch.randn(10, channels, device=kernel_device)
    assert_equals_reference(make(channels).to(kernel_device), features, near)


@each_layer
def test_many_rows(real_device, make):
    near = pc.ops.radius_search(random_clouds(20_000, 3, real_device), 0.07)
    layer = make(16).to(real_device)
    assert_equals_reference(layer, torch.randn(20_000, 16, device=real_device), near, 1e-4)


def test_32_bases_and_wide_outputs(kernel_device):
    layer = pc.nn.BasisConv(20, 70, bases=32).to(kernel_device)
    near = search(kernel_device, sources=8, queries=4)
    assert_equals_reference(layer, torch.randn(8, 20, device=kernel_device), near)


@pytest.mark.usefixtures("spare_rows")
def test_products_come_in_few_sizes_that_waste_little():
    sizes = {n: products.product_rows(n, torch.empty(0), torch.half) for n in range(4097)}
    assert all(count <= size <= 1.125 * count for count, size in sizes.items())
    assert len({sizes[count] for count in range(2049, 4097)}) == 8


@each_layer
def test_work_in_several_parts(kernel_device, make, monkeypatch):
    monkeypatch.setattr(mcconv_api, "_MOST_REPEATED", 1)
    backend = dispatch.name_for(torch.empty(0, device=kernel_device))
    monkeypatch.setattr(dispatch.load("basisconv", backend), "SLAB_BYTES", 4096)
    monkeypatch.setattr(dispatch.load("basisconv", backend), "FUSED_BYTES", 0)
    if backend == "gpu":
        monkeypatch.setattr("pointcarlo.ops.conv.balance._FEWEST_ROWS", 0)
    near = search(kernel_device, sources=11, queries=9)
    assert_equals_reference(
        make(4).to(kernel_device), torch.randn(11, 4, device=kernel_device), near
    )


@each_layer
@pytest.mark.parametrize(("sources", "queries"), [(2500, 3), (3, 2500)])
def test_long_rows_in_either_direction(real_device, make, sources, queries):
    source, query = random_clouds(sources, 2, real_device), random_clouds(queries, 2, real_device)
    near, layer = pc.ops.radius_search(source, 2.5, query), make(4, weighting="average")
    assert_equals_reference(
        layer.to(real_device), torch.randn(sources, 4, device=real_device), near
    )


@each_layer
def test_features_that_need_no_gradient(kernel_device, make):
    near, layer = search(kernel_device, sources=12), make(2).to(kernel_device)
    features = torch.randn(12, 2, device=kernel_device)
    out = layer(features, near)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(kernel_device)
    grads = torch.autograd.grad(out, list(layer.parameters()), grad)
    for result, expected in zip(grads, in_float64(layer, features, near)[2:], strict=True):
        assert_near(result, expected)


@each_layer
def test_float64_coordinates_far_from_the_origin(kernel_device, make):
    points = torch.rand(14, 3, dtype=torch.float64, device=kernel_device) + 6_860_000
    near = pc.ops.radius_search(pc.Clouds(points), 0.5)
    assert_equals_reference(
        make(2).to(kernel_device), torch.randn(14, 2, device=kernel_device), near
    )


@each_layer
def test_gradcheck(real_device, make):
    near, layer = search(real_device, torch.float64, 12, 4), make(2).to(real_device, torch.float64)
    names = [name for name, _ in layer.named_parameters()]
    features = torch.randn(12, 2, dtype=torch.float64, device=real_device, requires_grad=True)

    def convolve(features, *parameters):
        return functional_call(layer, dict(zip(names, parameters, strict=True)), (features, near))

    # The float64 path on a GPU is the reference, whose index_add uses atomics.
    tolerance = 1e-12 if real_device.type == "cuda" else 0.0
    assert torch.autograd.gradcheck(convolve, (features, *layer.parameters()), nondet_tol=tolerance)


@each_layer
@pytest.mark.parametrize(("sources", "queries"), [(4, 3), (0, 3), (4, 0)])
def test_no_neighbors_give_zeros(device, make, sources, queries):
    source, query = torch.rand(sources, 3, device=device), torch.rand(queries, 3, device=device) + 9
    near = pc.ops.radius_search(pc.Clouds(source), 1.0, pc.Clouds(query))
    results = output_and_gradients(make(2).to(device), torch.ones(sources, 2, device=device), near)
    assert (len(results[0]), results[1].shape) == (queries, (sources, 2))
    assert not any(result.any() for result in results)


@each_layer
def test_unreached_points_do_not_leak(kernel_device, make):
    source = torch.tensor([[-3e38, 0, 0], [0, 0, 0], [0.1, 0, 0]], device=kernel_device)
    query = torch.tensor([[3e38, 0, 0], [0, 0.1, 0]], device=kernel_device)
    near = pc.ops.radius_search(pc.Clouds(source), 0.5, pc.Clouds(query))
    features = torch.tensor([[float("nan")], [1], [2]], device=kernel_device)
    out = make(1).to(kernel_device)(features, near)
    assert not out[0].any()
    assert out.isfinite().all()


@each_layer
def test_strided_tensors(kernel_device, make):
    points = torch.rand(3, 24, device=kernel_device).mul(2).T[::2]
    layer = make(8).to(kernel_device)
    strided, compact = (pc.ops.radius_search(pc.Clouds(p), 0.5) for p in (points, points.clone()))
    pool = torch.randn(200, device=kernel_device)
    for features in (pool[:96].view(8, 12).T, pool[:8].expand(12, 8), pool[1:97].view(12, 8)):
        grad = torch.ones(1).expand(12, layer.out_channels or 8)
        results = output_and_gradients(layer, features, strided, grad)
        expected = output_and_gradients(layer, features.contiguous().clone(), compact, grad.clone())
        for result, wanted in zip(results, expected, strict=True):
            assert_near(result, wanted, 1e-6)


@each_layer
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
def test_autocast(kernel_device, make, dtype, tolerance):
    if dtype == torch.bfloat16 and interpreted(kernel_device):
        pytest.skip("Triton's interpreter gets bfloat16 wrong")
    near, layer = search(kernel_device), make(4).to(kernel_device)
    features = torch.randn(24, 4, device=kernel_device)
    with torch.autocast(kernel_device.type, dtype):
        results = output_and_gradients(layer, features, near)
    assert [result.dtype for result in results[:3]] == [dtype, torch.float32, torch.float32]
    for result, expected in zip(results, in_float64(layer, features, near), strict=True):
        assert_near(result, expected, tolerance)


@each_layer
def test_70000_neighbors_in_float16(real_device, make):
    source, query = random_clouds(70_000, 1, real_device), random_clouds(1, 1, real_device)
    near, layer = pc.ops.radius_search(source, 2.0, query), make(2, weighting="average")
    ones = torch.ones(70_000, 2, device=real_device)
    out = layer.to(real_device)(ones.half(), near)
    assert out.dtype == torch.float16
    assert_near(out, layer(ones, near), 5e-3)


@pytest.mark.parametrize("kind", [pc.nn.MCConv, partial(pc.nn.BasisConv, out_channels=32)])
@pytest.mark.parametrize("channels", [5, 40, 64, 88])
def test_tf32_follows_torch(kind, channels, request):
    with using("gpu") as device:
        near, layer = search(device, sources=12, queries=18), kind(channels).to(device)
        features = torch.randn(12, channels, device=device)
        expected = in_float64(layer, features, near)
        torch.set_float32_matmul_precision("high")
        request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
        assert dispatch.load("mcconv", "gpu").may_round(torch.float32)
        results = output_and_gradients(layer, features, near)
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted, 3e-3)
    if device.type == "cuda":  # the interpreter does not round
        assert (results[0].cpu() - expected[0]).norm() > 1e-5 * expected[0].norm()


@each_layer
def test_alone_shuffled_and_beside_another_cloud(real_device, make):
    points, features = torch.rand(2, 300, 3, device=real_device)
    layer, shuffle = make(3).to(real_device), torch.randperm(300)

    def convolve(clouds, features):
        return layer(features, pc.ops.radius_search(clouds, 0.2, relative=True))

    alone = convolve(pc.Clouds(points), features)
    assert_near(convolve(pc.Clouds(points[shuffle]), features[shuffle]), alone[shuffle], 1e-6)
    beside = convolve(pc.Clouds.from_list([points * 2 - 1, points]), features.repeat(2, 1))
    assert_near(beside[300:], alone, 1e-6)


@each_layer
def test_bad_calls(make):
    near, layer = search("cpu"), make(3)
    with pytest.raises(ValueError, match=r"features must have shape \[24, 3\], not \[6, 3\]"):
        layer(torch.ones(6, 3), near)
    with pytest.raises(ValueError, match="features must have shape"):
        layer(torch.ones(24, 4), near)
    with pytest.raises(TypeError, match="features must be"):
        layer(torch.ones(24, 3).long(), near)
    with pytest.raises(TypeError, match=r"features is torch\.float64"):
        layer(torch.ones(24, 3).double(), near)
    with pytest.raises(TypeError, match="neighbors must be a Neighbors"):
        layer(torch.ones(24, 3), near.source)


@pytest.mark.parametrize(
    "option",
    [
        {"in_channels": 0},
        {"out_channels": 1.5},
        {"weighting": "max"},
        {"window": 0},
        {"bases": 8},
        {"fade": 1},
    ],
)
def test_bad_options(option):
    for kind in (pc.nn.MCConv, pc.nn.BasisConv):
        with pytest.raises((ValueError, TypeError), match=next(iter(option))):
            kind(**{"in_channels": 2, "out_channels": 2} | option)
