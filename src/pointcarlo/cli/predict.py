"""`pointcarlo predict`."""

import json
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pointcarlo as pc
from pointcarlo.cli import _options as options
from pointcarlo.cli._console import USER_ERRORS, print_error, print_result, working


def predict(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Point files, or folders of them.")
    ],
    model: options.ModelName = "aerial",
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
    confidence: Annotated[
        str | None, Option(metavar="NAME", help="A field that receives each label's probability.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="CODES", help="Points that have these classes keep them, as 7,9,64-67."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace outputs that exist. Inputs never are.")
    ] = False,
    category: Annotated[
        str | None,
        Option(metavar="NAME", help="For parts, the kind of shape. Default: its folder's name."),
    ] = None,
    separate: Annotated[
        bool, Option("--separate", help="Label each file alone, with no margin from the others.")
    ] = False,
    shard: Annotated[
        str | None,
        Option(metavar="I/N", help="Do only part I of N of the files. I counts from 1."),
    ] = None,
    ray: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Spread the files over a Ray cluster; local starts one."),
    ] = None,
    units: options.Units = None,
    tile_size: options.TileSize = None,
    columns: options.Columns = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Write a copy of each file with labels or normals, or print each shape's class."""
    kept = options.parse_codes(keep, "--keep")
    part = options.parse_shard(shard)
    from pointcarlo.inference._outputs import files_of_shard, plan_outputs
    from pointcarlo.inference._predict import check_options

    results: list[dict[str, Any]] = []
    failed: list[dict[str, str]] = []

    def record(source: Path, facts: dict[str, Any]) -> None:
        facts = {"input": str(source), **facts}
        (failed if "error" in facts else results).append(facts)
        if "error" not in facts and not as_json:
            print_result(_line(facts), stdout)

    # With Ray, the devices are the workers', and its own messages would land among the results.
    with (
        working(device if ray is None else "cpu", names_device=ray is None) as work,
        nullcontext(sys.stdout) as stdout,
        redirect_stdout(sys.stderr),
    ):
        loaded = pc.load(model)
        for_scenes: dict[str, Any] = {
            "confidence": confidence,
            "units": units,
            "tile_size": tile_size,
            "ray": ray,
        }
        check_options(
            loaded.task, out=out, field=field, category=category, keep=kept or None, **for_scenes
        )
        if out is None and loaded.task != "classify":
            raise ValueError("--out must name the file or folder that receives the results")
        shared: dict[str, Any] = {
            "model": loaded,
            "overwrite": overwrite,
            "columns": columns,
            "device": device,
            "progress": work.progress,
        }
        if loaded.task == "segment" and out is not None:
            pc.predict_files(
                inputs,
                out=out,
                field=field or "classification",
                keep=kept,
                separate=separate,
                shard=part,
                on_result=lambda result: record(result.input, _file_facts(result)),
                **for_scenes,
                **shared,
            )
        else:
            plan = plan_outputs(inputs, out)
            for source in files_of_shard(list(plan), *part):
                try:
                    shape = pc.predict(
                        source, out=plan[source], field=field, category=category, **shared
                    )
                except USER_ERRORS as error:
                    is_named = str(source) in str(error) or len(plan) == 1
                    record(source, {"error": str(error) if is_named else f"{source}: {error}"})
                else:
                    record(source, _shape_facts(shape, plan[source]))

    if as_json:
        print(json.dumps({"results": results, "failed": failed}))
    for failure in failed:
        print_error(failure["error"])
    if failed:
        raise typer.Exit(1)


def _file_facts(result: "pc.FileResult") -> dict[str, Any]:
    if result.error:
        return {"error": result.error}
    counts = {"points": result.points, "labelled": result.labelled}
    return {"output": str(result.output), **counts, "skipped": result.skipped}


def _shape_facts(result: "pc.Prediction", destination: Path | None) -> dict[str, Any]:
    if result.probabilities is not None:
        return {"class": next(iter(result.probabilities)), "probabilities": result.probabilities}
    counts = {"points": len(result.labelled), "labelled": int(result.labelled.sum())}
    return {"output": str(destination), **counts}


def _line(facts: dict[str, Any]) -> str:
    if "class" in facts:
        return f"{facts['input']}: {facts['class']} ({facts['probabilities'][facts['class']]:.0%})"
    line = f"{facts['output']}: {facts['labelled']:,} of {facts['points']:,} points labelled"
    return f"{line} by an earlier run" if facts.get("skipped") else line
