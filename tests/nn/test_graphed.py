import copy
import gc
import pickle
import random
import warnings
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import pointcarlo as pc
from pointcarlo.ops.runtime.padding import Padding, padded
from tests.graphs import with_graphs
from tests.support import (
    assert_near,
    assert_same_bits,
    needs_gpu,
    output_and_gradients,
    random_clouds,
    using,
)

pytestmark = pytest.mark.filterwarnings("error:.*runs eagerly")


@pytest.fixture
def device():
    with with_graphs() as device:
        yield device


class Small(nn.Module):
    """With torch's own norm, as a user would write it."""

    def __init__(self):
        super().__init__()
        self.down, self.norm = nn.Linear(2, 4, bias=False), nn.BatchNorm1d(4)
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, features, clouds):
        near = pc.Hierarchy(clouds, [0.6]).neighbors(0, 1, 0.7)
        coarse = self.norm(pc.ops.aggregate(self.down(features), near))
        return pc.ops.aggregate(coarse, pc.ops.transpose_neighbors(near)[0], "max")


class Pointwise(nn.Module):
    def __init__(self, then=None):
        super().__init__()
        self.linear, self.norm, self.then = nn.Linear(2, 3, bias=False), nn.BatchNorm1d(3), then

    def forward(self, features, clouds):
        out = self.norm(self.linear(features)).sin()
        return self.then(self, out, clouds) if self.then else out


def batch_of(count, device, num_clouds=2, size=1.0):
    clouds = random_clouds(count, num_clouds, device)
    clouds = pc.Clouds(size * clouds.points, clouds.batch, num_clouds=num_clouds)
    return torch.randn(count, 2).to(device), clouds


def step(network, inputs, dtype=None):
    """The outputs, the gradients and the buffers."""
    network.zero_grad()
    with torch.autocast(inputs[0].device.type, dtype, enabled=dtype is not None):
        out = network(*inputs)
    target = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out.device)
    (out.float() - target).square().sum().backward()
    grads = [weight.grad.flatten() for weight in network.parameters() if weight.grad is not None]
    return [out, torch.cat(grads), *(buffer.clone() for buffer in network.buffers())]


def assert_same_step(graphed, eager, inputs, tolerance=1e-4, dtype=None):
    for found, expected in zip(
        step(graphed, inputs, dtype), step(eager, inputs, dtype), strict=True
    ):
        assert_near(found, expected, tolerance)


def twins(network, device):
    return pc.nn.Graphed(copy.deepcopy(network).to(device)), network.to(device)


def test_a_replayed_step_is_the_eager_one(device):
    graphed, eager = twins(Small(), device)
    captures = []
    # Fewer points and clouds fit. Then a level outgrows its capacity.
    for count, num_clouds, size in [(18, 2, 1), (11, 1, 1), (18, 2, 19)]:
        assert_same_step(graphed, eager, batch_of(count, device, num_clouds, size))
        captures.append(graphed._capture)
    assert captures[0] is captures[1]
    assert len({id(capture) for capture in captures if capture}) == 2
    assert graphed.network.unused.grad is None


