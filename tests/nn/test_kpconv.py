import copy

import pytest
import torch

import pointcarlo as pc
from pointcarlo.ops.runtime import dispatch
from tests.nn.test_convolutions import assert_equals_reference, search
from tests.nn.test_derivatives import as_function
from tests.nn.test_query_radius import assert_equals_the_formula, scaled_offsets
from tests.support import assert_near, output_and_gradients, random_clouds


@pytest.mark.parametrize(("count", "transposed"), [(15, False), (17, True)])
def test_equals_autograd_of_the_formula(device, count, transposed):
    near, offsets = scaled_offsets(device, transposed)
    layer = pc.nn.KPConv(3, 2, kernel_points=count, weighting="average").to(device)
    features = torch.randn(len(near.source), 3, device=device, requires_grad=True)
    assert_equals_the_formula(layer, features, near, offsets)


def test_a_lone_point_sits_on_the_tip_of_the_central_cone(device):
    source, query = (torch.ones(1, 3, device=device, requires_grad=True) for _ in range(2))
    layer = pc.nn.KPConv(1, 2).to(device)
    out = layer(torch.ones(1, 1, device=device), pc.ops.radius_search(source, 1.0, query))
    assert_near(out[0], layer.weight[:, 0, 0])
    assert not any(grad.any() for grad in torch.autograd.grad(out.sum(), (source, query)))


@pytest.mark.parametrize("channels", [1, 3, 13, 100])
@pytest.mark.parametrize("count", [1, 15, 32])
def test_any_counts(real_device, channels, count):
    near = pc.ops.radius_search(random_clouds(200, 2, real_device), 0.3)
    layer = pc.nn.KPConv(channels, 7, kernel_points=count).to(real_device)
    assert_equals_reference(layer, torch.randn(200, channels, device=real_device), near)


@pytest.mark.parametrize(("sources", "queries", "slab"), [(35, 17, 2**20), (3, 2500, 4096)])
def test_long_rows_and_several_slabs(real_device, sources, queries, slab, monkeypatch):
    backend = dispatch.kernels("basisconv", torch.empty(0, device=real_device))
    monkeypatch.setattr(backend, "SLAB_BYTES", slab)
    monkeypatch.setattr(backend, "FUSED_BYTES", 0)
    source, query = (random_clouds(count, 1, real_device) for count in (sources, queries))
    near, layer = pc.ops.radius_search(source, 2.0, query), pc.nn.KPConv(2, 3).to(real_device)
    assert_equals_reference(layer, torch.randn(sources, 2, device=real_device), near)


def test_autocast(real_device):
    layer, features = pc.nn.KPConv(4, 3).to(real_device), torch.randn(24, 4, device=real_device)
    with torch.autocast(real_device.type, torch.bfloat16):
        assert_equals_reference(layer, features, search(real_device), 2e-2)


def test_second_derivatives(real_device):
    layer = pc.nn.KPConv(2, 3).to(real_device, torch.float64)
    points = torch.rand(12, 3, dtype=torch.float64, device=real_device)
    function, (features, points, _, weight) = as_function(layer, pc.ops.radius_search(points, 0.6))
    options = {"fast_mode": True, "nondet_tol": 1e-12 if real_device.type == "cuda" else 0.0}
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda f, p, w: function(f, p, p, w), (features, points, weight), **options)


@pytest.mark.parametrize(("count", "apart"), [(2, 0.66), (7, 0.66), (15, 0.55), (32, 0.38)])
def test_kernel_points_are_one_at_the_centre_and_the_rest_spread(count, apart):
    points = pc.nn.KPConv(1, 1, kernel_points=count).kernel_points
    assert points.norm(dim=1).tolist() == pytest.approx([0] + [0.66] * (count - 1))
    assert torch.pdist(points).min() > apart - 1e-6


def test_a_saved_layer_serves_any_radius(real_device):
    points, features = torch.rand(2, 100, 3, device=real_device)
    layer, loaded = (pc.nn.KPConv(3, 4).to(real_device) for _ in range(2))
    layer.kernel_points.mul_(-0.9)
    loaded.load_state_dict(copy.deepcopy(layer.state_dict()))
    expected = output_and_gradients(layer, features, pc.ops.radius_search(points, 0.25))
    results = output_and_gradients(loaded, features, pc.ops.radius_search(points * 2, 0.5))
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted, 1e-6)


@pytest.mark.parametrize(
    "option",
    [{"kernel_points": 0}, {"kernel_points": 33}, {"weighting": "max"}, {"in_channels": 0}],
)
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        pc.nn.KPConv(**{"in_channels": 2, "out_channels": 2} | option)
