"""Choosing a network's finest spacing from the distances between a survey's points."""

from collections.abc import Sequence

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.io.spacing import neighbor_distances
from pointcarlo.progress import log
from pointcarlo.survey.reader import Reading, SceneReader

_MOST_FILES = 16
_ENOUGH_POINTS = 10_000_000
_PATCHES = 8
_POINTS_IN_PATCHES = 250_000
# In metres. It suits the things in an airborne scan over a wide range of densities.
_AIRBORNE_SPACING = 0.4
# In distances between points. Finer, a level repeats the input; coarser, it wastes the detail.
_FINEST, _COARSEST = 1.5, 5
_MOST_DENSE, _MOST_SPARSE = 300, 25


def measure_spacing(files: Sequence[Entry], reading: Reading) -> float:
    """In metres: the median, over some files, of the median distance to the nearest point."""
    rng, medians, count = np.random.default_rng(0), [], 0
    for number in rng.permutation(len(files)):
        points, read = _patches(files[number], reading, rng)
        count += read
        if len(distances := neighbor_distances(points)):
            medians.append(np.median(distances))
        if medians and (len(medians) == _MOST_FILES or count >= _ENOUGH_POINTS):
            break
    if not medians:
        raise ValueError("no training file has two distinct points, so there is nothing to learn")
    return float(np.median(medians))


def proposed_spacing(distance: float) -> float:
    """To one digit, so that like scans get the same."""
    spacing = min(max(_AIRBORNE_SPACING, _FINEST * distance), _COARSEST * distance)
    return float(f"{spacing:.1g}")


def check_unit(file: object, distance: float, spacing: float = _AIRBORNE_SPACING) -> None:
    """Warns where the points' distance is far from any that a network of this spacing could use."""
    if distance < spacing / _MOST_DENSE or distance > spacing * _MOST_SPARSE:
        how = f"about {distance:.2g} m" if distance < spacing else f"{distance:.2g} m or more"
        log.warning(
            f"{file}: its points lie {how} apart, which is no plausible spacing; if its "
            "coordinates are in another unit, such as mm, give --units"
        )


def _patches(file: Entry, reading: Reading, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """The points round a few places, and the number read.

    They come from all of the file: its first chunk may be a thin sample of the whole, as in COPC.
    """
    kept, centres, count = np.empty((0, 3)), None, 0
    for points in SceneReader(file, reading).map(lambda chunk: chunk.points):
        kept, count = np.concatenate([kept, points]), count + len(points)
        if len(kept) > _POINTS_IN_PATCHES:
            centres = rng.choice(kept, _PATCHES) if centres is None else centres
            x, y = kept[:, 0].copy(), kept[:, 1].copy()
            nearest = np.full(len(kept), np.inf)
            for east, north, _ in centres:
                np.minimum(nearest, (x - east) ** 2 + (y - north) ** 2, out=nearest)
            kept = kept[nearest.argpartition(_POINTS_IN_PATCHES)[:_POINTS_IN_PATCHES]]
    return kept, count
