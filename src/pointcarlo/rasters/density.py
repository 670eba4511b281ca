"""Measuring how densely a file was scanned."""

import numpy as np

from pointcarlo.survey.store import StoredScene

_SAMPLED_CELLS = 25


def first_return_density(scene: StoredScene) -> float:
    """First returns to the square unit round a typical point. Its first value is the return number.

    A header's box would not do, since a corridor or a coast fills little of it.
    """
    places, counts = scene.cell_counts()
    if not len(counts):
        return 0.0
    order = counts.argsort(kind="stable")
    ranks = (np.arange(_SAMPLED_CELLS) + 0.5) / _SAMPLED_CELLS * counts.sum()
    chosen, weights = np.unique(
        order[counts[order].cumsum().searchsorted(ranks)], return_counts=True
    )
    densities = []
    for cell in chosen:
        records = scene.read(places[[cell, cell]])
        # A small scan does not fill a cell.
        area = np.ptp(records["point"][:, 0]) * np.ptp(records["point"][:, 1])
        area = area if len(records) >= 100 and area else scene.store.cell**2
        densities.append(np.count_nonzero(~(records["values"][:, 0] > 1)) / area)
    return float(np.median(np.repeat(densities, weights)))
