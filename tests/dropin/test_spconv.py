"""The stand-in for spconv, against torch's dense layers."""

import pickle
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.support import assert_near


@pytest.fixture
def spconv(stand_in):
    return stand_in("spconv.pytorch")


def random_tensor(spconv, shape, device, channels=3):
    indices = (torch.rand(3, *shape) < 0.2).nonzero()
    indices = indices[indices[:, 0] != 1]  # the middle cloud is empty
    indices = indices[torch.randperm(len(indices))].int().to(device)
    features = torch.randn(len(indices), channels).to(device).requires_grad_()
    return spconv.SparseConvTensor(features, indices, shape, 3)


def exact(x):
    """On the CPU and in float64, since dense convolutions on a GPU round to TF32."""
    return x.cpu().double()


def occupancy(x):
    return exact(x.replace_feature(torch.ones_like(x.features[:, :1])).dense())


def assert_as_dense(out, expected, sites, inputs):
    assert torch.equal(occupancy(out), sites.double())
    found, expected = exact(out.dense()), expected * sites
    assert_near(found, expected)
    grads = [
        torch.autograd.grad(y.square().sum(), inputs, retain_graph=True) for y in (found, expected)
    ]
    for pair in zip(*grads, strict=True):
        assert_near(*pair)


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding", "dilation"),
    [
        ((7, 6, 5), 2, 2, 0, 1),  # drops the last plane of an odd side
        ((7, 6, 5), (3, 1, 3), (2, 1, 1), (0, 0, 1), 1),
        ((9, 8), 3, 2, 1, 2),
        ((30,), 1, 2, 0, 1),
    ],
)
def test_strided_and_inverse(spconv, real_device, shape, size, stride, padding, dilation):
    x, dims = random_tensor(spconv, shape, real_device), len(shape)
    window = stride, padding, dilation
    down = getattr(spconv, f"SparseConv{dims}d")(3, 5, size, *window, indice_key="k").to(
        real_device
    )
    convolve = getattr(functional, f"conv{dims}d")
    weight, out = exact(down.weight).movedim(-1, 1), down(x)
    expected = convolve(exact(x.dense()), weight, exact(down.bias), *window)
    sites = convolve(occupancy(x), torch.ones_like(weight[:1, :1]), None, *window) > 0
    assert out.indices.dtype == torch.int32
    assert_as_dense(out, expected, sites, [x.features, down.weight, down.bias])
    if size != 1:
        up = getattr(spconv, f"SparseInverseConv{dims}d")(5, 2, size, "k").to(real_device)
        back, fine = up(out), torch.zeros(3, 2, *shape).double().requires_grad_()
        coarse = convolve(fine, exact(up.weight).movedim(-1, 0), None, *window)
        spread = torch.autograd.grad(coarse, fine, exact(out.dense()), create_graph=True)[0]
        assert back.indices is x.indices
        expected = spread + exact(up.bias).view(-1, *[1] * dims)
        assert_as_dense(back, expected, occupancy(x), [x.features, up.weight])


def test_submanifold_and_transposed(spconv, real_device):
    x = random_tensor(spconv, (7, 6, 5), real_device)
    layer = spconv.SubMConv3d(3, 4, (5, 3, 1), stride=2, dilation=(1, 2, 1), bias=False)
    out = layer.to(real_device)(x)
    weight = exact(layer.weight).movedim(-1, 1)
    expected = functional.conv3d(exact(x.dense()), weight, None, 1, "same", (1, 2, 1))
    assert out.indices is x.indices
    assert_as_dense(out, expected, occupancy(x), [x.features, layer.weight])

    layer = spconv.SparseConvTranspose3d(3, 4, 3, 2, 1, bias=False).to(real_device)
    weight = exact(layer.weight).movedim(-1, 0)
    expected = functional.conv_transpose3d(exact(x.dense()), weight, None, 2, 1)
    sites = functional.conv_transpose3d(occupancy(x), torch.ones_like(weight[:1, :1]), None, 2, 1)
    assert_as_dense(layer(x), expected, sites > 0, [x.features, layer.weight])


