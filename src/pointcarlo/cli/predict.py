"""`pointcarlo predict`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pointcarlo as pc
from pointcarlo.cli import _options as options
from pointcarlo.cli._console import USER_ERRORS, print_error, printable, working


def predict(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Point files, or folders of them.")
    ],
    model: options.ModelPath,
    out: Annotated[
        Path | None,
        Option(metavar="PATH", help="The labelled file, or a folder. A classifier needs none."),
    ] = None,
    field: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The field that receives the labels. Default: classification; label for parts.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace outputs that exist. Inputs never are.")
    ] = False,
    category: Annotated[
        str | None,
        Option(metavar="NAME", help="For parts, the kind of shape. Default: its folder's name."),
    ] = None,
    tile_size: options.TileSize = None,
    columns: options.Columns = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Write a copy of each file with labels or normals, or print each shape's class."""
    from pointcarlo.inference._outputs import plan_outputs
    from pointcarlo.inference._predict import check_options

    results: list[dict[str, Any]] = []
    failed: list[dict[str, str]] = []
    with working(device) as work:
        loaded = pc.load(model)
        check_options(loaded.task, out=out, field=field, category=category, tile_size=tile_size)
        if out is None and loaded.task != "classify":
            raise ValueError("--out must name the file or folder that receives the results")
        plan = plan_outputs(inputs, out)
        for source, destination in plan.items():
            try:
                result = pc.predict(
                    source,
                    model=loaded,
                    out=destination,
                    field=field,
                    overwrite=overwrite,
                    category=category,
                    tile_size=tile_size,
                    columns=columns,
                    device=work.device,
                    progress=work.progress,
                )
            except USER_ERRORS as error:
                failed.append({"input": str(source), "error": str(error)})
            else:
                results.append({"input": str(source), **_facts(result, destination)})

    if as_json:
        print(json.dumps({"results": results, "failed": failed}))
    else:
        for facts in results:
            print(printable(_line(facts)))
    for failure in failed:
        is_named = failure["input"] in failure["error"] or len(plan) == 1
        print_error(failure["error"] if is_named else f"{failure['input']}: {failure['error']}")
    if failed:
        raise typer.Exit(1)


def _facts(result: "pc.Prediction", destination: Path | None) -> dict[str, Any]:
    if result.probabilities is not None:
        return {"class": next(iter(result.probabilities)), "probabilities": result.probabilities}
    counts = {"points": len(result.labelled), "labelled": int(result.labelled.sum())}
    return {"output": str(destination), **counts}


def _line(facts: dict[str, Any]) -> str:
    if "class" in facts:
        return f"{facts['input']}: {facts['class']} ({facts['probabilities'][facts['class']]:.0%})"
    return f"{facts['output']}: {facts['labelled']:,} of {facts['points']:,} points labelled"