@pytest.mark.parametrize(
    "capacities", [(400, 16, 4096), (400, 0, 4096), (400, 16, 48), (8, 16, 4096)]
)
def test_padded_geometry_is_the_eager_one_or_says_that_it_does_not_fit(capacities, monkeypatch):
    with using("gpu") as device:
        if device.type == "cpu":
            monkeypatch.setattr("pointcarlo.ops.search.gpu._CROWDED", 25)
        clouds = random_clouds(60, 2, device)
        if device.type == "cuda":  # a clump, whose queries are crowded
            clump = clouds.points[:1] + 1e-3 * torch.rand(5000, 3, device=device)
            ids = torch.cat([clouds.batch, clouds.batch[:1].expand(5000)])
            clouds = pc.Clouds(torch.cat([clouds.points, clump]), ids)

        def geometry(clouds):
            levels = pc.Hierarchy(clouds, [0.4])
            near = levels.neighbors(0, 1, 0.5)
            return levels.indices(1), near, *pc.ops.transpose_neighbors(near)

        kept, near, transposed, pairs = geometry(clouds)
        rows = torch.arange(len(clouds) + 20, device=device).clamp(max=len(clouds) - 1)
        filled = pc.Clouds(clouds.points[rows], clouds.batch[rows])
        scale = 1 if device.type == "cpu" else 20
        with padded(
            padding := Padding([len(rows), capacities[0], 2 * capacities[1], capacities[2] * scale])
        ):
            padding.reserve_rows(torch.tensor([len(clouds)], device=device))
            found = geometry(filled)
    fits = capacities == (400, 16, 4096)
    assert padding.fits(padding.sizes().tolist()) == fits
    for listed, expected in zip(found[1:3], (near, transposed), strict=True):
        splits, total = listed.row_splits, len(expected.indices)
        assert splits[-1] <= len(listed.indices)
        assert splits.diff().min() >= 0
        assert 0 <= listed.indices.min() <= listed.indices.max() < len(listed.source)
        if fits:
            assert (splits[len(expected.query) :] == total).all()
            parts = splits[: len(expected.row_splits)], listed.indices[:total]
            assert_same_bits(parts, (expected.row_splits, expected.indices))
    if fits:
        assert_same_bits((found[0][: len(kept)], found[3][: len(pairs)]), (kept, pairs))


@pytest.mark.parametrize("layer", [pc.nn.BasisConv, pc.nn.MCConv])
def test_a_convolution_skips_padded_points_and_pairs(device, layer):
    layer, (features, clouds) = layer(2, 4).to(device), batch_of(6, device, 1)
    grad, rows = torch.randn(8, 4, device=device), torch.arange(8, device=device).clamp(max=5)
    expected = output_and_gradients(layer, features, pc.ops.radius_search(clouds, 0.8), grad[:6])
    filled = pc.Clouds(clouds.points[rows])
    with padded(padding := Padding([8, 0, 64])), torch.autograd.set_multithreading_enabled(False):
        padding.reserve_rows(torch.tensor([6], device=device))
        found = output_and_gradients(layer, features[rows], pc.ops.radius_search(filled, 0.8), grad)
    for result, wanted in zip(found, expected, strict=True):
        assert_near(result[: len(wanted)], wanted)
        assert not result[len(wanted) :].any()


def test_more_points_get_more_room_and_a_norm_of_one_row_runs_eagerly(device):
    network = Pointwise()
    network.norm = pc.models.blocks.activation(3)
    graphed, eager = twins(network, device)
    for count in (1, 9, 1, 40):
        assert_same_step(graphed, eager, batch_of(count, device))
    assert graphed._capacities[0] >= 40


def test_it_follows_changes_to_the_network(device):
    graphed, eager = twins(Pointwise(), device)
    changes = [
        lambda network: network.linear.weight.data.mul_(2),
        lambda network: setattr(network.linear, "weight", nn.Parameter(1 - network.linear.weight)),
        lambda network: setattr(network.norm, "momentum", 0.5),
        lambda network: network.norm.eval(),
        lambda network: network.norm.bias.requires_grad_(False),
    ]
    for change in [lambda _: None, *changes]:
        change(graphed.network), change(eager)
        assert_same_step(graphed, eager, batch_of(20, device))
        assert graphed._capture


def test_gradients_add_up_over_calls_and_results_stay(device):
    networks = twins(Pointwise(), device)
    first, second, third = (batch_of(count, device) for count in (20, 12, 17))
    results = []
    for network in networks:
        outs = [network(*first), network(*second)]  # two calls before one backward pass
        torch.cat(outs).square().sum().backward()
        network(*third).sum().backward()
        results.append([*outs, *(weight.grad for weight in network.parameters())])
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected, 1e-4)


