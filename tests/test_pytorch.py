"""Being at home in PyTorch: the compiler, CUDA graphs, checkpointing, copies and workers."""

import copy
from functools import partial
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import pointcarlo as pc
from tests.support import (
    assert_near,
    needs_gpu,
    needs_torchscript,
    output_and_gradients,
    random_clouds,
    random_voxels,
)

OPERATORS = [
    "aggregate",
    "bounding_boxes",
    "convolve",
    "convolve_backward",
    "farthest_sample",
    "grid_sort",
    "invert_permutation",
    "kernel_map",
    "kernel_map_pairs",
    "kernel_map_pairs_by_tap",
    "knn_search",
    "pair_weights",
    "poisson_sample",
    "radius_search",
    "reduce_subarrays_sum",
    "repeat_subarrays",
    "sparse_conv",
    "sparse_conv_backward",
    "strided_voxels",
    "transpose_neighbors",
    "voxelize",
]


# Inductor would build a trial program for each set of vector instructions.
QUICK_BUILD = {"cpp.vec_isa_ok": False}


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.multi, self.single = pc.nn.MCConv(3, 5), pc.nn.MCConv(5, fade=True)
        self.basis, self.rigid = pc.nn.BasisConv(5, 4), pc.nn.KPConv(4, 4)

    def forward(self, features, near):
        features = self.multi(features, near).relu_()
        return self.rigid(self.basis(features + self.single(features, near), near), near)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def problem(count, device, num_clouds=2):
    near = pc.ops.radius_search(random_clouds(count, num_clouds, device), 0.4)
    return torch.randn(count, 3, device=device), near


def assert_all_near(results, expected, tolerance=1e-5):
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted, tolerance)


class VoxelNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.same, self.down, self.up = (pc.nn.SparseConv(3, 3, size) for size in (3, 2, 2))

    def forward(self, features, maps):
        same, down = maps
        return self.up(self.down(self.same(features, same).relu_(), down), down.transpose())


def maps_of(voxels):
    return pc.ops.submanifold_map(voxels), pc.ops.strided_map(voxels)


def every_operator(clouds, query, network, sparse):
    voxels, members = pc.ops.voxelize(clouds, 0.3)
    maps = maps_of(voxels)
    pooled = pc.ops.reduce_subarrays_sum(clouds.points[members.indices], members.row_splits)
    near = pc.ops.radius_search(clouds, 0.4)
    grid = pc.ops.grid_sort(clouds, 0.3, relative=True)
    radii = query.points[:, 0].abs() + 0.3
    between, pairs = pc.ops.transpose_neighbors(pc.ops.radius_search(clouds, radii, query))
    nearest = pc.ops.knn_search(clouds, 4, query)
    out = network(pc.ops.cross(clouds.points, clouds.points.flip(1)), near)
    values = out[near.indices] * pc.ops.neighbor_density(near)[:, None]
    return [
        pc.ops.reduce_subarrays_sum(values, near.row_splits),
        sparse(pooled, maps),
        pc.ops.sparse_pool(pooled.detach(), maps[1]),
        maps[1].query.cells,
        *pc.ops.bounding_boxes(clouds),
        pc.ops.invert_permutation(grid.order),
        grid.cells,
        pc.ops.poisson_sample(clouds, 0.3, seed=3),
        pc.ops.pair_weights(between, "normalized"),
        between.to_edge_index(),
        pairs,
        between.radius,
        nearest.offsets(),
        nearest.query_radius,
        pc.ops.farthest_sample(clouds, 3),
        pc.ops.grid_pool(clouds, 0.3).query.points,
    ]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "pointcarlo":
            self.calls.append((operator, arguments))
        return operator(*arguments, **(options or {}))


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(real_device, name, request):
    if name.startswith("kernel_map"):  # fills the parts of their lists that nothing writes or reads
        torch.use_deterministic_algorithms(True, warn_only=True)
        request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    clouds, query = random_clouds(30, 2, real_device), random_clouds(7, 3, real_device)
    clouds = pc.Clouds(clouds.points.requires_grad_(), clouds.batch)
    with mock.patch("torch.compiler.is_compiling", return_value=True), Recorder() as recorder:
        networks = Network().to(real_device), VoxelNetwork().to(real_device)
        sum(out.sum() for out in every_operator(clouds, query, *networks)[:2]).backward()
    on_gpus = {"kernel_map_pairs_by_tap"} if real_device.type == "cpu" else set()
    assert sorted({operator._opname for operator, _ in recorder.calls} | on_gpus) == OPERATORS

    def leaf(tensor):
        return tensor.detach().requires_grad_(tensor.requires_grad and "backward" not in name)

    for operator, arguments in recorder.calls:
        if operator._opname == name:
            leaves = torch.utils._pytree.tree_map_only(torch.Tensor, leaf, arguments)
            assert set(torch.library.opcheck(operator, leaves).values()) == {"SUCCESS"}


