"""`pointcarlo demo`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from pointcarlo.cli import options
from pointcarlo.cli.console import working
from pointcarlo.cli.tables import print_scores


def demo(
    out: Annotated[
        Path, Option(metavar="FOLDER", help="Where the files named demo-* are written.")
    ] = Path("pointcarlo-demo"),
    steps: Annotated[int, Option(min=1, metavar="N", help="Steps to train for.")] = 150,
    seed: options.Seed = 0,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Train on a simulated aerial scan, then label a second one."""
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
