"""Samples a batch of clouds into ever coarser levels, and searches between the levels."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from pointcarlo import checks as check
from pointcarlo import upgrade
from pointcarlo.interop import Array, outside_graphs
from pointcarlo.ops.grid.api import sort_points
from pointcarlo.ops.grid.keys import KeyLayout, SortedPoints
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.ops.poisson.api import sample_sorted
from pointcarlo.ops.search.api import search_sorted
from pointcarlo.public import public
from pointcarlo.structures import Clouds, Neighbors, as_clouds

__all__ = ["Hierarchy"]


@public()
class Hierarchy:
    """A batch of clouds with ever coarser Poisson-disk samples of it, which are called levels.

    `levels[0]` is `clouds`, and each further level is sampled from the one before.

    Args:
        clouds: The points of level 0.
        spacings: For each further level, the least distance between two of its points.
        relative: If true, spacings and search radii are fractions of the longest side of each
            cloud's bounding box. All levels use the box of level 0.
        seed: Chooses the samples, as in `ops.poisson_sample`.
    """

    @outside_graphs
    def __init__(
        self,
        clouds: Clouds | Array,
        spacings: Iterable[float],
        *,
        relative: bool = False,
        seed: int = 0,
    ) -> None:
        clouds = as_clouds("clouds", clouds)
        if not isinstance(spacings, Iterable):
            raise TypeError(f"spacings must be a list of numbers, not {type(spacings).__name__}")
        lengths = [check.length(f"spacings[{i}]", spacing) for i, spacing in enumerate(spacings)]
        seed = check.integer("seed", seed)
        self._scale = LengthScale.measure(clouds, relative)
        self._spacings = lengths
        self._levels = [clouds]
        self._indices: list[Tensor] = []
        self._layouts: dict[float, KeyLayout] = {}
        self._sorted: dict[tuple[int, float], SortedPoints] = {}
        self._searches: dict[tuple[int, int, float], Neighbors] = {}
        for level, spacing in enumerate(lengths):
            kept = sample_sorted(self._sort(level, spacing), seed)
            finer = self._levels[level]
            points, batch = finer.points.index_select(0, kept), finer.batch.index_select(0, kept)
            self._levels.append(finer._with(points, batch))
            self._indices.append(kept)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_layouts": {}, "_sorted": {}}

    __setstate__ = upgrade.restore

    def __len__(self) -> int:
        return len(self._levels)

    def __getitem__(self, level: int) -> Clouds:
        return self._levels[level]

    def __iter__(self) -> Iterator[Clouds]:
        return iter(self._levels)

    def __repr__(self) -> str:
        return f"Hierarchy({', '.join(str(len(level)) for level in self._levels)} points)"

    def indices(self, level: int) -> Tensor:
        """Returns the rows of the previous level that `level` kept, as ascending int64."""
        if (level := self._position("level", level)) == 0:
            raise ValueError("level must not be 0: that level was not sampled from another")
        return self._indices[level - 1]

    @outside_graphs
    def neighbors(self, source: int, query: int, radius: float) -> Neighbors:
        """Finds the points of level `source` within `radius` of each point of level `query`.

        This is `ops.radius_search` between two levels. The result is cached with its pair weights,
        so layers that ask for the same search share the work.
        """
        source, query = self._position("source", source), self._position("query", query)
        radius = check.length("radius", radius)
        if (source, query, radius) not in self._searches:
            placed = self._sort(source, radius), self._sort(query, radius)
            found = search_sorted(self._levels[source], self._levels[query], *placed)
            if query > 0 and found.indices.is_cuda:  # saves a wait
                # Queries lie a spacing apart, which bounds how many can be near one source.
                packed = math.ceil((2 * radius / self._spacings[query - 1] + 1) ** 3)
                found._longest_transposed = min(found._longest_transposed, packed)
            self._searches[source, query, radius] = found
        return self._searches[source, query, radius]

    def _neighbors_of_rows(self, source: int, rows: Tensor, radius: float) -> Neighbors:
        """Works like `neighbors` for some points of level 0, and does not keep the result."""
        placed, first = self._sort(source, radius), self._levels[0]
        query = first._with(first.points.index_select(0, rows), first.batch.index_select(0, rows))
        return search_sorted(self._levels[source], query, placed, sort_points(query, placed.layout))

    def _forget(self) -> None:
        """Frees the sorted points and the searches that were kept for further calls."""
        self._sorted.clear()
        self._searches.clear()

    def _position(self, name: str, level: int) -> int:
        if not -len(self) <= check.integer(name, level) < len(self):
            raise ValueError(f"{name} must be a level from 0 to {len(self) - 1}, not {level}")
        return int(level) % len(self)

    def _sort(self, level: int, radius: float) -> SortedPoints:
        if radius not in self._layouts:
            self._scale.warn_if_coarse(self._levels[0], radius)
            self._layouts[radius] = self._scale.layout(radius)
        if (level, radius) not in self._sorted:
            self._sorted[level, radius] = sort_points(self._levels[level], self._layouts[radius])
        return self._sorted[level, radius]
