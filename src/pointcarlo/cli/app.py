"""The commands, and the one line that any failure becomes."""

import atexit
import gc
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from pointcarlo import __version__
from pointcarlo.cli import compare, demo, evaluate, info, predict, raster, train, view
from pointcarlo.cli.console import USER_ERRORS, error_text, print_error
from pointcarlo.memory import reuse_freed_memory

# Typer does not export the base class of its usage errors.
_UsageError: Any = typer.BadParameter.__base__
_INTERRUPTED = 130
_SWITCH_SECONDS = 0.0005
_PIPELINE_COMMANDS = ("predict", "evaluate", "raster")

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(info.info)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(raster.raster)
app.command()(compare.compare)
app.command()(view.view)


@app.callback(invoke_without_command=True)
def _pointcarlo(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    plugin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="Import this Python file or module to register its networks. May be repeated.",
        ),
    ] = None,
) -> None:
    """Deep learning on point clouds. Start with `pointcarlo demo`."""
    if version or context.invoked_subcommand is None:
        print(f"pointcarlo {__version__}" if version else context.get_help())
        raise typer.Exit
    if "torch" not in sys.modules:
        # torch's idle threads would otherwise spin, on the cores that our kernels need.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if context.invoked_subcommand in _PIPELINE_COMMANDS and "torch" not in sys.modules:
        # Full collections find nothing among the imports, and take half a second in all.
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        reuse_freed_memory()
        # Threads that come back from a kernel get the GIL sooner from one that runs Python.
        sys.setswitchinterval(_SWITCH_SECONDS)
    for each in plugin or ():
        from pointcarlo.models.registry import import_plugin

        import_plugin(each)


def _end_quickly(status: list[int]) -> None:
    """The last garbage collection takes half a second in torch.

    Without it, Triton would print all that is left of it as leaks. So a command that has closed
    all its files, and has given its `status`, skips the rest of Python's shutdown too.
    """
    if status:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(*status)
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    ending: list[int] = []
    if arguments is None:
        arguments = sys.argv[1:]
        atexit.register(_end_quickly, ending)  # runs after the handlers of all that is imported

    def print_json(text: str, error: BaseException | None = None) -> None:
        # Under torchrun, the first process alone prints.
        if "--json" in arguments and os.environ.get("RANK", "0") == "0":
            print(json.dumps({"error": text, **getattr(error, "json_so_far", {})}))

    try:
        status = app(arguments, prog_name="pointcarlo", standalone_mode=False)
        if status == _INTERRUPTED:
            print_json("interrupted")
    except Exception as error:
        status, text = 1, error_text(error)
        if isinstance(error, _UsageError):
            command = error.ctx.command_path if error.ctx else "pointcarlo"
            status, text = 2, f"{error.format_message()} (see `{command} --help`)"
            if getattr(error, "option_name", None) == "--plugin" and command != "pointcarlo":
                text = "--plugin goes before the command, as in `pointcarlo --plugin FILE train`"
        print_json(text, error)
        if not isinstance(error, (_UsageError, *USER_ERRORS)):
            raise
        print_error(text)
    if list(arguments[:1]) in (["predict"], ["evaluate"]):  # with no plugin
        ending.append(status or 0)
    sys.exit(status or 0)