def test_every_operator_compiles_into_one_graph(real_device):
    arguments = random_clouds(50, 2, real_device), random_clouds(9, 3, real_device)
    arguments += Network().to(real_device), VoxelNetwork().to(real_device)
    compiled = torch.compile(every_operator, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_all_near(compiled(*arguments), every_operator(*arguments))


def test_a_function_of_bare_points_compiles_into_one_graph(real_device):
    layer = pc.nn.BasisConv(3, 4).to(real_device)

    def convolve(points):
        return layer(points, pc.ops.radius_search(points, 0.4))

    compiled = torch.compile(convolve, fullgraph=True, dynamic=True, backend="aot_eager")
    for count in (100, 137):
        points = torch.rand(count, 3, device=real_device, requires_grad=True)
        with torch.compiler.set_stance("default" if count == 100 else "fail_on_recompile"):
            results = [call(points) for call in (compiled, convolve)]
        assert_near(*results)
        assert_near(*(torch.autograd.grad(out.square().sum(), points)[0] for out in results))
    with pytest.raises(ValueError, match="points must be finite"):
        compiled(torch.full_like(points, torch.nan, requires_grad=True))


def test_a_model_compiles_once_for_all_sizes(real_device):
    network = Network().to(real_device)
    compiled = torch.compile(network, fullgraph=True, dynamic=True, options=QUICK_BUILD)
    for count, num_clouds in ((100, 2), (137, 2), (2500, 7)):
        features, near = problem(count, real_device, num_clouds)
        expected = output_and_gradients(network, features, near)
        with torch.compiler.set_stance("default" if count == 100 else "fail_on_recompile"):
            assert_all_near(output_and_gradients(compiled, features, near), expected)


@pytest.mark.parametrize("repeats", [0, 20])
def test_a_voxel_model_compiles_once_for_all_sizes(real_device, repeats):
    network = VoxelNetwork().to(real_device)
    options = {"backend": "aot_eager"} if repeats else {"options": QUICK_BUILD}
    compiled = torch.compile(network, fullgraph=True, dynamic=True, **options)
    for count in (300, 437, 2500):
        maps = maps_of(random_voxels(count, (20, 20, 9), real_device, repeats=repeats))
        features = torch.randn(count + repeats, 3, device=real_device)
        with torch.compiler.set_stance("default" if count == 300 else "fail_on_recompile"):
            results = output_and_gradients(compiled, features, maps)
        assert_all_near(results, output_and_gradients(network, features, maps))


def test_compiled_position_gradients_under_autocast(real_device):
    network, points = Network().to(real_device), torch.rand(60, 3, device=real_device)
    features, grads = torch.randn_like(points), []
    for call in (network, torch.compile(network, fullgraph=True, backend="aot_eager")):
        with torch.autocast(real_device.type, torch.bfloat16):
            out = call(features, pc.ops.radius_search(points.requires_grad_(), 0.4))
        assert out.dtype == torch.bfloat16
        grads.append(torch.autograd.grad(out.float().square().sum(), points)[0])
    assert_near(*grads, 1e-6)


def test_a_model_that_builds_its_hierarchy_compiles_in_parts(real_device):
    layer = pc.nn.BasisConv(3, 4).to(real_device)

    def pool(points):
        return layer(points, pc.Hierarchy(pc.Clouds(points), [0.2]).neighbors(0, 1, 0.4)).tanh()

    compiled = torch.compile(pool, dynamic=True, backend="aot_eager")
    for count in (100, 137):
        points = torch.rand(count, 3, device=real_device)
        assert_near(compiled(points), pool(points))


@needs_gpu
@pytest.mark.parametrize(("count", "radius"), [(5000, 0.1), (1500, 2.0)])
def test_a_cuda_graph(count, radius):
    network, near = Network().cuda(), pc.ops.radius_search(random_clouds(count, 1, "cuda"), radius)
    features, grad_out = torch.randn(count, 3).cuda(), torch.randn(count, 4).cuda()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        output_and_gradients(network, features, near, grad_out)
    with torch.cuda.graph(graph, stream=stream):
        results = output_and_gradients(network, features, near, grad_out)
    features.normal_()
    graph.replay()
    assert_all_near(results, output_and_gradients(network, features, near, grad_out), 1e-6)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(real_device, reentrant):
    (features, near), network = problem(60, real_device), Network().to(real_device)
    expected = torch.autograd.grad(network(features.requires_grad_(), near).sum(), features)[0]
    checkpoint(network, features, near, use_reentrant=reentrant).sum().backward()
    assert torch.equal(features.grad, expected)


def test_inference_mode_and_then_training_on_the_same_neighbors(real_device):
    network = Network().to(real_device)
    with torch.inference_mode():
        features, near = problem(60, real_device)
        out = network(features, near)
    assert torch.equal(output_and_gradients(network, features.clone(), near)[0], out)


def calls_of_all(points):
    """Each operator and layer as a function of [N, 3] values, on neighbours that are ready."""
    ops, near, splits = pc.ops, pc.ops.radius_search(points, 0.5), torch.tensor([0, 4, len(points)])
    splits = splits.to(points.device)
    voxels = ops.Voxels((3 * points).long())
    same, down = ops.submanifold_map(voxels, (3, 3, 1)), ops.strided_map(voxels)
    sparse = pc.nn.SparseConv(3, 2, (3, 3, 1)).to(points).requires_grad_(False)
    layers = (
        pc.nn.MCConv(3),
        pc.nn.BasisConv(3, 2),
        pc.nn.KPConv(3, 2),
        pc.nn.NeighborAttention(3, heads=1),
    )
    calls = {
        "aggregate": lambda x: ops.aggregate(x, near, "max"),
        "attend": lambda x: ops.attend(*[x[:, None]] * 3, near),
        "bounding_boxes": lambda x: ops.bounding_boxes(x)[1],
        "chamfer_distance": lambda x: ops.chamfer_distance(x, points / 2),
        "farthest_sample": lambda x: ops.farthest_sample(x, 3),
        "grid_pool": lambda x: ops.grid_pool(x, 0.5).query.points,
        "grid_sort": lambda x: ops.grid_sort(x, 0.5, relative=True).order,
        "interpolate": lambda x: ops.interpolate(x, points, points / 2),
        "invert_permutation": lambda x: ops.invert_permutation(x[:, 0].argsort()),
        "knn_search": lambda x: ops.knn_search(x, 3).offsets(),
        "neighbor_density": lambda x: ops.neighbor_density(ops.radius_search(x, 0.5)),
        "pair_weights": lambda x: ops.pair_weights(ops.radius_search(x, 0.5), "normalized"),
        "poisson_sample": lambda x: ops.poisson_sample(x, 0.3),
        "radius_search": lambda x: ops.radius_search(x, x[:, 0] + 0.1).offsets(),
        "reduce_subarrays": lambda x: ops.reduce_subarrays(x, splits, "min"),
        "reduce_subarrays_sum": lambda x: ops.reduce_subarrays_sum(x, splits),
        "sparse_conv": lambda x: ops.sparse_conv(x, same, points[:9].view(1, 3, 3, 1, 3)),
        "sparse_pool": lambda x: ops.sparse_pool(x, down),
        "strided_map": lambda x: ops.sparse_pool(x, ops.strided_map(voxels), "mean"),
        "submanifold_map": lambda x: sparse(x, ops.submanifold_map(voxels, (3, 3, 1))),
        "voxelize": lambda x: ops.aggregate(x, ops.voxelize(x, 0.5)[1]),
        "SparseConv": lambda x: sparse(x, same),
        "Voxels": lambda x: ops.Voxels((3 * x).long()).cells,
        "softmax_subarrays": lambda x: ops.softmax_subarrays(x, splits),
        "transpose_neighbors": lambda x: ops.transpose_neighbors(ops.knn_search(x, 3))[1],
    }
    for layer in layers:
        calls[type(layer).__name__] = partial(
            layer.to(points).requires_grad_(False), neighbors=near
        )
    assert set(calls) == {*ops.__all__, *pc.nn.__all__} - {"cross", "Graphed", "KernelMap"}
    return calls


@pytest.mark.filterwarnings("ignore")
@needs_torchscript
def test_tracing_is_refused_by_every_operator(real_device):
    points = torch.rand(12, 3, device=real_device)
    for call in calls_of_all(points).values():
        call(points)
        with pytest.raises(RuntimeError, match=r"torch\.jit\.trace cannot record"):
            torch.jit.trace(lambda x, call=call: call(x), points)


def test_every_operator_works_under_func_grad(real_device):
    points = torch.rand(12, 3, device=real_device, requires_grad=True)
    for call in calls_of_all(points.detach()).values():

        def loss(x, call=call):
            return call(x).float().sin().sum() * x.sum()

        assert_near(torch.func.grad(loss)(points), torch.autograd.grad(loss(points), points)[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_default_dtype_changes_nothing(real_device, dtype, request):
    points = torch.rand(12, 3, device=real_device, dtype=dtype, requires_grad=True)

    def with_gradient(call):
        out = call(points)
        return [out, *(torch.autograd.grad(out.sin().sum(), points) if out.requires_grad else ())]

    calls = calls_of_all(points.detach()).values()
    expected = [result for call in calls for result in with_gradient(call)]
    torch.set_default_dtype(torch.float64)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    results = [result for call in calls for result in with_gradient(call)]
    assert [result.dtype for result in results] == [result.dtype for result in expected]
    assert_all_near(results, expected, 1e-6)
    ones, near = torch.ones(12, 3, device=real_device), pc.ops.radius_search(points, 0.5)
    assert Network().to(real_device)(ones, near).dtype == torch.float64


def test_deep_copies(real_device):
    (features, near), network = problem(60, real_device), Network().to(real_device)
    expected = output_and_gradients(network, features, near)
    assert_all_near(output_and_gradients(*copy.deepcopy((network, features, near))), expected, 0)


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_neighbors_from_loader_workers(real_device, start):
    clouds, network = random_clouds(200, 2), Network().to(real_device)
    features = torch.randn(200, 3, device=real_device)
    expected = network(features, pc.ops.radius_search(clouds.to(real_device), 0.3))
    search = partial(pc.ops.radius_search, radius=0.3)
    options = {"num_workers": 1, "collate_fn": search, "multiprocessing_context": start}
    (near,) = DataLoader([clouds], None, timeout=120, **options)
    assert_near(network(features, near.to(real_device)), expected)
