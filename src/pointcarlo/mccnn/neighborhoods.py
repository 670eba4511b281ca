"""Search, density, sampling and convolution on sorted points."""

import math

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.mccnn import arguments
from pointcarlo.ops.conv.autograd import convolve
from pointcarlo.ops.conv.checks import checked_features
from pointcarlo.ops.conv.weights import PairWeights
from pointcarlo.ops.density.api import neighbor_density, pair_weights
from pointcarlo.ops.grid.api import sort_points
from pointcarlo.ops.mcconv.api import PARAMETER_SHAPES, count_blocks
from pointcarlo.ops.poisson.api import sample_sorted
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime.splits import row_of_each
from pointcarlo.ops.search.api import search_sorted
from pointcarlo.structures import Clouds, Neighbors, check_pairing

_MAX_PAIRS = 2**31 - 1


def find_neighbors(
    queries: Tensor,
    query_batch_ids: Tensor,
    sorted_points: Tensor,
    cell_indexs: Tensor,
    aabb_min: Tensor,
    aabb_max: Tensor,
    radius: float,
    batch_size: int,
    scale_inv: bool,
) -> tuple[Tensor, Tensor]:
    """Finds the sorted points within `radius` of each query, even if that exceeds the cell size.

    Returns:
        `start_indexs` [M, 1] and `packed` [E, 2]. A row of `packed` holds the index of a sorted
        point and that of its query. The rows are grouped by query, and `start_indexs` says where
        each group starts.
    """
    query = arguments.clouds("queries", queries, "query_batch_ids", query_batch_ids, batch_size)
    arguments.coordinates("sorted_points", sorted_points)
    batch = _batch_from_cells(cell_indexs, sorted_points, batch_size)
    source = arguments.clouds("sorted_points", sorted_points, "cell_indexs", batch, batch_size)
    check_pairing(source, query)
    scale = arguments.length_scale(aabb_min, aabb_max, source, scale_inv)
    scale.warn_if_coarse(source, check.length("radius", radius))
    layout = scale.layout(radius)
    near = search_sorted(source, query, sort_points(source, layout), sort_points(query, layout))
    if (total := len(near.indices)) > _MAX_PAIRS:
        raise ValueError(
            f"radius gives {total:,} pairs, more than int32 start_indexs can hold. "
            "Use a smaller radius, or pointcarlo.ops.radius_search."
        )
    packed = torch.stack([near.indices, row_of_each(near.row_splits, total).int()], dim=1)
    return near.row_splits[:-1, None].int(), packed


def compute_pdf(
    sorted_points: Tensor,
    sorted_batch_ids: Tensor,
    aabb_min: Tensor,
    aabb_max: Tensor,
    start_indexs: Tensor,
    packed: Tensor,
    window: float,
    radius: float,
    batch_size: int,
    scale_inv: bool,
) -> Tensor:
    """Returns each pair's density, [E, 1], as `ops.neighbor_density` defines it."""
    source = _sorted_clouds(sorted_points, sorted_batch_ids, batch_size)
    radii = arguments.length_scale(aabb_min, aabb_max, source, scale_inv).radii(
        check.length("radius", radius)
    )
    near = _neighbors(source, None, start_indexs, packed, radii)
    return neighbor_density(near, window)[:, None]