def test_it_works_inside_distributed_data_parallel(device, tmp_path):
    network = Pointwise()
    network.unused = nn.Parameter(torch.ones(1))
    graphed, eager = twins(network, device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        shared = nn.parallel.DistributedDataParallel(graphed, find_unused_parameters=True)
        for count in (20, 15, 60):
            assert_same_step(shared, eager, batch_of(count, device))
            assert graphed._capture
    finally:
        torch.distributed.destroy_process_group()


def test_a_second_backward_pass_is_refused(device):
    loss = pc.nn.Graphed(Pointwise().to(device))(*batch_of(20, device)).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="once for each call"):
        loss.backward()


def _counting(self, out, clouds):
    self.calls = getattr(self, "calls", 0) + 1
    return out


def _per_pair(self, out, clouds):
    return out + pc.ops.radius_search(clouds, 0.3).offsets()[0]


@pytest.mark.parametrize(
    ("then", "reason"),
    [
        (lambda self, out, clouds: out - out.mean(0), "outputs change when the points are padded"),
        (lambda self, out, clouds: out * out[0, 0].item(), "waits for the GPU"),
        (lambda self, out, clouds: out[:5], "does not return one row for each point"),
        (_per_pair, "a value for each pair"),
        (_counting, "changes its own attributes"),
        (None, "has hooks"),
    ],
)
def test_what_cannot_be_captured_runs_eagerly_with_one_warning(device, then, reason):
    network = Pointwise(then)
    if then is None:
        network.linear.register_forward_hook(lambda module, inputs, out: out.abs())
    graphed, eager = twins(network, device)
    with pytest.warns(UserWarning, match=f"Pointwise runs eagerly.*{reason}"):
        assert_same_step(graphed, eager, batch_of(20, device), 0)
    assert_same_step(graphed, eager, batch_of(25, device), 0)


class Centring(torch.autograd.Function):
    forward = staticmethod(lambda ctx, values: values.clone())
    backward = staticmethod(lambda ctx, grad: grad - grad.mean(0))


class Gated(nn.Module):
    """A branch that starts switched off, so that its first values tell nothing."""

    def __init__(self, branch):
        super().__init__()
        self.linear, self.norm, self.branch = nn.Linear(2, 4), nn.BatchNorm1d(4), branch
        self.gate = nn.Parameter(torch.zeros(4))

    def forward(self, features, clouds):
        out = self.linear(features)
        return out + self.gate * self.branch(self, out, clouds)


def _attention(self, x, clouds):
    return F.scaled_dot_product_attention(*[x[None, None]] * 3)[0, 0]


def _by_cloud(self, x, clouds):
    return x.new_zeros(clouds.num_clouds, 4).index_add(0, clouds.batch, x)[clouds.batch]


def _dividing_by_padding(self, x, clouds):
    near = pc.ops.radius_search(clouds, 0.3)
    return x / pc.ops.aggregate(torch.ones_like(x), near)


def _row_by_row(self, x, clouds):
    left, right = F.layer_norm(x, (4,)).chunk(2, dim=1)
    x = torch.cat([F.normalize(left), right.softmax(-1)], 1) + x[:, :1] - x.mean(1, keepdim=True)
    x = F.gelu(x.view(-1, 2, 2) @ x.view(len(x), 2, 2).mT).flatten(1).flip(1)
    x = F.conv1d(x.T[None], self.linear.weight.repeat(1, 2)[..., None])[0].T
    even = torch.arange(0, 4, 2, device=x.device)  # to copy a list there, the host would wait
    x = F.pad(x[:, even].repeat(1, 2)[:, :3], (1, 0)).where(x > 0, 0.1)
    return x + torch.stack([x, F.silu(x)], 2).amax(2) + self.linear.bias[clouds.batch, None]