def test_a_kernel_of_one_reads_its_weight_as_in_by_out(spconv, real_device):
    x, layer = random_tensor(spconv, (4, 4, 4), real_device), spconv.SubMConv3d(3, 5, 1)
    out = layer.to(real_device)(x).features
    assert layer.weight.shape == (5, 1, 1, 1, 3)
    assert_near(out, x.features @ layer.weight.view(3, 5) + layer.bias)


def test_pooling(spconv, real_device):
    x = random_tensor(spconv, (7, 6), real_device)
    dense, counts = exact(x.dense()), functional.avg_pool2d(occupancy(x), 2)
    largest = functional.max_pool2d(dense, 2).relu()
    assert_as_dense(spconv.SparseMaxPool2d(2)(x), largest, counts > 0, [x.features])
    means = functional.avg_pool2d(dense, 2) / counts.clamp(min=0.25)
    assert_as_dense(spconv.SparseAvgPool2d(2)(x), means, counts > 0, [x.features])


def small_unet(spconv):
    inner = OrderedDict(conv=spconv.SubMConv3d(8, 8, 3, indice_key="coarse"), relu=nn.ReLU())
    both = spconv.ConcatTable().add(spconv.Identity()).add(spconv.SparseSequential(inner))
    net = spconv.SparseSequential(
        spconv.SubMConv3d(3, 6, 3, indice_key="fine"),
        spconv.SparseConv3d(6, 8, 2, 2, indice_key="down"),
        nn.BatchNorm1d(8),
        both,
        spconv.AddTable(),
        up=spconv.SparseInverseConv3d(8, 6, 2, "down"),
    )
    net.add(spconv.SubMConv3d(6, 4, 3, indice_key="fine"))
    net.add(spconv.SubMConv3d(4, 2, 1), "head")
    return net


def test_a_network_in_other_settings(spconv, real_device):
    x = random_tensor(spconv, (8, 6, 6), real_device)
    net = pickle.loads(pickle.dumps(small_unet(spconv))).to(real_device).eval()
    assert (len(net), type(net[-1]).__module__) == (8, "spconv.pytorch.conv")
    assert {"3.1.conv.weight", "up.bias", "6.weight"} < net.state_dict().keys()
    out = net(x)
    assert (list(out.indice_dict), x.indice_dict) == (["fine", "down"], {})

    def run(indices, features=x.features, net=net):
        return net(spconv.SparseConvTensor(features, indices, [8, 6, 6], 3)).features

    assert torch.equal(run(x.indices.long().T.contiguous().T), out.features)
    with torch.inference_mode():
        assert torch.equal(run(x.indices.clone()), out.features)
    assert_near(run(x.indices, net=torch.compile(net, backend="eager")), out.features)
    with torch.autocast(real_device.type, torch.bfloat16):
        halves = run(x.indices, x.features.bfloat16())
    assert halves.dtype == torch.bfloat16
    assert_near(halves, out.features, 3e-2)
    assert run(x.indices[:0], x.features[:0], net.train()).shape == (0, 2)
    assert net[2].running_mean.isfinite().all()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_indices_that_change_are_noticed(spconv, real_device, mode):
    layer = spconv.SubMConv1d(1, 1, 3, bias=False).to(real_device)
    nn.init.ones_(layer.weight)
    with mode():
        indices = torch.tensor([[0, 0], [0, 1]], dtype=torch.int32, device=real_device)
        x = spconv.SparseConvTensor(torch.ones(2, 1, device=real_device), indices, [9], 1)
        assert layer(x).features.tolist() == [[2], [2]]
        x.indices[:, 1:] *= 2
        assert layer(x).features.tolist() == [[1], [1]]
        x.indices = x.indices // 2
        assert layer(x).features.tolist() == [[2], [2]]


def test_dense_and_back(spconv, real_device):
    x = random_tensor(spconv, (4, 5), real_device)
    assert x.dense().is_contiguous()
    assert torch.equal(x.dense(channels_first=False), x.dense().movedim(1, -1))
    assert torch.equal(spconv.SparseConvTensor.from_dense(x.dense(False)).dense(), x.dense())


