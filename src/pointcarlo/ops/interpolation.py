import torch
from torch import Tensor

from pointcarlo.interop import Array
from pointcarlo.ops.aggregation.api import aggregate
from pointcarlo.ops.knn.api import knn_search
from pointcarlo.ops.ragged.api import repeat_rows, sum_rows
from pointcarlo.ops.runtime.library import flat_neighbors, operator, whole_neighbors
from pointcarlo.structures import Clouds, Neighbors

_LEAST_SQUARE = 1e-16


def interpolate(
    features: Array, source: Clouds | Array, query: Clouds | Array, k: int = 3
) -> Tensor:
    """Gives each query the weighted mean of the features of its k nearest source points.

    A source at the distance d has the weight 1 / max(d², 1e-16). The weights count as constants, so
    the features get a gradient and the positions do not.

    Args:
        features: The sources' features, [N, C] of any float type.
        source: The N points that carry them.
        query: The M points that receive them.
        k: The number of sources that each query uses.

    Returns:
        A tensor [M, C] of the features' type.

    Raises:
        ValueError: A cloud has queries but no sources.
    """
    near = knn_search(source, k, query)
    with torch.no_grad():
        squares = near.offsets().square().sum(1)
    return inverse_distance_mean(features, near, squares)


def inverse_distance_mean(features: Array, near: Neighbors, squares: Tensor) -> Tensor:
    """Over the pairs of a search for the nearest, given their squared distances, [E]."""
    if torch.compiler.is_compiling():
        weights = _registered(squares.detach(), *flat_neighbors(near))
    else:
        weights = _weights(squares.detach(), near)
    return aggregate(features, near, weights=weights)


def _weights(squares: Tensor, near: Neighbors) -> Tensor:
    splits, total = near.row_splits, near.indices.shape[0]
    if total < len(near.query) or near.query.num_clouds > 1:  # or else every row has a pair
        lonely = near.query.batch[splits.diff() == 0]
        if len(lonely):
            raise ValueError(f"cloud {int(lonely.min())} has queries, but no sources")
    weights = squares[:, None].clamp(min=_LEAST_SQUARE).reciprocal_()
    totals = sum_rows(weights, splits, near._longest)
    return weights.div_(repeat_rows(totals, splits, total, near._longest))


@operator("interpolation_weights", lambda squares, *_: squares.new_empty(squares.shape[0], 1))
def _registered(
    squares: Tensor, lists: list[Tensor], longest: int, longest_transposed: int
) -> Tensor:
    return _weights(squares, whole_neighbors(lists, longest, longest_transposed))
