"""`pointcarlo compare`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pointcarlo.cli import options
from pointcarlo.cli.console import working
from pointcarlo.cli.tables import print_table
from pointcarlo.training.options import OPTIONS

_FLAGS = ("network", "width", "steps", "batch_points")


@options.flags({name: OPTIONS[name] for name in _FLAGS}, after="config")
def compare(
    task: Annotated[str, Argument(metavar="TASK", help="The task: classify, parts or normals.")],
    data: options.Data,
    out: Annotated[
        Path,
        Option(
            metavar="FOLDER",
            help="The folder for the runs. Runs that it already holds are resumed.",
        ),
    ],
    weightings: Annotated[
        str, Option(metavar="NAMES", help="The pair weightings to compare.")
    ] = "mc,normalized,average",
    seeds: Annotated[
        int, Option(min=2, max=100, metavar="N", help="The number of runs with each weighting.")
    ] = 3,
    config: options.Config = None,
    device: options.Device = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Compare pair weightings under uneven sampling.

    This trains a small network on evenly sampled shapes with each weighting. It then scores the
    validation shapes under every sampling protocol.
    """
    from pointcarlo.training.compare import compare_weightings
    from pointcarlo.training.toml import given_options

    with working(device) as work:
        result = compare_weightings(
            task,
            data,
            out,
            given_options(flags, config),
            weightings=weightings.replace(",", " ").split(),
            seeds=seeds,
            device=work.device,
            progress=work.progress,
        )
    if as_json:
        print(json.dumps(result))
        return
    print(f"{result['network']}, {result['metric']}: mean and standard deviation of {seeds} seeds")
    table = result["weightings"]
    rows = [
        [name, *(f"{cell['mean']:.1f} ({cell['deviation']:.1f})" for cell in row.values())]
        for name, row in table.items()
    ]
    print_table([["weighting", *next(iter(table.values()))], *rows])
