"""Scores as text."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pointcarlo.classes import UNLABELLED
from pointcarlo.cli.console import printable

if TYPE_CHECKING:
    from pointcarlo.tasks.base import Task


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligns the first column to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *figures in cells:
        aligned = (figure.rjust(width + 3) for figure, width in zip(figures, widths, strict=True))
        print((name.ljust(first) + "".join(aligned)).rstrip())


def print_scores(task: "Task", scores: dict[str, Any]) -> None:
    if files := scores.get("files"):
        names = list(task.totals(scores))
        rows = [[f["file"], *(task.totals(f).get(name, "") for name in names)] for f in files]
        print_table([["file", *names], *rows])
        print()
    print_table(task.table(scores))
    if unpaired := scores.get("unpaired"):
        own, reference = unpaired["predicted"], unpaired["reference"]
        print(f"without a partner: {own:,} points, and {reference:,} of the reference")
    left_out: Counter[int] = Counter()
    for part in scores.get("categories", [scores]):
        left_out.update({row["code"]: row["count"] for row in part.get("left_out", ())})
    if left_out:
        each = (
            f"{n:,} {'without a class' if c == UNLABELLED else f'of class {c}'}"
            for c, n in left_out.items()
        )
        print(f"left out: {left_out.total():,} points ({'; '.join(each)})")


def print_protocols(task: "Task", scores: dict[str, dict[str, Any]]) -> None:
    totals = {protocol: task.totals(each) for protocol, each in scores.items()}
    rows = [[protocol, *figures.values()] for protocol, figures in totals.items()]
    print_table([["protocol", *totals["uniform"]], *rows])
