"""`pointcarlo predict`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pointcarlo as pc
from pointcarlo.cli import _options as options
from pointcarlo.cli._console import USER_ERRORS, print_error, working


def predict(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Point files, or folders of them.")
    ],
    out: Annotated[Path, Option(metavar="PATH", help="The labelled file, or a folder for them.")],
    model: options.ModelPath,
    field: Annotated[
        str, Option(metavar="NAME", help="The field that receives the labels.")
    ] = "classification",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace outputs that exist. Inputs never are.")
    ] = False,
    tile_size: options.TileSize = None,
    columns: options.Columns = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Write a copy of each file with every point labelled."""
    from pointcarlo.inference._outputs import plan_outputs

    written: list[dict[str, Any]] = []
    failed: list[dict[str, str]] = []
    with working(device) as work:
        plan, loaded = plan_outputs(inputs, out), pc.load(model)
        for source, destination in plan.items():
            try:
                result = pc.predict(
                    source,
                    model=loaded,
                    out=destination,
                    field=field,
                    overwrite=overwrite,
                    tile_size=tile_size,
                    columns=columns,
                    device=work.device,
                    progress=work.progress,
                )
            except USER_ERRORS as error:
                failed.append({"input": str(source), "error": str(error)})
                continue
            counts = {"points": len(result.labels), "labelled": int(result.labelled.sum())}
            written.append({"input": str(source), "output": str(destination), **counts})

    if as_json:
        print(json.dumps({"written": written, "failed": failed}))
    else:
        for file in written:
            print(f"{file['output']}: {file['labelled']:,} of {file['points']:,} points labelled")
    for failure in failed:
        is_named = failure["input"] in failure["error"] or len(plan) == 1
        print_error(failure["error"] if is_named else f"{failure['input']}: {failure['error']}")
    if failed:
        raise typer.Exit(1)
