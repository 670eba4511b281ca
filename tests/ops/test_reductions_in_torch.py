"""What all the reducing operators promise: derivatives, the compiler, layouts and repeatability."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader

import pointcarlo as pc
from pointcarlo.ops.runtime import slabs
from tests.ops.rows import leaves, random_lists, with_gradients
from tests.support import (
    assert_near,
    assert_same_bits,
    needs_gpu,
    needs_torchscript,
    random_clouds,
    using,
)
from tests.test_pytorch import Recorder


def ragged(reduce):
    return lambda near, values: pc.ops.reduce_subarrays(values, near.row_splits, reduce)


def gathered(reduce):
    return lambda near, features, weights: pc.ops.aggregate(features, near, reduce, weights=weights)


def attention(near, *inputs):
    return pc.ops.attend(*(x.unflatten(1, (2, -1)) for x in inputs[:3]), near, bias=inputs[3])


# Each call, and what its inputs have a row for.
CALLS = {
    "ragged mean": (ragged("mean"), ["pair"]),
    "ragged max": (ragged("max"), ["pair"]),
    "softmax": (lambda near, x: pc.ops.softmax_subarrays(x, near.row_splits), ["pair"]),
    "aggregate mean": (gathered("mean"), ["source", "pair"]),
    "aggregate min": (gathered("min"), ["source", "pair"]),
    "interpolate": (lambda near, x: pc.ops.interpolate(x, near.source, near.query), ["source"]),
    "attend": (attention, ["query", "source", "source", "pair"]),
}
each_call = pytest.mark.parametrize("name", CALLS)


def inputs_for(name, near, dtype=torch.float32):
    shapes = {"query": (len(near.query), 4), "source": (len(near.source), 4)}
    shapes["pair"] = len(near.indices), 2
    return leaves(*map(shapes.get, CALLS[name][1]), device=near.indices.device, dtype=dtype)


def problem(name, device, dtype=torch.float32):
    near = random_lists([3, 0, 1, 5], 6, device)
    return near, partial(CALLS[name][0], near), inputs_for(name, near, dtype)


def all_inputs(near):
    return [inputs_for(name, near) for name in CALLS]


def all_outputs(near, inputs):
    return [call(near, *own) for (call, _), own in zip(CALLS.values(), inputs, strict=True)]


def everything(near, inputs):
    calls = (partial(call, near) for call, _ in CALLS.values())
    return [x for call, own in zip(calls, inputs, strict=True) for x in with_gradients(call, own)]


@each_call
def test_first_and_second_derivatives(real_device, name):
    _, function, inputs = problem(name, real_device, torch.float64)
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    with mock.patch.dict(slabs.SLAB_VALUES, cpu=24, cuda=24):
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_second_derivatives_of_masked_attention_are_finite(real_device):
    _, function, inputs = problem("attend", real_device)
    inputs[3].data[:5] = -torch.inf
    grads = torch.autograd.grad(function(*inputs).square().sum(), inputs, create_graph=True)
    seconds = torch.autograd.grad(sum(grad.square().sum() for grad in grads), inputs)
    assert all(second.isfinite().all() and second.any() for second in seconds)


@each_call
def test_func_grad_and_vjp_with_neighbors_made_inside(real_device, name):
    clouds = random_clouds(20, 2, real_device)
    inputs = inputs_for(name, pc.ops.radius_search(clouds, 0.5))

    def loss(*inputs):
        return CALLS[name][0](pc.ops.radius_search(clouds, 0.5), *inputs).square().sum()

    expected = torch.autograd.grad(loss(*inputs), inputs)
    plain = [x.detach() for x in inputs]
    assert_same_bits(torch.func.grad(loss, tuple(range(len(plain))))(*plain), expected)
    value, pull_back = torch.func.vjp(loss, *plain)
    assert_same_bits(pull_back(torch.ones_like(value)), expected)


@each_call
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_transforms_raise(name):
    _, function, inputs = problem(name, "cpu")
    plain = tuple(x.detach() for x in inputs)
    with pytest.raises(RuntimeError, match="vmap"):
        torch.func.vmap(function)(*(x[None] for x in plain))
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(function, plain, plain)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        function(torch.autograd.forward_ad.make_dual(plain[0], plain[0]), *plain[1:])


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
@each_call
def test_tracing_raises(name):
    _, function, inputs = problem(name, "cpu")
    plain = tuple(x.detach() for x in inputs)
    with pytest.raises(RuntimeError, match="trace"):
        torch.jit.trace(lambda *inputs: function(*inputs), plain)


@each_call
def test_a_change_in_place_raises_or_changes_nothing(real_device, name):
    for place in range(len(CALLS[name][1]) + 3):
        near, function, inputs = problem(name, real_device)
        expected = torch.autograd.grad(function(*inputs).sum(), inputs)
        out = function(*inputs)
        total = out.sum()
        with torch.no_grad():
            [*inputs, out, near.indices, near.row_splits][place].zero_()
        try:
            grads = torch.autograd.grad(total, inputs)
        except RuntimeError as error:
            message = str(error)
        else:
            assert_same_bits(grads, expected)
            continue
        assert "inplace" in message


def test_transposed_sliced_and_expanded_tensors(real_device):
    near = random_lists([3, 0, 1, 5], 6, real_device)
    for name, (call, _) in CALLS.items():
        inputs = inputs_for(name, near)
        out = call(near, *inputs)
        grad = torch.randn(out.shape[1:], device=real_device).expand(out.shape)
        expected = out, *torch.autograd.grad(out, inputs, grad.contiguous())
        for change in (
            lambda x: x.T.contiguous().T,
            lambda x: torch.cat([x, x], 1)[:, x.shape[1] :],
        ):
            out = call(near, *map(change, inputs))
            assert_same_bits([out, *torch.autograd.grad(out, inputs, grad)], expected)


def test_kernels_equal_the_reference_on_a_search_of_mixed_clouds(real_device):
    source, query = random_clouds(900, 3), random_clouds(500, 2)
    near = pc.ops.radius_search(source, 0.2, query)
    inputs = all_inputs(near)
    with using("reference"):
        expected = everything(near, inputs)
    moved = tree_map_only(torch.Tensor, lambda x: x.to(real_device), inputs)
    for result, wanted in zip(everything(near.to(real_device), moved), expected, strict=True):
        assert_near(result, wanted)


def test_a_cloud_alone_and_beside_another(real_device):
    clouds = random_clouds(300, 2, real_device)
    own = clouds.batch == 1
    features = torch.randn(300, 4, device=real_device)

    def results(clouds, features):
        near = pc.ops.knn_search(clouds, 9)
        heads = features.unflatten(1, (2, 2))
        return pc.ops.aggregate(features, near), pc.ops.attend(heads, heads, heads, near)

    beside = [result[own] for result in results(clouds, features)]
    assert_same_bits(beside, results(clouds.points[own], features[own]))


def large_problem(device):
    near = pc.ops.radius_search(random_clouds(20_000, 2, device), 0.08)
    return near, all_inputs(near)


def test_runs_and_threads_give_the_same_bits(real_device):
    arguments, before = large_problem(real_device), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = everything(*arguments)
        torch.set_num_threads(2)
        with ThreadPoolExecutor(2) as pool:
            for results in pool.map(lambda _: everything(*arguments), range(2)):
                assert_same_bits(results, expected)
    finally:
        torch.set_num_threads(before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_forked_workers_after_the_parent():
    arguments = large_problem("cpu")
    outputs = torch.no_grad()(lambda _: all_outputs(*arguments))
    expected, options = outputs(None), {"multiprocessing_context": "fork", "timeout": 60}
    for results in DataLoader(range(2), None, num_workers=2, collate_fn=outputs, **options):
        assert_same_bits(results, expected)


@needs_gpu
def test_a_side_stream():
    near, inputs = large_problem("cuda")
    expected, stream = everything(near, inputs), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would overtake the copies
        results = everything(near, tree_map_only(torch.Tensor, torch.clone, inputs))
    stream.synchronize()
    assert_same_bits(results, expected)


@needs_gpu
@pytest.mark.parametrize("name", ["aggregate min", "attend"])
def test_tensors_on_two_devices(name):
    _, function, inputs = problem(name, "cuda")
    for place in range(len(inputs)):
        with pytest.raises(ValueError, match="is on cpu, but neighbors is on cuda"):
            function(*inputs[:place], inputs[place].cpu(), *inputs[place + 1 :])


def test_one_graph_for_all_sizes(real_device):
    torch.compiler.reset()
    compiled = torch.compile(all_outputs, fullgraph=True, dynamic=True, backend="aot_eager")
    for count in (100, 137, 1500):
        near = pc.ops.radius_search(random_clouds(count, 2, real_device), 0.3)
        inputs, results = all_inputs(near), []
        for call in (all_outputs, compiled):
            with torch.compiler.set_stance("default" if count == 100 else "fail_on_recompile"):
                outs = call(near, inputs)
            total = sum(out.square().sum() for out in outs)
            results.append([*outs, *torch.autograd.grad(total, [x for own in inputs for x in own])])
        for result, wanted in zip(*results, strict=True):
            assert_near(result, wanted, 1e-6)


def test_opcheck(real_device):
    near = random_lists([3, 0, 1, 5], 6, real_device)
    with mock.patch("torch.compiler.is_compiling", return_value=True), Recorder() as recorder:
        sum(out.sum() for out in all_outputs(near, all_inputs(near))).backward()
    calls = {operator._opname: (operator, arguments) for operator, arguments in recorder.calls}
    forward = "aggregate", "attend", "reduce_subarrays_extreme", "softmax_subarrays"
    for name in (*forward, "interpolation_weights", "aggregate_backward", "attend_backward"):

        def leaf(tensor, name=name):
            return tensor.detach().requires_grad_(tensor.requires_grad and name in forward)

        operator, arguments = calls[name]
        results = torch.library.opcheck(operator, tree_map_only(torch.Tensor, leaf, arguments))
        assert set(results.values()) == {"SUCCESS"}
