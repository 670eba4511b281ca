"""Count, prefix-sum, fill. A tile is some queries by some consecutive candidates of each.

Queries come in cell order, so a warp reads mostly the same candidates. One with very many would
hold up its warp: those are set aside, and each gets a whole program of its own.
"""

from collections.abc import Callable, Sequence

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.grid.gpu import RUN_BOUNDS, load_sorted, nearby_runs, squared_distance
from pointcarlo.ops.runtime import padding
from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel
from pointcarlo.ops.runtime.splits import LONGEST_ROW
from pointcarlo.ops.search.bands import Band
from pointcarlo.ops.search.limits import check_candidates, check_pairs

_CROWDED = tl.constexpr(4096)  # candidates
_TILE = {"QUERIES": 8, "WIDTH": 8, "num_warps": 1}
_CROWDED_TILE = {"QUERIES": 1, "WIDTH": 1024, "num_warps": 8}

# The totals that the host reads, in one transfer.
_PAIRS, _LONGEST, _SET_ASIDE, _THEIR_CANDIDATES = (tl.constexpr(slot) for slot in range(4))


def search(bands: Sequence[Band], count: int) -> tuple[Tensor, Tensor, int]:
    first = bands[0].source
    zeros = first.keys.new_zeros(4 * len(bands) + count + 1)
    *totals, splits = zeros.split_with_sizes([4] * len(bands) + [count + 1])
    if first.keys.shape[0] == 0:
        return splits, first.order.new_empty(0), 0
    sweeps = [_sweeper(band, own, splits) for band, own in zip(bands, totals, strict=True)]
    if current := padding.active():
        return _padded_search(current, sweeps[0], totals[0], splits, first.keys.shape[0])
    pairs = longest = candidates = 0
    set_aside = []
    for sweep, own in zip(sweeps, totals, strict=True):
        sweep(None, None)
        found, most, crowded, their_candidates = own.tolist()
        if crowded:
            check_candidates(candidates := candidates + their_candidates)
            sweep(crowded, None)
            found, most, _, _ = own.tolist()
        pairs, longest = pairs + found, max(longest, most)
        set_aside.append(crowded)
    check_pairs(pairs, splits.device)
    padding.record(set_aside[0], pairs)
    indices = first.order.new_empty(pairs)
    if pairs:
        splits.cumsum_(0)
        for sweep, crowded in zip(sweeps, set_aside, strict=True):
            sweep(None, indices)
            sweep(crowded, indices)
    return splits, indices, longest


def _padded_search(
    current: padding.Padding, sweep: Callable[..., None], totals: Tensor, splits: Tensor,
    sources: int,
) -> tuple[Tensor, Tensor, int]:  # fmt: skip
    """Long rows are not made known: cutting them takes a wait, and they are right uncut."""
    crowded = current.reserve(totals[_SET_ASIDE.value, None])
    pairs = current.reserve(totals[_PAIRS.value, None])
    sweep(None, None)
    sweep(crowded, None)
    splits.cumsum_(0).clamp_(max=pairs)
    indices = splits.new_full((pairs,), sources - 1, dtype=torch.int32)
    if pairs:
        sweep(None, indices)
        sweep(crowded, indices)
    return splits, indices, LONGEST_ROW


def _sweeper(band: Band, totals: Tensor, splits: Tensor) -> Callable[..., None]:
    source, query = band.source, band.query
    count, runs = query.keys.shape[0], nearby_runs(source, query)
    crowded = torch.empty_like(query.order)

    def sweep(set_aside: int | None, indices: Tensor | None) -> None:
        """Over the ordinary queries, or over the given number of those that were set aside."""
        queries, tile = (count, _TILE) if set_aside is None else (set_aside, _CROWDED_TILE)
        _search.launch(
            ceil_div(queries, tile["QUERIES"]), source.coordinates, source.order,
            query.coordinates, query.order, band.keys, band.radii, runs, crowded, totals,
            splits, indices, source.keys.shape[0], count, band.shift, set_aside is not None,
            **tile, enable_fp_fusion=False,
        )  # fmt: skip

    return sweep


@kernel
def _search(
    coordinates: tl.tensor, order: tl.tensor, centres: tl.tensor, query_order: tl.tensor,
    keys: tl.tensor, radii: tl.tensor, runs: tl.tensor, crowded: tl.tensor, totals: tl.tensor,
    splits: tl.tensor, indices: tl.tensor, sources: tl.int32, count: tl.int32, shift: tl.int32,
    SET_ASIDE: tl.constexpr, QUERIES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Without `indices`, writes each row's length to `splits[1:]`. With them, fills the rows."""
    place = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None]
    if SET_ASIDE:
        place = tl.load(crowded + place, place < tl.load(totals + _SET_ASIDE), count)
    active = place < count
    place = tl.minimum(place, count - 1)
    bounds = runs + place.to(tl.int64) * RUN_BOUNDS
    if not SET_ASIDE:
        active = _set_crowded_aside(bounds, place, active, crowded, totals, indices is None)
    centre, row = load_sorted(centres, count, place), tl.load(query_order + place)
    radius = tl.load(radii + (tl.load(keys + place) >> shift)).to(centre[0].dtype)
    if indices is not None:
        row_start = tl.load(splits + row)
        room = (tl.load(splits + row + 1) - row_start).to(tl.int32)  # less, past a capacity
        row_start = indices + row_start

    found = tl.zeros([QUERIES, WIDTH], tl.int32)  # counting: per lane; filling: per query
    for bound in range(0, RUN_BOUNDS, 2):
        start, stop = tl.load(bounds + bound), tl.load(bounds + bound + 1, active, 0)
        for step in range(0, tl.max(stop - start), WIDTH):
            candidate = start + step + tl.arange(0, WIDTH)[None, :]
            safe = tl.minimum(candidate, sources - 1)
            distance = squared_distance(load_sorted(coordinates, sources, safe), centre)
            near = (distance < radius * radius) & (candidate < stop)
            hits = near.to(tl.int32)
            if indices is None:
                found += hits
            else:
                before = found + tl.cumsum(hits, 1) - hits
                tl.store(row_start + before, tl.load(order + safe), near & (before < room))
                found += tl.sum(hits, 1, keep_dims=True)

    if indices is None:
        length = tl.sum(found, 1, keep_dims=True).to(tl.int64)
        tl.store(splits + 1 + row, length, active)
        tl.atomic_add(totals + _PAIRS, tl.sum(length), sem="relaxed")
        tl.atomic_max(totals + _LONGEST, tl.max(length), sem="relaxed")


@helper
def _set_crowded_aside(
    bounds: tl.tensor, place: tl.tensor, active: tl.tensor, crowded: tl.tensor, totals: tl.tensor,
    RECORD: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Returns which queries remain."""
    candidates = tl.zeros_like(place)
    for bound in tl.static_range(0, RUN_BOUNDS, 2):
        candidates += tl.load(bounds + bound + 1) - tl.load(bounds + bound)
    aside = active & (candidates > _CROWDED)
    if RECORD:
        each = totals + tl.zeros_like(place)
        slot = tl.atomic_add(each + _SET_ASIDE, 1, aside, sem="relaxed")
        tl.store(crowded + slot, place, aside)
        tl.atomic_add(each + _THEIR_CANDIDATES, candidates.to(tl.int64), aside, sem="relaxed")
    return active & ~aside
