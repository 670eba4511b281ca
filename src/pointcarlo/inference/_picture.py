"""A picture of labelled points from above."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pointcarlo.io._atomic import replacing


def draw_classes(
    path: Path,
    points: np.ndarray,
    panels: Mapping[str, np.ndarray],
    legend: Mapping[int, tuple[str, str]],
) -> None:
    """Write a PNG with one map per titled array of codes. `legend` gives each a name and colour."""
    figure = Figure(figsize=(6 * len(panels), 6.6), layout="constrained")
    bottom_up = np.argsort(points[:, 2])
    for axes, (title, codes) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        colours = [legend[code][1] for code in codes[bottom_up].tolist()]
        axes.scatter(*points[bottom_up, :2].T, c=colours, s=2.5, linewidths=0)
        axes.set(title=title, aspect="equal", xlabel="metres")
        axes.margins(0)
    patches = [Patch(color=colour, label=name) for name, colour in legend.values()]
    figure.legend(handles=patches, loc="outside lower center", ncols=len(patches), frameon=False)
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=120)
