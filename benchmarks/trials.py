"""Sets up each kind of job: its inputs, our call, the peers' calls and the least work it takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import pointcarlo as pc
from benchmarks import peers
from benchmarks.inputs import Cloud
from benchmarks.measure import Trial
from pointcarlo.ops.grid.api import sort_points
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.ops.poisson.api import sample_sorted
from pointcarlo.ops.ragged.api import sum_rows

# Float32 sums of 30 million terms in another order; TF32; bfloat16.
_TOLERANCES = {"float32": 2e-3, "tf32": 3e-2, "bfloat16": 1e-1}
_MLP = 3 * 8 + 2 * 8 * 8  # multiply-adds per pair and block of kernels


def relative_error(ours: Any, theirs: Any) -> float:
    if isinstance(ours, Tensor):
        return float(
            (ours.detach().double() - theirs.detach()).norm() / ours.detach().double().norm()
        )
    return max(map(relative_error, ours, theirs))


def _pair_keys(result: Any, count: int, device: torch.device) -> Tensor:
    """Each unordered pair of two different points, as one number."""
    if isinstance(result, pc.Neighbors):
        result = {"row_splits": result.row_splits, "indices": result.indices}
    if isinstance(result, dict):
        rows = torch.repeat_interleave(torch.as_tensor(result["row_splits"]).long().diff())
        result = rows, result["indices"]
    first, second = (torch.as_tensor(side, device=device).long() for side in result)
    return (first * count + second)[first < second]


def search(cloud: Cloud, with_peers: bool = True) -> Trial:
    count, device = len(cloud.points), cloud.points.device

    def share_of_other_pairs(*results: Any) -> float:
        ours, theirs = (_pair_keys(result, count, device) for result in results)
        return (2 * len(torch.cat([ours, theirs]).unique()) - len(ours) - len(theirs)) / len(ours)

    pairs = len(cloud.search().indices)
    others = peers.searches(cloud.points, cloud.radius) if with_peers else {}
    return Trial(
        cloud.search,
        others,
        share_of_other_pairs,
        1e-3,
        20 * count + 4 * pairs,
        0,
        {"pairs": pairs},
    )


def _terms(near: pc.Neighbors) -> int:
    return int(near.row_splits.diff().square().sum())


def density(cloud: Cloud) -> Trial:
    near = cloud.search()
    terms = _terms(near)
    ours = partial(pc.ops.neighbor_density, near)
    return Trial(
        ours, least_bytes=8 * len(near.indices), multiply_adds=7 * terms, facts={"terms": terms}
    )


def search_and_density(cloud: Cloud) -> Trial:
    near = cloud.search()
    dense = cloud.points.view(near.source.num_clouds, -1, 3), near.radius.float(), 0.25
    return Trial(
        lambda: pc.ops.neighbor_density(cloud.search()),
        {"torch.cdist": partial(peers.dense_density, *dense)},
        lambda ours, theirs: relative_error(
            pc.ops.reduce_subarrays_sum(ours, near.row_splits), theirs
        ),
        1e-3,
        multiply_adds=7 * _terms(near),
    )


def poisson(cloud: Cloud, with_peers: bool = True) -> Trial:
    def difference_in_size(ours: Tensor, theirs: Any) -> float:
        """Valid samples differ, but both keep their distance and so are of about one size."""
        for kept in (ours, theirs):
            near = pc.ops.radius_search(pc.Clouds(cloud.points[kept]), cloud.radius * 0.999)
            if len(near.indices) != len(kept):
                return float("inf")
        return abs(len(theirs) / len(ours) - 1)

    return Trial(
        lambda: pc.ops.poisson_sample(cloud.clouds(), cloud.radius, relative=cloud.relative),
        peers.poisson_samplers(cloud.points, cloud.radius) if with_peers else {},
        difference_in_size,
        0.2,
        12 * len(cloud.points),
    )


def poisson_on_a_grid(cloud: Cloud) -> Trial:
    clouds = cloud.clouds()
    placed = sort_points(clouds, LengthScale.measure(clouds, cloud.relative).layout(cloud.radius))
    return Trial(partial(sample_sorted, placed, 0), least_bytes=12 * len(clouds))


def ragged_sum(cloud: Cloud, validated: bool = True) -> Trial:
    near = cloud.search()
    splits, values = near.row_splits, torch.rand_like(near.indices, dtype=torch.float32)
    least_bytes = values.nbytes + 12 * len(splits)
    if not validated:
        return Trial(
            partial(sum_rows, values[:, None], splits, near._longest), least_bytes=least_bytes
        )
    ours = partial(pc.ops.reduce_subarrays_sum, values, splits)
    return Trial(ours, peers.ragged_sums(values, splits), relative_error, 1e-5, least_bytes)


def _in_precision(precision: str, function: Callable[[], Any]) -> Any:
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    try:
        return function()
    finally:
        torch.set_float32_matmul_precision("highest")


def passes(
    convolve: Callable[[], Tensor], inputs: list[Tensor], grad: Tensor, part: str
) -> Callable:
    if part == "forward":
        return torch.no_grad()(convolve)
    if part == "both":
        return lambda: torch.autograd.grad(convolve(), inputs, grad)
    outs: list[Tensor] = []

    def backward() -> tuple[Tensor, ...]:
        outs[:] = outs or [convolve()]
        return torch.autograd.grad(outs[0], inputs, grad, retain_graph=True)

    return backward


def convolution(
    cloud: Cloud, layer: Any, part: str, precision: str = "float32", with_peers: bool = True
) -> Trial:
    """`part` is "forward", "backward" or "both". Every contender is given the pairs and weights."""
    near, device = cloud.search(), cloud.points.device
    layer, count = layer.to(device), len(near.query)
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    features = torch.randn(len(near.source), layer.in_channels, device=device).to(dtype)
    grad = torch.randn(count, layer.out_channels or layer.in_channels, device=device).to(dtype)
    parameters = list(layer.parameters())
    convolutions = {"": partial(layer, features.requires_grad_(), near)}
    if with_peers:
        rows, indices = torch.repeat_interleave(near.row_splits.diff()), near.indices.long()
        radii = near.radius.float()[near.query.batch[rows], None]
        offsets = (near.source.points[indices] - near.query.points[rows]) / radii
        pairs = rows, indices, offsets, pc.ops.pair_weights(near, layer.weighting), count
        plain = peers.plain_mcconv if isinstance(layer, pc.nn.MCConv) else peers.plain_basisconv

        def eager() -> Tensor:
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                return plain(features.float(), pairs, parameters, layer.out_channels).to(dtype)

        torch.compiler.reset()
        convolutions |= {
            "PyTorch eager": eager,
            "PyTorch compiled": torch.compile(eager, dynamic=False),
        }
    calls = {
        name: partial(_in_precision, precision, passes(call, [features, *parameters], grad, part))
        for name, call in convolutions.items()
    }
    sweeps = {"forward": 1, "backward": 2, "both": 3}[part]
    least_bytes = sweeps * (features.nbytes + grad.nbytes + 8 * len(near.indices))
    work = sweeps * _multiply_adds(layer, near, on_tensor_cores=precision != "float32")
    return Trial(calls.pop(""), calls, relative_error, _TOLERANCES[precision], least_bytes, work)


def _reduction(
    near: pc.Neighbors, part: str, ours: Callable, plain: dict[str, Callable], inputs: list[Tensor]
) -> Trial:
    """The peers take the inputs and then the lists. The first of them is also compiled."""
    lists: tuple = ()
    if plain:
        torch.compiler.reset()
        compiled = torch.compile(next(iter(plain.values())), dynamic=False)
        plain = plain | {"PyTorch compiled": compiled}
        lists = near.row_splits, near._pair_queries(), near.indices.long()
    inputs, grad = [x.requires_grad_() for x in inputs], torch.randn_like(inputs[0])
    calls = {
        name: passes(partial(call, *inputs, *lists), inputs, grad, part)
        for name, call in plain.items()
    }
    sweeps = 1 if part == "forward" else 2
    least_bytes = sweeps * ((len(inputs) + 1) * grad.nbytes + near.indices.nbytes)
    ours = passes(partial(ours, *inputs), inputs, grad, part)
    # torch splits a maximum's gradient between ties, of which there are a few.
    return Trial(ours, calls, relative_error, 5e-3, least_bytes)


def neighbor_maximum(cloud: Cloud, part: str, with_peers: bool = True) -> Trial:
    near, features = cloud.search(), torch.randn(len(cloud.points), 64, device=cloud.points.device)
    plain = {"scatter_reduce": peers.scattered_maximum, "segment_reduce": peers.segment_maximum}
    ours = partial(pc.ops.aggregate, neighbors=near, reduce="max")
    return _reduction(near, part, ours, plain if with_peers else {}, [features])


def attention(cloud: Cloud, part: str, with_peers: bool = True) -> Trial:
    near, shape = cloud.search(), (len(cloud.points), 4, 16)
    inputs = [torch.randn(shape, device=cloud.points.device) for _ in range(3)]
    ours = partial(pc.ops.attend, neighbors=near)
    plain = {"PyTorch eager": peers.plain_attention} if with_peers else {}
    return _reduction(near, part, ours, plain, inputs)


def with_positions(cloud: Cloud, make: Callable[[], Any]) -> Trial:
    """Forward and backward on given pairs, to the features, the parameters and the positions."""
    layer, points = make().to(cloud.points.device), cloud.points.clone().requires_grad_()
    near = pc.ops.radius_search(points, cloud.radius)
    features = points.new_ones(len(points), layer.in_channels, requires_grad=True)
    inputs, grad = [features, points, *layer.parameters()], torch.randn_like(layer(features, near))
    return Trial(passes(partial(layer, features, near), inputs, grad, "both"))


def _multiply_adds(layer: Any, near: pc.Neighbors, on_tensor_cores: bool = False) -> float:
    """Of a forward pass, on the plain float32 units. Work for the tensor cores counts as free."""
    pairs = len(near.indices)
    if isinstance(layer, pc.nn.MCConv):
        return pairs * len(layer.w1) * (8 + (0 if on_tensor_cores else _MLP))
    bases = layer.weight.shape[1]
    products = (pairs + len(near.query) * layer.out_channels) * bases * layer.in_channels
    return pairs * bases * 3 + (0 if on_tensor_cores else products)


def whole_layer(cloud: Cloud, weighting: str = "mc") -> Trial:
    """From bare points: checks, sort, search, weights, forward, transposed list and backward."""
    device, near = cloud.points.device, cloud.search()
    layer = pc.nn.MCConv(64, weighting=weighting).to(device)
    features = torch.randn(len(near.source), 64, device=device, requires_grad=True)
    grad = torch.randn(len(near.query), 64, device=device)
    both = passes(
        lambda: layer(features, cloud.search()), [features, *layer.parameters()], grad, "both"
    )
    work = 3 * _multiply_adds(layer, near) + 7 * _terms(near) * (weighting == "mc")
    return Trial(both, multiply_adds=work, facts={"pairs": len(near.indices)})


def lattice_search(device: torch.device, side: int = 160, radius: float = 5.25) -> Trial:
    """More than 2**31 pairs, whose number is known: offset d occurs prod(side - |d|) times."""
    steps, reach = torch.arange(side, device=device).float(), torch.arange(-6, 7)
    cloud = Cloud(torch.cartesian_prod(steps, steps, steps), radius)
    offsets = torch.cartesian_prod(reach, reach, reach)
    expected = int((side - offsets[offsets.square().sum(1) < radius**2].abs()).prod(1).sum())
    near = cloud.search()
    last_row = near.indices[int(near.row_splits[-2]) :].sort().values
    wanted = ((cloud.points - cloud.points[-1]).norm(dim=1) < radius).nonzero()[:, 0]
    if len(near.indices) != expected or not torch.equal(last_row.long(), wanted):
        raise ArithmeticError(f"the lattice has {expected:,} pairs, not {len(near.indices):,}")
    return Trial(cloud.search, least_bytes=4 * expected, facts={"pairs": expected})
