"""The commands, and the one line that any failure becomes."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

from pointcarlo import __version__
from pointcarlo.cli import compare, demo, evaluate, info, predict, train, view
from pointcarlo.cli._console import USER_ERRORS, print_error

# Typer does not export the base class of its usage errors.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(info.info)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(compare.compare)
app.command()(view.view)


@app.callback(invoke_without_command=True)
def _pointcarlo(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Deep learning on point clouds. Start with `pointcarlo demo`."""
    if version or context.invoked_subcommand is None:
        print(f"pointcarlo {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        status = app(arguments, prog_name="pointcarlo", standalone_mode=False)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "pointcarlo"
        print_error(f"{error.format_message()} (see `{command} --help`)")
        status = 2
    except USER_ERRORS as error:
        print_error(error)
        status = 1
    sys.exit(status or 0)
