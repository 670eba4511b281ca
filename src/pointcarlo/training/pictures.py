"""A run's curves and confusion matrix."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pointcarlo.io.atomic import replacing
from pointcarlo.tasks.base import Metric

_MOST_WITH_COUNTS = 12
_MOST_WITH_NAMES = 60
_MOST_PANELS = 25
_LONGEST_NAME = 24


def draw_curves(path: Path, history: Sequence[dict[str, Any]], metric: Metric) -> None:
    figure = Figure(figsize=(9, 3.6))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.14, top=0.9)
    curves = {
        "training loss": [entry["loss"] if entry["steps"] else math.nan for entry in history],
        f"validation {metric.label}": [metric.shown(entry["validation"]) for entry in history],
    }
    for axes, (title, values) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        axes.plot([entry["steps"] for entry in history], values, marker="o")
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    _save(figure, path)


def draw_confusion(path: Path, scores: dict[str, Any]) -> None:
    """Draws one matrix, or one for each category of shapes. A task without classes has none."""
    panels = scores.get("categories", [scores])[:_MOST_PANELS]
    if "confusion" not in panels[0]:
        return
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    most = min(_MOST_WITH_NAMES, max(len(panel["confusion"]["codes"]) for panel in panels))
    side = 3 + most * (0.4 if most <= _MOST_WITH_COUNTS else 0.16)
    figure = Figure(figsize=(side * columns, side * rows), layout="constrained")
    for number, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, number)
        axes.set_title(panel.get("name", "")[:_LONGEST_NAME], parse_math=False)
        _draw_matrix(axes, panel["confusion"])
    _save(figure, path)


def _draw_matrix(axes: Axes, confusion: dict[str, Any]) -> None:
    counts = np.array(confusion["counts"])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true")
    if len(counts) <= _MOST_WITH_NAMES:
        pairs = zip(confusion["codes"], confusion["names"], strict=True)
        names = [name[:_LONGEST_NAME] or str(code) for code, name in pairs]
        axes.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
    if len(counts) <= _MOST_WITH_COUNTS:
        for row, column in np.argwhere(counts):
            text, colour = f"{counts[row, column]:,}", "w" if shares[row, column] > 0.5 else "k"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=8)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # class names may be in any script
        figure.savefig(temporary, format="png", dpi=100)
