from dataclasses import replace

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.conv.rows import Rows, pair_offsets, rows_of
from pointcarlo.ops.ragged.api import repeat_rows, sum_rows
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_neighbors, operator, whole_neighbors
from pointcarlo.structures import Neighbors

WEIGHTINGS = ("mc", "normalized", "average", "sum")
_DENSITY = "density"  # as a further weighting
MAX_TERMS = 2**39  # minutes on a few cores
NARROWEST_WINDOW, WIDEST_WINDOW = 1e-6, 1e6  # the window's cube stays well within float32


def neighbor_density(neighbors: Neighbors, window: float = 0.25) -> Tensor:
    """Estimates the density at each pair's source point, from the neighbours of the same query.

    The estimate is Gaussian, and costs n² terms for a query with n neighbours. No gradient flows
    through the result.

    Args:
        neighbors: The pairs, as a search returns them.
        window: The Gaussian's standard deviation, as a fraction of the query's radius.

    Returns:
        A tensor [E] of the coordinates' type.

    Raises:
        ValueError: The estimate would take more than `2**39` terms in all.
    """
    check.instance("neighbors", neighbors, Neighbors)
    return weigh(neighbors, _DENSITY, check_window(window), neighbors.source.points.dtype)


def pair_weights(neighbors: Neighbors, weighting: str = "mc", window: float = 0.25) -> Tensor:
    """Returns the weight of each pair in a convolution, [E] in the coordinates' type.

    For a query with n neighbours, and the density p that `neighbor_density` gives with this
    `window`, the weightings are:

    - "mc" is 1 / (n p), the Monte Carlo estimator.
    - "normalized" is the "mc" weight, divided by the sum of those over the query's neighbours.
    - "average" is 1 / n.
    - "sum" is 1.
    """
    check.instance("neighbors", neighbors, Neighbors)
    check_weighting(weighting)
    return weigh(neighbors, weighting, check_window(window), neighbors.source.points.dtype)


def check_weighting(weighting: str) -> str:
    if weighting not in WEIGHTINGS:
        raise ValueError(f"weighting must be one of {', '.join(WEIGHTINGS)}, not {weighting!r}")
    return weighting


def check_window(window: float) -> float:
    if not NARROWEST_WINDOW <= check.length("window", window) <= WIDEST_WINDOW:
        raise ValueError(
            f"window must lie between {NARROWEST_WINDOW:g} and {WIDEST_WINDOW:g}, not {window}"
        )
    return float(window)


def weigh(neighbors: Neighbors, weighting: str, window: float, dtype: torch.dtype) -> Tensor:
    if torch.compiler.is_compiling():
        return _registered(*flat_neighbors(neighbors), weighting, window, dtype)
    return _weigh(rows_of(neighbors), weighting, window, dtype)


@operator("pair_weights", lambda lists, *rest: torch.empty_like(lists[1], dtype=rest[-1]))
def _registered(
    lists: list[Tensor], longest: int, longest_transposed: int, weighting: str, window: float,
    dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    rows = rows_of(whole_neighbors(lists, longest, longest_transposed))
    return _weigh(rows, weighting, window, dtype)


def _weigh(rows: Rows, weighting: str, window: float, dtype: torch.dtype) -> Tensor:
    total = len(rows.indices)
    if weighting == "sum":
        return torch.ones(total, dtype=dtype, device=rows.indices.device)
    if weighting == "average":
        shares = rows.splits.diff().to(dtype).reciprocal_()
        return repeat_rows(shares[:, None], rows.splits, total, rows.longest)[:, 0]
    weights = _estimate(rows, window, dtype, as_weights=weighting != _DENSITY)
    if weighting == "normalized":
        sums = sum_rows(weights[:, None], rows.splits, rows.longest)
        weights /= repeat_rows(sums, rows.splits, total, rows.longest)[:, 0]
    return weights


def _estimate(rows: Rows, window: float, dtype: torch.dtype, *, as_weights: bool) -> Tensor:
    if rows.longest * len(rows.indices) > MAX_TERMS:
        terms = float(rows.splits.diff().double().square().sum())
        if terms > MAX_TERMS:
            raise ValueError(
                f"neighbors has rows of up to {rows.longest:,} points, whose density would take "
                f"{terms:.3g} terms; the limit is {MAX_TERMS:.3g}. Use a smaller radius, thin the "
                "source points, or choose the weighting 'average'."
            )
    if rows.batch is None:
        rows = _of_offsets(rows)
    return kernels("density", rows.points).density(rows, window, dtype, as_weights)


def _of_offsets(rows: Rows) -> Rows:
    """Where a row's pairs have different radii, the density is that of their scaled offsets."""
    offsets = pair_offsets(rows, rows.points.dtype)[1]
    numbers = torch.arange(len(offsets), dtype=torch.int32, device=offsets.device)
    batch, radii = rows.splits.new_zeros(rows.count), rows.radii.new_ones(1)
    return replace(rows, indices=numbers, points=offsets, batch=batch, radii=radii)
