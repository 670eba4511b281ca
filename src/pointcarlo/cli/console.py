"""Notes, progress and errors on standard error; results on standard output."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TextIO

import typer

from pointcarlo.terminal import printable

if TYPE_CHECKING:
    import torch

USER_ERRORS = (ValueError, OSError, ImportError, MemoryError, FloatingPointError)


class Work(NamedTuple):
    device: "torch.device"
    progress: Callable[[float, str], None]


def print_note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_result(text: str, file: TextIO | None = None) -> None:
    print(printable(text), file=file, flush=True)


def error_text(error: BaseException | str) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror.lower()}"
    return str(error) or type(error).__name__


def print_error(error: BaseException | str) -> None:
    print_note(f"error: {error_text(error)}")


def exit_if_any_failed(failed: list[dict[str, str]]) -> None:
    for failure in failed:
        print_error(failure["error"])
    if failed:
        raise typer.Exit(1)


@contextmanager
def json_so_far(**entries: object) -> Iterator[None]:
    """What a command has done goes into the JSON object of its failure."""
    try:
        yield
    except Exception as error:
        vars(error)["json_so_far"] = entries
        raise


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_note(record.getMessage())


@contextmanager
def working(
    device_name: str | None, *, quiet: bool = False, names_device: bool = True
) -> Iterator[Work]:
    """Name the device, then show the library's notes and, on a terminal, a progress bar."""
    import torch

    from pointcarlo.device import describe_device, pick_device

    device = pick_device(device_name)
    if quiet:
        yield Work(device, lambda fraction, text: None)
        return
    if names_device:
        print_note(f"device: {describe_device(device)}")
    try:
        with showing_progress() as report:
            yield Work(device, report)
    except torch.OutOfMemoryError:
        raise MemoryError("the GPU is out of memory: lower --batch-points or --tile-size") from None


@contextmanager
def showing_progress() -> Iterator[Callable[[float, str], None]]:
    """Shows the library's notes and, on a terminal, a progress bar."""
    from rich import progress
    from rich.console import Console

    from pointcarlo.kernels.compiling import on_first_compilation

    bar = progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, soft_wrap=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        # Results that go to the same terminal must appear above the bar.
        redirect_stdout=sys.stdout.isatty(),
        # No thread of its own: data-loading workers are forked while it shows.
        auto_refresh=False,
    )
    task = bar.add_task("", total=1, visible=False)

    def report(fraction: float, text: str) -> None:
        if fraction < bar.tasks[0].completed:  # a new stage, whose time left is its own
            bar.reset(task)
        bar.update(task, completed=fraction, description=text, visible=True, refresh=True)

    log, handler = logging.getLogger("pointcarlo"), _NoteHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    waiting = "compiling kernels for this machine; they are cached for later runs where possible"
    try:
        with bar, on_first_compilation(lambda: print_note(waiting)):
            yield report
    finally:
        log.removeHandler(handler)