@pytest.mark.parametrize(
    ("branch", "reason"),
    [
        (lambda self, x, clouds: x.mean(0), "its mean works across points"),
        (lambda self, x, clouds: x / x.norm(), "works across points"),
        (lambda self, x, clouds: x[-1], "its select works across"),
        (lambda self, x, clouds: x.T.reshape(-1, 4), "view works across"),
        (lambda self, x, clouds: x @ (x.T @ x) / 9, "its mm works across"),
        (lambda self, x, clouds: self.norm(x.T[None])[0].T, "batch_norm works across"),
        (_attention, "works across"),
        (_by_cloud, "its index_add works across"),
        (lambda self, x, clouds: x / len(x), "its div takes a value that depends on the number"),
        (lambda self, x, clouds: x if len(x) < 9 else -x, "depends on the number of points"),
        (lambda self, x, clouds: Centring.apply(x), "its mean works across"),
        (lambda self, x, clouds: checkpoint(self.norm, x, use_reentrant=False), "checkpoint"),
        (_dividing_by_padding, "gradients are not finite"),
        (_row_by_row, None),
    ],
)
def test_a_network_is_judged_by_what_it_does_and_not_by_its_first_values(device, branch, reason):
    graphed, eager = twins(Gated(branch), device)
    with pytest.warns(UserWarning, match=reason) if reason else nullcontext():
        assert_same_step(graphed, eager, batch_of(20, device))
    for network in (graphed.network, eager):
        network.gate.data.fill_(1)
    assert_same_step(graphed, eager, batch_of(11, device))
    assert bool(graphed._capture) == (reason is None)


def test_a_choice_by_pythons_random_numbers_is_noticed(device):
    network = Gated(lambda self, x, clouds: x * (random.random() < 2)).to(device)
    with pytest.warns(UserWarning, match="draws random numbers on the host"):
        pc.nn.Graphed(network)(*batch_of(20, device))


def test_it_follows_attributes_that_are_lists_or_plain_tensors(device):
    graphed, eager = twins(Pointwise(lambda self, out, clouds: out * self.scales[0]), device)
    captures = []
    for scale in (2.0, 3.0, torch.tensor(4.0, device=device), torch.tensor(5.0, device=device)):
        graphed.network.scales = eager.scales = [scale]
        assert_same_step(graphed, eager, batch_of(20, device))
        captures.append(graphed._capture)
    assert len({id(capture) for capture in captures if capture}) == 4


class OnVoxels(nn.Module):
    def __init__(self):
        super().__init__()
        self.same, self.norm = pc.nn.SparseConv(2, 4, (1, 1, 3), bias=False), nn.BatchNorm1d(4)
        self.up = pc.nn.SparseConv(4, 3, (1, 3, 1))

    def forward(self, features, clouds):
        voxels, members = pc.ops.voxelize(clouds, 0.3)
        down = pc.ops.strided_map(voxels, (1, 3, 1), 2)
        out = pc.ops.aggregate(features, members, "mean")
        out = self.norm(self.same(out, pc.ops.submanifold_map(voxels, (1, 1, 3))))
        out = self.up(pc.ops.sparse_pool(out, down), down.transpose())
        return pc.ops.aggregate(out, pc.ops.transpose_neighbors(members)[0])


def test_a_network_on_voxels_replays_as_it_runs_eagerly(device):
    graphed, eager = twins(OnVoxels(), device)
    scale = 1 if device.type == "cpu" else 200
    # The last batch lies outside the box that a padded run takes for granted.
    for count, size in [(30, near := scale ** (1 / 3)), (17, near), (20, 1e5)]:
        features, clouds = batch_of(count * scale, device, size=size)
        assert_same_step(graphed, eager, (features, clouds.to(torch.float64)))
        assert graphed._capture
        assert graphed._capture.fits() == (size == near)


def test_it_only_calls_the_network_on_the_cpu():
    graphed, eager = twins(Pointwise(), "cpu")
    assert_same_step(graphed, eager, batch_of(200, "cpu"), 0)
    assert graphed._capture is None


def test_a_copy_captures_anew(device):
    graphed, inputs = pc.nn.Graphed(Pointwise().to(device)), batch_of(8, device)
    graphed(*inputs)
    again = pickle.loads(pickle.dumps(graphed))
    assert again._capture is None
    assert again._capacities == graphed._capacities