def test_misused_keys(spconv):
    x = spconv.SubMConv2d(3, 3, 3, indice_key="k")(random_tensor(spconv, (6, 6), "cpu"))
    layer = spconv.SubMConv2d(3, 3, 3, indice_key="k")

    def on(indices):
        return spconv.SparseConvTensor(x.features, indices, [6, 6], 3, indice_dict=x.indice_dict)

    assert torch.equal(layer(on(x.indices.clone())).features, layer(x).features)
    coarse = spconv.SparseConv2d(3, 3, 2, 2, indice_key="down")(x)
    for call, message in (
        (lambda: layer(on(x.indices.flip(0))), "'k' was made on other voxels"),
        (lambda: layer(coarse), "'k' was made on other voxels"),
        (lambda: spconv.SubMConv2d(3, 3, 5, indice_key="k")(x), r"'k' has .*\(3, 3\).*\(5, 5\)"),
        (lambda: spconv.SparseInverseConv2d(3, 3, 3, "k")(x), "no earlier strided layer"),
        (lambda: spconv.SparseInverseConv2d(3, 3, 3, "down")(coarse), r"kernel size \(2, 2\)"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("row", [[0, 4, 0], [0, -1, 0], [2, 0, 0]])
def test_voxels_outside_the_bounds(spconv, real_device, row):
    indices = torch.tensor([[0, 0, 0], row], dtype=torch.int32, device=real_device)
    x = spconv.SparseConvTensor(torch.ones(2, 1, device=real_device), indices, [4, 9], 2)
    for call in (spconv.SubMConv2d(1, 1, 3).to(real_device), spconv.ToDense()):
        with pytest.raises(ValueError, match=r"row 1 .* outside batch_size 2 and spatial_shape"):
            call(x)


def test_bad_layers(spconv):
    with pytest.raises(ValueError, match="must have odd sizes"):
        spconv.SubMConv3d(1, 1, 2)
    with pytest.raises(NotImplementedError, match="does not offer the argument groups"):
        spconv.SubMConv3d(2, 2, 3, groups=2)
    with pytest.raises(TypeError, match="act_type"):
        spconv.SparseConv3d(2, 2, 3, act_type=1)
    with pytest.raises(ValueError, match=r"spatial_shape \[2, 9\] is too small"):
        spconv.SparseConv2d(3, 3, 3)(random_tensor(spconv, (2, 9), "cpu"))


POINTS = [[3.5, 0, 0, 1], [4, 0, 0, 2], [0, 1, 2, 3], [3, 0, 0, 4], [1, 1, 1, 5], [3.1, 0, 0, 6]]


def test_point_to_voxel(spconv, real_device):
    points = torch.tensor(POINTS, device=real_device)
    voxelize = spconv.utils.PointToVoxel([1, 1, 1], [0, 0, 0, 4, 4, 4], 4, 2, 2, real_device)
    voxels, cells, counts, ids = voxelize.generate_voxel_with_id(points)
    assert voxels[..., 3].tolist() == [[1, 4], [3, 0]]
    assert (cells.tolist(), counts.tolist()) == ([[0, 0, 3], [2, 1, 0]], [2, 1])
    labels = spconv.utils.gather_features_by_pc_voxel_id(counts, ids, -1)
    assert labels.tolist() == [2, -1, 1, 2, -1, 2]
    assert voxelize(points, empty_mean=True)[0][..., 3].tolist() == [[1, 4], [3, 3]]
    assert voxelize(points + 9)[0].shape == (0, 2, 4)


def test_point_to_voxel_on_arrays(stand_in):
    voxelize = stand_in("spconv.utils").Point2VoxelCPU3d([2, 2, 4], [0, 0, 0, 4, 4, 4], 4, 9, 5)
    points = stand_in("cumm.tensorview").from_numpy(torch.tensor(POINTS).numpy())
    _, cells, counts = voxelize.point_to_voxel(points)
    assert (cells.numpy().tolist(), counts.numpy().tolist()) == ([[0, 0, 1], [0, 0, 0]], [3, 2])
