"""Summarises a scan for `pointcarlo info`."""

from typing import Any

import numpy as np

from pointcarlo.io.fields import COLOURS, has_colour
from pointcarlo.io.scan import Scan
from pointcarlo.io.spacing import neighbor_distances
from pointcarlo.io.strays import typical_point
from pointcarlo.io.units import ground_scale, unit_lengths

_CLASS_FIELDS = ("classification", "label")
_MOST_CLASSES = 256
_FEWEST_TO_JUDGE = 20
_MOST_TO_JUDGE = 200_000


def summarize(scan: Scan) -> dict[str, Any]:
    """Returns plain values that are ready for JSON. Lengths are in the file's units."""
    finite = np.isfinite(scan.points).all(axis=1)
    points = scan.points if finite.all() else scan.points[finite]
    warnings = list(scan.notes)
    if not len(scan):
        warnings.append("it holds no points")
    if (flags := scan.fields.get("withheld")) is not None and (withheld := (flags == 1).sum()):
        warnings.append(
            f"{withheld:,} points are flagged as withheld, so they will not be labelled or scored"
        )
    if missing := len(scan) - len(points):
        warnings.append(f"{missing:,} points have a NaN or infinite coordinate")
    with np.errstate(all="ignore"):
        spacing = _spacing(points)
        if len(points) >= _FEWEST_TO_JUDGE:
            sample = points[:: len(points) // _MOST_TO_JUDGE + 1]
            warnings += _outliers(points, sample)
            warnings += _float32_rounding(sample, spacing["median"]) if spacing else []
    if has_colour(scan.fields) and len(scan) and not any(scan.fields[c].any() for c in COLOURS):
        warnings.append("it has colour fields, but every point is black")
    extent = None
    if len(points):
        extent = {"min": points.min(axis=0).tolist(), "max": points.max(axis=0).tolist()}
    return {
        "points": len(scan),
        "faces": None if scan.faces is None else len(scan.faces),
        "extent": extent,
        "crs": None if scan.crs is None else scan.crs.name,
        "units": _units(scan, points, warnings),
        "spacing": spacing,
        "fields": {name: _describe(values) for name, values in scan.fields.items()},
        "classes": _classes(scan, warnings),
        "warnings": warnings,
    }


def _units(scan: Scan, points: np.ndarray, warnings: list[str]) -> dict[str, Any] | None:
    if scan.crs is None or not (axes := scan.crs.axis_info):
        return None
    try:
        lengths = unit_lengths(scan)
    except ValueError as error:
        warnings.append(str(error))
        return {"horizontal": axes[0].unit_name, "vertical": None, "metres_per_unit": None}
    if len(points):
        x, y, _ = typical_point(points)
        if (scales := ground_scale(scan, x, y)) != (1, 1):
            both = " by ".join(dict.fromkeys(f"{scale:.2f}" for scale in scales))
            warnings.append(
                f"its projection distorts lengths: a metre on the map is {both} on the ground"
            )
    return {
        "horizontal": axes[0].unit_name,
        "vertical": axes[-1].unit_name,
        "metres_per_unit": None if lengths is None else lengths[1:].tolist(),
    }


def _spacing(points: np.ndarray) -> dict[str, float] | None:
    distances = neighbor_distances(points)
    if not len(distances):
        return None
    low, median, high = np.percentile(distances, [10, 50, 90]).tolist()
    return {"p10": low, "median": median, "p90": high}


def _outliers(points: np.ndarray, sample: np.ndarray) -> list[str]:
    lower = np.percentile(sample, 1, axis=0, method="higher")
    upper = np.percentile(sample, 99, axis=0, method="lower")
    # Flat ground has almost no range of heights, so the diagonal sets a least margin.
    margin = np.maximum(3 * (upper - lower), 0.1 * np.linalg.norm(upper - lower))
    far = points[((points < lower - margin) | (points > upper + margin)).any(axis=1)]
    if not len(far):
        return []
    farthest = np.maximum(lower - far, far - upper).max()
    return [f"{len(far):,} points lie far from the rest, up to {farthest:.5g} away"]


def _float32_rounding(sample: np.ndarray, spacing: float) -> list[str]:
    coarsest = 0.0
    for axis in sample.T:
        values = np.unique(axis)
        step = float(np.spacing(np.float32(np.abs(np.median(axis)))))
        # The difference need not be zero, as the values may since have been saved with decimals.
        on_steps = np.abs(values - values.astype(np.float32)).max() <= step / 10
        if len(values) > 2 and on_steps and np.diff(values).min() < 1.5 * step:
            coarsest = max(coarsest, step)
    if coarsest < spacing / 20:
        return []
    return [
        f"its coordinates look rounded by float32, to steps of {coarsest:.3g}; "
        "export it again as float64 or LAS, or with an origin subtracted"
    ]


def _describe(values: np.ndarray) -> dict[str, Any]:
    numeric = values.dtype.kind in "biuf"
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    ranged = numeric and known.size
    return {
        "type": values.dtype.name if numeric else "text",
        "values_per_point": int(np.prod(values.shape[1:])),
        "min": known.min().item() if ranged else None,
        "max": known.max().item() if ranged else None,
        "missing": values.size - known.size,
    }


def _classes(scan: Scan, warnings: list[str]) -> dict[str, dict[str, int]]:
    histograms = {}
    for name in _CLASS_FIELDS:
        if name not in scan.fields or scan.fields[name].ndim != 1:
            continue
        codes, counts = np.unique(scan.fields[name], return_counts=True)
        if len(codes) > _MOST_CLASSES:
            warnings.append(f"field {name!r} has {len(codes):,} values, too many to be classes")
        else:
            keys = (f"{c:.10g}" if isinstance(c, float) else str(c) for c in codes.tolist())
            histograms[name] = dict(zip(keys, counts.tolist(), strict=True))
    return histograms