def poisson_sampling(
    sorted_points: Tensor,
    sorted_batch_ids: Tensor,
    cell_indexs: Tensor,
    aabb_min: Tensor,
    aabb_max: Tensor,
    radius: float,
    batch_size: int,
    scale_inv: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Picks the points that `ops.poisson_sample` picks with the seed 0, the same in every run.

    Returns:
        The sampled points [S, 3], their batch ids [S, 1], and their indices among the sorted
        points.
    """
    source = _sorted_clouds(sorted_points, sorted_batch_ids, batch_size)
    check.tensor("cell_indexs", cell_indexs, check.INDICES)
    check.shape("cell_indexs", cell_indexs, batch_size, "G", "G", "G", 2)
    scale = arguments.length_scale(aabb_min, aabb_max, source, scale_inv)
    kept = sample_sorted(sort_points(source, scale.layout(check.length("radius", radius))), seed=0)
    return sorted_points[kept], source.batch[kept, None].int(), kept.int()


def spatial_conv(
    sorted_points: Tensor,
    sorted_features: Tensor,
    sorted_batch_ids: Tensor,
    pdfs: Tensor,
    queries: Tensor,
    start_indexs: Tensor,
    packed: Tensor,
    aabb_min: Tensor,
    aabb_max: Tensor,
    w1: Tensor,
    w2: Tensor,
    w3: Tensor,
    b1: Tensor,
    b2: Tensor,
    b3: Tensor,
    num_out_features: int,
    combin: bool,
    batch_size: int,
    radius: float,
    scale_inv: bool,
    avg: bool,
) -> Tensor:
    """Computes the convolution of `nn.MCConv`, with the pair weights 1 / `pdfs`.

    With `avg`, the weights are also divided by the number of neighbours. With `combin`, the
    channels are mixed into `num_out_features` outputs. The parameters are reshaped to those of
    `nn.MCConv` without being transposed, so you can pass MCCNN's [3, 8B] and [8, 8B] matrices as
    they are. The features, the six parameters and the positions get gradients.
    """
    source = _sorted_clouds(sorted_points, sorted_batch_ids, batch_size)
    radii = arguments.length_scale(aabb_min, aabb_max, source, scale_inv).radii(
        check.length("radius", radius)
    )
    arguments.coordinates("queries", queries)
    near = _neighbors(source, queries, start_indexs, packed, radii)

    check.tensor("sorted_features", sorted_features, check.FLOATS)
    check.shape("sorted_features", sorted_features, len(source), "C")
    channels = check.integer("the width of sorted_features", sorted_features.shape[1], 1)
    check.integer("num_out_features", num_out_features, 1)
    out_channels = num_out_features if arguments.flag("combin", combin) else None
    if out_channels is None and num_out_features != channels:
        raise ValueError(
            f"without combin, num_out_features must equal the {channels} channels of "
            f"sorted_features, not {num_out_features}"
        )
    given = {"w1": w1, "b1": b1, "w2": w2, "b2": b2, "w3": w3, "b3": b3}
    blocks = count_blocks(channels, out_channels)
    parameters = [_in_blocks(name, given[name], blocks, sorted_features) for name in given]
    features = checked_features(sorted_features, near, channels, w1)

    densities = arguments.column("pdfs", pdfs, sorted_points, len(packed), check.FLOATS).detach()
    if not (densities > 0).all():
        raise ValueError("pdfs must be positive")
    shares = pair_weights(near, "average" if arguments.flag("avg", avg) else "sum")
    weights = PairWeights((shares / densities).to(summing_type(features.dtype)))
    return convolve("mc", features, near, weights, parameters, out_channels)


def _sorted_clouds(points: Tensor, batch_ids: Tensor, batch_size: int) -> Clouds:
    return arguments.clouds("sorted_points", points, "sorted_batch_ids", batch_ids, batch_size)


def _batch_from_cells(cell_indexs: Tensor, points: Tensor, batch_size: int) -> Tensor:
    check.tensor("cell_indexs", cell_indexs, check.INDICES)
    check.shape("cell_indexs", cell_indexs, batch_size, "G", "G", "G", 2)
    check.same_device("cell_indexs", cell_indexs, "sorted_points", points)
    sizes = (cell_indexs[..., 1] - cell_indexs[..., 0]).flatten(1).sum(1)
    if sizes.min() < 0 or sizes.sum() != len(points):
        raise ValueError(f"cell_indexs does not cover the {len(points)} sorted_points")
    return torch.repeat_interleave(sizes, output_size=len(points))


def _neighbors(
    source: Clouds, queries: Tensor | None, start_indexs: Tensor, packed: Tensor, radii: Tensor
) -> Neighbors:
    """MCCNN gives a query no batch id here, so it takes its first neighbour's."""
    check.tensor("packed", packed, check.INDICES)
    check.shape("packed", packed, "E", 2)
    check.same_device("packed", packed, "sorted_points", source.points)
    rows = "M" if queries is None else len(queries)
    starts = arguments.column("start_indexs", start_indexs, packed, rows).long()
    splits = torch.cat([starts, starts.new_tensor([len(packed)])])
    check.row_splits("start_indexs", splits, len(packed))
    check.within("packed", packed[:, 0], len(source))
    if not torch.equal(row_of_each(splits, len(packed)), packed[:, 1].long()):
        raise ValueError("packed is not grouped by query in the way that start_indexs says")

    batch = torch.zeros_like(starts)
    if len(packed):
        batch = source.batch[packed[starts.clamp(max=len(packed) - 1), 0]]
    if queries is None:  # the density does not depend on where the query is
        queries = source.points.new_zeros(len(starts), 3)
    query = arguments.clouds("queries", queries, "start_indexs", batch, source.num_clouds)
    # Past the constructor, whose warning would measure from the stand-ins for the queries.
    return object.__new__(Neighbors)._check_and_fill(splits, packed[:, 0], source, query, radii)


def _in_blocks(name: str, parameter: Tensor, blocks: int, features: Tensor) -> Tensor:
    check.tensor(name, parameter, check.FLOATS)
    check.same_device(name, parameter, "sorted_features", features)
    shape = (blocks, *PARAMETER_SHAPES[name])
    if parameter.numel() != math.prod(shape):
        raise ValueError(
            f"{name} must hold {math.prod(shape)} values, for {blocks} blocks of eight kernels, "
            f"not {parameter.numel()}"
        )
    return parameter.reshape(shape)
