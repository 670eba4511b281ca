"""The convolutions' Triton kernels, on lists that no search of a few points gives."""

from dataclasses import replace

import pytest
import torch

import pointcarlo as pc
from pointcarlo.ops.basisconv import reference as basis_reference
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.mcconv import reference as mc_reference
from pointcarlo.ops.runtime import dispatch
from pointcarlo.ops.runtime.splits import splits_of
from tests.support import assert_near, assert_same_bits, needs_gpu, using

TOLERANCES = {"float32": 1e-6, "tf32": 3e-3, "float16": 2e-3, "bfloat16": 2e-2}
each_precision = pytest.mark.parametrize("precision", TOLERANCES)
LENGTHS = [0, 33, 1, 0, 0, 16, 17, 2, 5, 0, 0, 0]


@pytest.fixture
def device():
    with using("gpu") as device:
        yield device


@pytest.fixture
def dtype(precision):
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    yield getattr(torch, precision, torch.float32)
    torch.set_float32_matmul_precision("highest")


def lists(lengths, device):
    """Rows and their weights; then the same, with garbage past the last pair."""
    splits, count, total = splits_of(torch.tensor(lengths)), len(lengths), sum(lengths)
    indices, order = torch.randint(count, (total,)).int(), torch.randperm(count).int()
    points, centres = torch.rand(2, count, 3).unbind()
    batch, radii = torch.zeros(count).long(), torch.tensor([0.9]).double()
    tensors = splits, indices, order, points, centres.clone(), batch, radii
    rows = Rows(*(tensor.to(device) for tensor in tensors), 1.0, max(lengths))
    weights = torch.rand(total).to(device)
    longer = replace(rows, indices=torch.cat([rows.indices, rows.indices.new_full([40], 2**30)]))
    return rows, weights, longer, torch.cat([weights, weights.new_full([40], torch.nan)])


def draw(device, dtype, *shapes):
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


def basis_backward(backend, rows, weights, visits, sources, grad_out, basis, matrix):
    slab = sources.new_full((rows.count, matrix.shape[1]), torch.nan)
    out = torch.full_like(sources, torch.nan)
    visited = sources if visits is None else backend.take_rows(sources, rows.order[visits])
    backend.unmix(rows, visits, visited, matrix, slab)
    grad_basis = backend.project_back(rows, weights, grad_out, basis, visits, slab)
    backend.mix(rows, visits, slab, matrix, out)
    return out, grad_basis, backend.mixing_gradient(rows, visits, visited, slab)


def check_basis_backward(
    device, dtype, tolerance, lengths, channels, narrow, visits=None, bases=16
):
    rows, weights, longer, more_weights = lists(lengths, device)
    shapes = (rows.count, narrow), (rows.count, channels), (narrow, bases * channels)
    (sources, grad_out, matrix), basis = draw(device, dtype, *shapes), torch.randn(4, bases)
    inputs = sources, grad_out, basis.to(device), matrix
    exact = [tensor.double() for tensor in inputs]
    expected = basis_backward(basis_reference, rows, weights.double(), visits, *exact)
    backend = dispatch.load("basisconv", "gpu")
    results = basis_backward(backend, longer, more_weights, visits, *inputs)
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted, tolerance)
    assert not results[0][rows.splits.diff() == 0].any()
    if device.type == "cuda":
        assert_same_bits(basis_backward(backend, longer, more_weights, visits, *inputs), results)


def check_mc(device, dtype, tolerance, lengths, channels):
    rows, weights, longer, more_weights = lists(lengths, device)
    width = channels + -channels % 16
    mlp = [(p.detach() + 0.1).to(device) for p in pc.nn.MCConv(channels).parameters()]
    features, grad_out = draw(device, dtype, (rows.count, width), (rows.count, width))
    features[:, channels:] = grad_out[:, channels:] = 0
    exact = [t[:, :channels].double() for t in (features, grad_out)] + [[p.double() for p in mlp]]
    expected = mc_reference.backward(rows, weights.double(), *exact, torch.float64)
    backend = dispatch.load("mcconv", "gpu")
    results = backend.backward(longer, more_weights, features, grad_out, mlp, dtype)
    for result in (results[0], backend.forward(longer, more_weights, grad_out, mlp, dtype)):
        assert_near(result[:, :channels], expected[0], tolerance)
        assert not result[rows.splits.diff() == 0, :channels].any()
    for result, wanted in zip(results[1:], expected[1:], strict=True):
        assert_near(result, wanted, tolerance)
    if device.type == "cuda":
        again = backend.backward(longer, more_weights, features, grad_out, mlp, dtype)
        assert_same_bits(again[1:], results[1:])
        assert torch.equal(again[0][:, :channels], results[0][:, :channels])  # the rest is unset


@each_precision
@pytest.mark.parametrize(
    ("channels", "narrow"), [(16, 5), pytest.param(32, 16, marks=needs_gpu), (80, 80)]
)
def test_basis_kernels_on_a_padded_list(device, dtype, precision, channels, narrow):
    check_basis_backward(device, dtype, TOLERANCES[precision], LENGTHS, channels, narrow)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_slab_in_visiting_order_with_32_bases(device, dtype, precision):
    visits = slice(0, len(LENGTHS))
    check_basis_backward(device, dtype, TOLERANCES[precision], LENGTHS, 16, 16, visits, 32)


@pytest.mark.parametrize("filled", [0, 64, 129])
def test_products_skip_a_long_tail_of_empty_rows(device, filled):
    lengths = [int(row == filled - 1 or (row < filled and row % 50 == 0)) for row in range(200)]
    check_basis_backward(device, torch.float32, 1e-6, lengths, 16, 5)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("visits", [None, slice(0, len(LENGTHS))])
def test_older_gpus_use_torch_for_the_products(device, dtype, precision, visits, monkeypatch):
    monkeypatch.setattr("pointcarlo.ops.basisconv.gpu_products._capability", lambda _: (7, 5))
    check_basis_backward(device, dtype, TOLERANCES[precision], LENGTHS, 16, 5, visits)


@each_precision
@pytest.mark.parametrize("lengths", [LENGTHS, [0] * 3], ids=["some pairs", "none"])
def test_mc_kernels_on_a_padded_list(device, dtype, precision, lengths):
    check_mc(device, dtype, TOLERANCES[precision], lengths, 24)


@pytest.mark.parametrize("channels", [16, pytest.param(32, marks=needs_gpu), 64])
def test_mc_rows_that_end_anywhere_in_a_round_of_a_team(device, channels):
    check_mc(device, torch.float32, TOLERANCES["float32"], LENGTHS, channels)


def test_mc_position_gradients_on_a_padded_list(device):
    rows, _, longer, _ = lists(LENGTHS, device)
    mlp = [p.detach().to(device) for p in pc.nn.MCConv(16).parameters()]
    inputs = *draw(device, torch.float32, (rows.count, 16), (rows.count, 16)), mlp
    found = dispatch.load("mcconv", "gpu").pair_gradients(longer, *inputs)
    assert_near(found[: len(rows.indices)], mc_reference.pair_gradients(rows, *inputs))


@needs_gpu
@each_precision
def test_many_rows_with_a_padded_tail(device, dtype, precision):
    lengths = [*torch.randint(12, (70_000,)).tolist(), *[0] * 30_000]
    check_basis_backward(device, dtype, TOLERANCES[precision], lengths, 48, 48)
    # Of so many hidden units, a few lie within rounding of their ReLU's edge.
    check_mc(device, dtype, 2e-2, lengths, 24)
