"""`pointcarlo demo`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from pointcarlo.cli import options
from pointcarlo.cli.console import print_result, working
from pointcarlo.cli.tables import print_scores


def demo(
    out: Annotated[
        Path,
        Option(
            metavar="FOLDER", help="The folder to write to. Only files named demo-* are replaced."
        ),
    ] = Path("pointcarlo-demo"),
    survey: Annotated[
        bool,
        Option("--survey", help="Train nothing, and only write a simulated survey to practise on."),
    ] = False,
    steps: Annotated[int, Option(min=1, metavar="N", help="The number of training steps.")] = 150,
    seed: options.Seed = 0,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Train on a simulated aerial scan, then label a second one."""
    if survey:
        _write_survey(out, seed, as_json)
        return
    with working(device) as work:
        from pointcarlo.training.demo import TASK, run_demo

        scores, files = run_demo(
            out, steps=steps, seed=seed, device=work.device, progress=work.progress
        )
    if as_json:
        print(json.dumps({**scores._as_json(), "files": files._asdict()}, default=str))
        return
    print("On a simulated scan that the model has not seen:")
    print_scores(TASK, scores._as_json())
    print(f"model:    {files.model}\nlabelled: {files.labelled}\npicture:  {files.picture}")


def _write_survey(out: Path, seed: int, as_json: bool) -> None:
    from pointcarlo.training.simulate import write_survey

    files = write_survey(out, seed)
    if as_json:
        print(json.dumps({"files": files}, default=str))
        return
    for kind, text in {"survey": "without classes", "truth": "with their true classes"}.items():
        print_result(f"{files[kind][0].parent}: {len(files[kind])} tiles {text}")
