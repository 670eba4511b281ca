"""`pointcarlo info`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from pointcarlo.cli.console import USER_ERRORS, print_error
from pointcarlo.cli.options import Columns, Json
from pointcarlo.terminal import printable


def info(
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="Point files, or folders of them.")
    ],
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Show what point files hold.

    For each file, this prints its extent, units, spacing, fields and classes, and warns of
    anything that looks wrong.
    """
    from pointcarlo.catalogue.inputs import find_inputs
    from pointcarlo.io import read
    from pointcarlo.io.summary import summarize

    results: list[dict[str, Any]] = []

    def report_failure(path: Path, error: BaseException) -> None:
        print_error(error)
        results.append({"file": str(path), "error": str(error)})

    files = find_inputs(paths, keep_outputs=True, on_error=lambda e: report_failure(e.path, e))
    for file, *_ in files:
        try:
            results.append({"file": str(file)} | summarize(read(file, columns=columns)))
        except USER_ERRORS as error:
            report_failure(file, error)
            continue
        if not as_json:
            _print_summary(results[-1])
    if as_json:
        print(json.dumps(results, indent=2))
    if any("error" in result for result in results):
        raise typer.Exit(1)


def _print_summary(summary: dict[str, Any]) -> None:
    lines = [summary["file"]]
    for heading, texts in _sections(summary):
        lines += [f"  {'' if row else heading:<16}{text}" for row, text in enumerate(texts)]
    for line in lines:
        print(printable(line).rstrip())
    print(flush=True)


def _sections(summary: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    yield "points", [f"{summary['points']:,}"]
    if summary["faces"] is not None:
        yield "triangles", [f"{summary['faces']:,}"]
    if extent := summary["extent"]:
        ranges = zip("xyz", extent["min"], extent["max"], strict=True)
        yield (
            "extent",
            [f"{a}  {low:.10g} to {high:.10g}  ({high - low:.6g})" for a, low, high in ranges],
        )
    yield "CRS", [summary["crs"] or "none"]
    yield "units", [_units(summary["units"])]
    if spacing := summary["spacing"]:
        text = "{median:.3g} to the nearest point (median); 80% between {p10:.3g} and {p90:.3g}"
        yield "spacing", [text.format(**spacing)]
    width = max(map(len, summary["fields"]), default=0)
    fields = [f"{name:<{width}}  {_field(field)}" for name, field in summary["fields"].items()]
    yield "fields", fields or ["none"]
    for name, counts in summary["classes"].items():
        total = summary["points"]
        yield name, [f"{code:>4}{n:>15,}{n / total:>9.1%}" for code, n in counts.items()]
    for warning in summary["warnings"]:
        yield "warning", [warning]


def _units(units: dict[str, Any] | None) -> str:
    if units is None:
        return "not given; assumed to be metres"
    if units["vertical"] in (None, units["horizontal"]):
        return units["horizontal"]
    return f"{units['horizontal']}; heights in {units['vertical']}"


def _field(field: dict[str, Any]) -> str:
    width = field["values_per_point"]
    text = f"{field['type'] + (f' x {width}' if width != 1 else ''):<12}"
    if field["min"] is not None:
        digits = {"float32": ".6g", "float64": ".12g"}.get(field["type"], "")
        text += f"{field['min']:{digits}} to {field['max']:{digits}}"
    return text + (f"  ({field['missing']:,} missing)" if field["missing"] else "")