NETWORKS = {
    "UNet": ({"spacings": (0.05, 0.1, 0.2)}, 3),
    "UNet with context": (
        {"spacings": (0.05, 0.1, 0.2, 0.4), "fine_levels": 3, "upright": True},
        3,
    ),
    "Encoder": ({"width": 16}, 24),
    "MCClassS": ({"width": 16}, 24),
    "MCClass": ({"width": 8}, 24),
    "MCClassH": ({"width": 8}, 24),
    "MCSeg": ({"width": 8}, 6),
    "MCSegScanNet": ({"width": 8}, 6),
    "MCNorm": ({"width": 8}, 6),
}


@needs_gpu
@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_replays_as_it_runs_eagerly(name):
    arguments, num_clouds = NETWORKS[name]
    sizes = (2,) if name == "MCNorm" else (2, 5)
    network = getattr(pc.models, name.split()[0])(*sizes, **arguments)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d):
            # A value that rounding moved across a ReLU's edge would change its whole gradient.
            module.bias.data[::2], module.bias.data[1::2] = 1, -1
            module.weight.data.fill_(0.1)
    graphed, eager = twins(network, "cuda")
    for count, fewer, size in [
        (6000, 0, 1),
        (5000, 1, 1),
        (6000, 0, 2),
        (9000, 0, 1),
        (4000, 0, 1),
    ]:
        inputs = batch_of(count, "cuda", num_clouds - fewer, size)
        if name == "MCSeg":
            inputs += (torch.randint(16, (num_clouds - fewer,), device="cuda"),)
        torch.manual_seed(count)
        found = step(graphed, inputs)
        torch.manual_seed(count)
        expected = step(eager, inputs)
        assert graphed._capture
        assert_near(found.pop(1), expected.pop(1), 1e-4)
        for result, wanted in zip(found, expected, strict=True):
            assert (result - wanted).double().norm() <= 1e-4 * (1 + wanted.double().norm())


@needs_gpu
def test_under_autocast_a_replay_sees_the_weights_of_the_moment():
    graphed, eager = twins(Pointwise(), "cuda")
    with torch.autocast("cuda", torch.bfloat16):  # whose cache lasts for all the steps
        for _ in range(3):
            assert_same_step(graphed, eager, batch_of(500, "cuda"), 2e-2, torch.bfloat16)
            for network in (graphed.network, eager):
                network.linear.weight.data.neg_()
            torch.clear_autocast_cache()


@needs_gpu
def test_the_same_input_gives_the_same_bits_and_dropout_follows_the_seed():
    graphed = pc.nn.Graphed(pc.models.MCSeg(2, 5, width=8, dropout=0.3).cuda())
    inputs, results = batch_of(6000, "cuda", 4), []
    for seed in (0, 0, 1):  # the first one captures
        torch.manual_seed(seed)
        results.append(step(graphed, inputs, torch.bfloat16)[:2])
    assert_same_bits(results[0], results[1])
    assert not torch.equal(results[0][0], results[2][0])


@needs_gpu
def test_memory_does_not_grow_with_the_sizes_seen():
    def reserved_after(counts):
        graphed = pc.nn.Graphed(pc.models.UNet(2, 5, spacings=(0.02, 0.04, 0.08)).cuda())
        for count in counts:
            step(graphed, batch_of(count, "cuda"), torch.bfloat16)
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    with warnings.catch_warnings(action="error"):
        one = reserved_after([60_000])
        assert reserved_after(range(2_000, 60_001, 2_000)) < 1.3 * one


@needs_gpu
def test_a_wrong_input_gets_the_networks_own_error_also_in_a_replay():
    graphed = pc.nn.Graphed(pc.models.MCSeg(2, 5, width=8).cuda())
    inputs, categories = batch_of(2000, "cuda"), torch.tensor([0, 15], device="cuda")
    step(graphed, (*inputs, categories))
    with pytest.raises(ValueError, match="categories must hold"):
        graphed(*inputs, categories + 1)
