"""Scores as text."""

from collections.abc import Sequence
from typing import Any

from pointcarlo.cli._console import printable

_Figures = dict[str, str]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *figures in cells:
        aligned = (figure.rjust(width + 3) for figure, width in zip(figures, widths, strict=True))
        print(name.ljust(first) + "".join(aligned))


def print_scores(task: str, scores: dict[str, Any]) -> None:
    totals = _totals(task, scores)
    if task == "normals":
        rows = [[name, figure] for name, figure in totals.items()]
    elif task == "parts":
        rows = [["category", "shapes", *totals]]
        for row in scores["categories"]:
            rows.append([row["name"], f"{row['shapes']:,}", *_totals(task, row).values()])
        rows.append(["all", "", *totals.values()])
    else:
        is_scene = task == "segment"
        rows = [["class", "points", "IoU"] if is_scene else ["class", "shapes", "accuracy"]]
        for row in scores["classes"]:
            label = f"{row['code']} {row['name']}" if is_scene else row["name"]
            rows.append(
                [label, f"{row['count']:,}", _percent(row["iou" if is_scene else "recall"])]
            )
        rows += [[name, "", figure] for name, figure in totals.items()]
    print_table(rows)


def print_protocols(task: str, scores: dict[str, dict[str, Any]]) -> None:
    totals = {protocol: _totals(task, each) for protocol, each in scores.items()}
    rows = [[protocol, *figures.values()] for protocol, figures in totals.items()]
    print_table([["protocol", *totals["uniform"]], *rows])


def _totals(task: str, scores: dict[str, Any]) -> _Figures:
    if task == "normals":
        return {
            "mean angle": f"{scores['mean_angle']:.1f}",
            "sign ignored": f"{scores['mean_unsigned_angle']:.1f}",
        }
    keys = {
        "segment": {"mean IoU": "mean_iou", "accuracy": "accuracy"},
        "classify": {"mean of classes": "mean_recall", "accuracy": "accuracy"},
        "parts": {"accuracy": "accuracy", "instance mIoU": "instance_iou"},
    }
    return {name: _percent(scores[key]) for name, key in keys[task].items()}


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"
