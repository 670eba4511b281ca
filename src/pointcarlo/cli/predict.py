"""`pointcarlo predict`."""

import json
import sys
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import pointcarlo as pc
from pointcarlo.classes import STANDARD_NAMES
from pointcarlo.cli import head_start, options
from pointcarlo.cli.console import (
    exit_if_any_failed,
    json_so_far,
    print_result,
    working,
)
from pointcarlo.cli.tables import print_table
from pointcarlo.pipeline.options import PREDICT_FLAGS

if TYPE_CHECKING:
    from pointcarlo.model_file.config import Config


@options.flags(PREDICT_FLAGS, after="out")
def predict(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT", help="Point files, or folders of them.")
    ],
    model: options.ModelName = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="PATH", help="The file or folder to write. A classifier of shapes needs none."
        ),
    ] = None,
    device: options.Device = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Label point files with a model.

    This writes a copy of each file with a result for each point, and never changes an input. Give
    all the files of a survey at once, so that there are no seams between them. If the command is
    stopped, run it again: it skips the files that are finished. A classifier of shapes prints each
    file's class instead.
    """
    given = options.as_keywords(PREDICT_FLAGS, flags)
    is_alone = given["ray"] is None and given["shard"] is None
    decoding = head_start.decode_first(inputs if is_alone else [])
    if given["ray"] is None:
        head_start.wake_gpu(device)
    results: list[dict[str, Any]] = []
    failed: list[dict[str, str]] = []
    # The job picks and names its device. Ray's own messages would land among the results.
    with (
        json_so_far(results=results, failed=failed),
        decoding,
        working("cpu", names_device=False) as work,
        nullcontext(sys.stdout) as stdout,
        redirect_stdout(sys.stderr),
    ):
        from pointcarlo.model_file.model import as_model
        from pointcarlo.pipeline.predict import plan_labelling

        labelling = plan_labelling(
            inputs, out, as_model(model), model is None, given, work.progress
        )
        for result, prediction in labelling.run(device, work.progress, names_device=True):
            decoding.close()
            facts = {"input": str(result.input), **_facts(result, prediction)}
            (failed if result.error else results).append(facts)
            if not result.error and not as_json:
                print_result(_line(facts), stdout)

    if as_json:
        print(json.dumps({"results": results, "failed": failed}))
    else:
        _print_classes(results, labelling.job.plan.config)
    exit_if_any_failed(failed)


def _facts(result: "pc.FileResult", prediction: "pc.Prediction | None") -> dict[str, Any]:
    if result.error:
        return {"error": result.error}
    if prediction and (probabilities := prediction.probabilities):
        return {"class": next(iter(probabilities)), "probabilities": probabilities}
    counts: dict[str, Any] = {"points": result.points, "labelled": result.labelled}
    counts |= {"classes": result.classes, "kept": result.kept} if result.classes else {}
    return {"output": str(result.output), **counts, "skipped": result.skipped}


def _print_classes(results: list[dict[str, Any]], config: "Config") -> None:
    """Prints the number of points in each class, over all the files."""
    classes, kept = Counter[int](), Counter[int]()
    for facts in results:
        classes.update(facts.get("classes"))
        kept.update(facts.get("kept"))
    if not classes:
        return
    names = dict(zip(config.codes, config.names, strict=True))
    if config.has_standard_codes:
        # Where low and medium vegetation occur too, class 5 is only the high one.
        names = names | STANDARD_NAMES if classes.keys() & {3, 4} else STANDARD_NAMES | names
    rows = [
        (f"{code} {names.get(code, '')}", classes[code], kept[code]) for code in sorted(classes)
    ]
    rows.append(("all", classes.total(), kept.total()))
    print()
    print_table([["class", "points", "kept"], *([name, f"{n:,}", f"{k:,}"] for name, n, k in rows)])
    if older := sum("classes" not in facts and facts["labelled"] > 0 for facts in results):
        print(f"The table leaves out {older:,} files that an earlier version labelled.")


def _line(facts: dict[str, Any]) -> str:
    if "class" in facts:
        return f"{facts['input']}: {facts['class']} ({facts['probabilities'][facts['class']]:.0%})"
    line = f"{facts['output']}: {facts['labelled']:,} of {facts['points']:,} points labelled"
    return f"{line} by an earlier run" if facts.get("skipped") else line
