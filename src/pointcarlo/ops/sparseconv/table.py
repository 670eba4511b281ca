"""One direction of a kernel map, as the kernels see it."""

from typing import NamedTuple

from torch import Tensor

TILE = 128  # the rows that a GPU multiplies at once
SPAN = 1024  # the columns whose pairs a GPU counts together


class TapTable(NamedTuple):
    """Through tap k, the output row `order[i]` reads the input row `sources[k, i]`, or -1 for none.

    The columns are in the order of the output's sorted voxels, so those that are close read rows
    that are close in space.
    """

    sources: Tensor  # [K, M] int32
    order: Tensor  # [M] int64
    is_mirrored: bool  # whether tap k takes the weights of tap K - 1 - k
    is_symmetric: bool  # whether tap K - 1 - k has the pairs of tap k, with their ends swapped
    tiles: list[Tensor]  # what the back end's `list_tiles` gives
    pairs: list[Tensor]  # the back end's lists of each tap's pairs, once they are needed


def listed_taps(taps: int, is_symmetric: bool) -> int:
    """How many taps need a list of their pairs. The others use their mirror image's."""
    return taps // 2 + 1 if is_symmetric else taps


def tiles_length(taps: int, count: int) -> int:
    """The entries of what a GPU's `list_tiles` gives.

    Both of a GPU's lists are flat, because torch.compile would take a small number of tiles or
    spans for a constant.
    """
    return (count + TILE - 1) // TILE * (taps + 1) * (TILE + 1)


def pairs_length(listed: int, count: int) -> int:
    """The entries of what a GPU's `list_pairs` gives, for so many listed taps."""
    return 2 * listed * (count + (count + SPAN - 1) // SPAN)
