"""`pointcarlo evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from pointcarlo.cli import options
from pointcarlo.cli.console import exit_if_any_failed, working
from pointcarlo.cli.tables import print_protocols, print_scores
from pointcarlo.pipeline.options import EVALUATE


@options.flags(EVALUATE, after="seed")
def evaluate(
    data: options.Data,
    model: options.ModelName = None,
    reference: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="Run no model, and score the classes in DATA against those in these files.",
        ),
    ] = None,
    field: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="With --reference, the field of DATA that holds the predicted classes.",
        ),
    ] = None,
    split: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The split to score: train, validation, test or all. The default is the test "
            "split, or else the validation split, or else every file.",
        ),
    ] = None,
    protocols: Annotated[
        bool, Option("--protocols", help="Print the score under each sampling protocol.")
    ] = False,
    seed: options.Seed = 0,
    device: options.Device = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Score a model, or labelled files, against the truth.

    By default, a model labels the files in DATA, and is compared with the classes that they have.
    Classes are merged and ignored as in its training, and --merge and --ignore add to that. A file
    that cannot be scored is named at the end, and does not stop the others.
    """
    given, failed = options.as_keywords(EVALUATE, flags), list[dict[str, str]]()
    from pointcarlo.pipeline.evaluate import Evaluation
    from pointcarlo.pipeline.loop import describe_failure

    def on_failure(file: Path, error: BaseException) -> None:
        failed.append({"input": str(file), "error": describe_failure(file, error)})

    names = None if protocols else ["uniform"]
    try:
        with working("cpu" if reference else device, names_device=not reference) as work:
            evaluation = Evaluation(given, work.device, work.progress, on_failure)
            task, found = evaluation.run(data, model, reference or None, field, split, names, seed)
    except ValueError:
        if not failed:
            raise
        found = {}  # the files' own errors say why there is nothing to score
    scores = {name: each._as_json() for name, each in found.items()}
    result = scores if protocols else scores.get("uniform", {})
    failed = list({failure["input"]: failure for failure in failed}.values())
    if as_json:
        lone = {} if result else {"error": failed[-1]["error"]}
        print(json.dumps(result | lone | ({"failed": failed} if failed else {})))
    elif result:
        (print_protocols if protocols else print_scores)(task, result)
    exit_if_any_failed(failed)
