"""`pointcarlo predict`."""

import json
import sys
from contextlib import ExitStack, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pointcarlo as pc
from pointcarlo.cli import options
from pointcarlo.cli.console import USER_ERRORS, json_so_far, print_error, print_result, working
from pointcarlo.cli.paths import expanded

_SWITCH_SECONDS = 0.0005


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
            help="The field that receives the results. Default: classification, or by the task.",
        ),
    ] = None,
    confidence: Annotated[
        str | None, Option(metavar="NAME", help="A field that receives each label's probability.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="CODES", help="Points that have these classes keep them, as 7,9,64-67."),
    ] = None,
    lock: Annotated[
        list[str] | None,
        Option(metavar="CODES", help="As --keep, and no other point gets these classes."),
    ] = None,
    height: Annotated[
        str | None,
        Option(metavar="NAME", help="A field that receives the height above the ground."),
    ] = None,
    vegetation: Annotated[
        str | None,
        Option(
            metavar="LOW,HIGH", help="Split vegetation into 3, 4 and 5 at these heights, as 0.5,2."
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace outputs that exist. Inputs never are.")
    ] = False,
    category: Annotated[
        str | None,
        Option(metavar="NAME", help="For parts, the kind of shape. Default: its folder's name."),
    ] = None,
    separate: options.Separate = False,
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
    """Write a copy of each file with its results, or print each shape's class."""
    arguments = locals() | {
        "keep": options.codes(keep, "keep"),
        "lock": options.codes(lock, "lock"),
    }
    part = options.parse_shard(shard)
    results: list[dict[str, Any]] = []
    failed: list[dict[str, str]] = []
    # The job picks and names its device. Ray's own messages would land among the results.
    with (
        json_so_far(results=results, failed=failed),
        _head_start(inputs if ray is None and shard is None else []) as head_start,
        working("cpu", names_device=False) as work,
        nullcontext(sys.stdout) as stdout,
        redirect_stdout(sys.stderr),
    ):
        from pointcarlo.pipeline.predict import plan_job, run_job
        from pointcarlo.tasks.prediction import Request

        request = Request.of(arguments)
        job, files = plan_job(
            expanded(inputs), pc.load(model), request, overwrite, part, work.progress
        )
        for result, prediction in run_job(job, files, device, work.progress, names_device=True):
            head_start.close()
            facts = {"input": str(result.input), **_facts(result, prediction)}
            (failed if result.error else results).append(facts)
            if not result.error and not as_json:
                print_result(_line(facts), stdout)

    if as_json:
        print(json.dumps({"results": results, "failed": failed}))
    for failure in failed:
        print_error(failure["error"])
    if failed:
        raise typer.Exit(1)


def _head_start(inputs: list[Path]) -> ExitStack:
    """The first file is decoded while torch loads. What is wrong with the inputs is told later."""
    from pointcarlo.io.chunks import decoded_once
    from pointcarlo.io.discover import point_files

    stack = ExitStack()
    # Threads that read it get Python's lock sooner from this one, which imports Triton meanwhile.
    stack.callback(sys.setswitchinterval, sys.getswitchinterval())
    sys.setswitchinterval(_SWITCH_SECONDS)
    with suppress(*USER_ERRORS):
        for path in expanded(inputs[:1])[:1]:
            stack.enter_context(decoded_once(point_files(path)[0]))
    return stack


def _facts(result: "pc.FileResult", prediction: "pc.Prediction | None") -> dict[str, Any]:
    if result.error:
        return {"error": result.error}
    if prediction and (probabilities := prediction.probabilities):
        return {"class": next(iter(probabilities)), "probabilities": probabilities}
    counts = {"points": result.points, "labelled": result.labelled}
    return {"output": str(result.output), **counts, "skipped": result.skipped}


def _line(facts: dict[str, Any]) -> str:
    if "class" in facts:
        return f"{facts['input']}: {facts['class']} ({facts['probabilities'][facts['class']]:.0%})"
    line = f"{facts['output']}: {facts['labelled']:,} of {facts['points']:,} points labelled"
    return f"{line} by an earlier run" if facts.get("skipped") else line
