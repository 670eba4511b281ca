"""Rasters of a survey. Its points are summarised by cell on disk, and drawn a window at a time."""

from collections.abc import Iterable

# Any other kind of raster is the mean of the field of that name.
KINDS = TERRAIN, SURFACE, CANOPY, DENSITY = "terrain", "surface", "canopy", "density"


def fields_among(kinds: Iterable[str]) -> list[str]:
    return [kind for kind in kinds if kind not in KINDS]
