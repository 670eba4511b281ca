"""Chooses a network's finest spacing from the distances between a survey's points."""

from collections.abc import Sequence

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.io.errors import FileError, PathName
from pointcarlo.io.spacing import neighbor_distances
from pointcarlo.progress import log
from pointcarlo.survey.reader import Reading, SceneReader

# In metres. A scan that calls for so fine a spacing is of rooms or objects, and not of terrain.
COARSEST_INDOORS = 0.1

_MOST_FILES = 16
_ENOUGH_POINTS = 10_000_000
_PATCHES = 8
_POINTS_IN_PATCHES = 250_000
_FEWEST_TO_JUDGE = 100
# This many metres suit the things in an airborne scan, over a wide range of densities.
_AIRBORNE_SPACING = 0.4
# These are multiples of the distance between points. A finer level would repeat the input, and a
# coarser one would waste its detail.
_FINEST, _COARSEST = 1.5, 5
# Points are implausibly dense or sparse beyond these ratios to a network's spacing.
_MOST_DENSE, _MOST_SPARSE = 300, 25


def measure_spacing(files: Sequence[Entry], reading: Reading) -> float:
    """Returns the median, over some files, of the median metres to the nearest point."""
    rng, medians, count = np.random.default_rng(0), [], 0
    for number in rng.permutation(len(files)):
        reader = SceneReader(files[number], reading)
        points, read = _patches(reader, rng)
        count += read
        if len(distances := neighbor_distances(points)):
            medians.append(float(np.median(distances)))
            if reading.units is None and read >= _FEWEST_TO_JUDGE:
                check_unit(reader.name, medians[-1], reader.has_unit)
        if medians and (len(medians) == _MOST_FILES or count >= _ENOUGH_POINTS):
            break
    if not medians:
        raise ValueError("no training file has two distinct points, so there is nothing to learn")
    return float(np.median(medians))


def proposed_spacing(distance: float) -> float:
    """Returns a spacing rounded to one digit, so that similar scans get the same one."""
    spacing = min(max(_AIRBORNE_SPACING, _FINEST * distance), _COARSEST * distance)
    return float(f"{spacing:.1g}")


def check_unit(
    file: PathName, distance: float, has_unit: bool, spacing: float = _AIRBORNE_SPACING
) -> None:
    """Checks that points `distance` metres apart are plausible for a network of this `spacing`.

    Points that are far too sparse rule out metres, so a file that states no unit is refused. Any
    other case gets a warning: a terrestrial scan can really be very dense near the scanner.
    """
    is_sparse = distance > spacing * _MOST_SPARSE
    if is_sparse and not has_unit:
        raise FileError(
            file,
            f"it states no unit, and in metres its points would lie {distance:.3g} m or more "
            "apart; give --units, such as mm or cm, or m if they really are that far apart",
        )
    if is_sparse or distance < spacing / _MOST_DENSE:
        how = f"{distance:.3g} m or more" if is_sparse else f"about {distance:.2g} m"
        log.warning(
            f"{file}: its points lie {how} apart, which is not a plausible spacing; if its "
            "coordinates are in another unit, give --units"
        )


def _patches(reader: SceneReader, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Returns the points around a few places, and the number of points read.

    They come from the whole file, because its first chunk may be a thin sample, as in COPC.
    """
    kept, centres, count = np.empty((0, 3)), None, 0
    for points in reader.map(lambda chunk: chunk.points):
        kept, count = np.concatenate([kept, points]), count + len(points)
        if len(kept) > _POINTS_IN_PATCHES:
            centres = rng.choice(kept, _PATCHES) if centres is None else centres
            x, y = kept[:, 0].copy(), kept[:, 1].copy()
            nearest = np.full(len(kept), np.inf)
            for east, north, _ in centres:
                np.minimum(nearest, (x - east) ** 2 + (y - north) ** 2, out=nearest)
            kept = kept[nearest.argpartition(_POINTS_IN_PATCHES)[:_POINTS_IN_PATCHES]]
    return kept, count
