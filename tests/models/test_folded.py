"""The U-Net's layers as they label, against the layers that train."""

import copy
import math

import pytest
import torch
from torch import nn

import pointcarlo as pc
from pointcarlo.models import local_shape
from pointcarlo.models.blocks import ConvBlock, dense
from pointcarlo.models.folded import FoldedConv, FoldedDense, fold_norms
from pointcarlo.ops.runtime.splits import LONGEST_ROW
from tests.support import random_clouds


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(params=["kernels", "torch", "cuda"])
def device(request, monkeypatch):
    """With "torch", the CPU takes the way that a GPU does."""
    if request.param == "torch":
        monkeypatch.setattr("pointcarlo.models.folded._suits_kernels", lambda *_: False)
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda" if request.param == "cuda" else "cpu")


def trained(network):
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm1d):
            for each in (norm.weight, norm.bias, norm.running_mean):
                each.normal_(std=0.5)
            norm.running_var.uniform_(0.5, 2)
    return network.eval()


def folded(network):
    fold_norms(network := copy.deepcopy(network))
    return network


@pytest.mark.parametrize("weighting", ["normalized", "average", "mc", "sum"])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 5), (24, 24), (48, 48)])
def test_a_convolution_equals_its_block_in_float64(device, weighting, inputs, outputs):
    block = trained(ConvBlock(inputs, outputs, weighting)).to(device)
    source = random_clouds(501, 2, device, torch.float64)
    query = pc.Clouds(source.points.flip(0) * 1.5, source.batch)  # some have no neighbours
    near, features = pc.ops.radius_search(source, 0.3, query), torch.randn(501, inputs).to(device)
    assert near.row_splits.diff().min() == 0
    assert near.row_splits.diff().max() > 16
    found = FoldedConv(block)(features, near, residual=inputs == outputs)
    expected = block.double()(features.double(), near) + (features if inputs == outputs else 0)
    torch.testing.assert_close(found, expected.float())


@pytest.mark.parametrize("count", [LONGEST_ROW, LONGEST_ROW + 1])
def test_a_convolution_takes_long_rows(count):
    block, points = trained(ConvBlock(3, 4, "normalized")), torch.rand(count, 3).double()
    near, features = pc.ops.radius_search(points, 2, points[:14]), torch.randn(count, 3)
    found = FoldedConv(block)(features, near)
    torch.testing.assert_close(found, block.double()(features.double(), near).float())


def test_the_kernels_gelu_is_exact_within_rounding():
    layer, x = pc.nn.BasisConv(1, 16, weighting="sum"), torch.linspace(-1, 1, 20_001)
    layer.weight.copy_(torch.eye(16)[:, :, None])
    layer.basis.zero_()[0] = torch.tensor([8.0, 1024.0]).repeat(8)
    source = nn.functional.pad(x[:, None], (0, 2))
    lists = torch.arange(len(x) + 1), torch.arange(len(x))
    near = pc.Neighbors(*lists, source=source, query=0 * source, radius=1)
    given = (x[:, None] * layer.basis[0]).double()
    expected = given * torch.erfc(-given / math.sqrt(2)) / 2
    found = layer(torch.ones(len(x), 1), near).double()
    torch.testing.assert_close(found, expected, rtol=1.2e-7, atol=2e-7)


@pytest.mark.parametrize("widths", [[5], [32, 16], [7, 33], [16, 3]])
@pytest.mark.parametrize(("count", "outputs"), [(0, 4), (25, 4), (25, 48)])
def test_a_dense_layer_joins_its_parts(device, widths, count, outputs):
    layer = trained(dense(sum(widths), outputs)).to(device)
    features = torch.randn(count, sum(widths), device=device)
    features[:1, -1] = math.nan
    found = FoldedDense(layer)(*features.split(widths, dim=1))
    torch.testing.assert_close(found, layer(features), equal_nan=True)
    with pytest.raises(ValueError, match="channels"):
        FoldedDense(layer)(features[:, 1:])


@pytest.mark.parametrize("options", [{}, {"fine_levels": 2, "upright": True}])
def test_a_folded_unet_gives_the_same_scores(device, options):
    network = trained(pc.models.UNet(2, 3, spacings=(0.05, 0.1, 0.2), width=8, **options))
    clouds, features = random_clouds(900, 2, device), torch.randn(900, 2, device=device)
    quick = folded(network.to(device))
    assert not any(isinstance(layer, nn.BatchNorm1d) for layer in quick.modules())
    torch.testing.assert_close(quick(features, clouds), network(features, clouds))


def test_changed_hooked_and_shared_layers_keep_their_meaning():
    network = trained(pc.models.UNet(2, 3, spacings=(0.1, 0.2), width=8))
    network.embed[1][1] = nn.Tanh()
    network.up[1].mix.register_forward_hook(lambda *given: 2 * given[2])
    network.encode[1].conv.register_forward_pre_hook(lambda _, given: (-given[0], given[1]))
    network.decode[0].conv = network.encode[0].conv
    clouds, features = random_clouds(300), torch.randn(300, 2)
    torch.testing.assert_close(folded(network)(features, clouds), network(features, clouds))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_kernel_for_local_shapes_equals_torch(monkeypatch, dtype):
    clouds = random_clouds(700, 2, dtype=dtype)
    searches = [pc.ops.radius_search(clouds, radius) for radius in (0.05, 0.5)]
    found = *local_shape.shapes(searches, [0.05, 0.5]), local_shape.rises(searches[1], 0.5)
    monkeypatch.setattr(local_shape, "_suits_kernels", lambda _: False)
    expected = *local_shape.shapes(searches, [0.05, 0.5]), local_shape.rises(searches[1], 0.5)
    # torch rounds the heights to float32, and a rise is up to 500 times their difference.
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
