"""What an output is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.files import Sites
    from pointcarlo.survey.site import Block


@dataclass
class Output:
    """A dataclass whose fields are its options. It must be fit for pickling."""

    def configure(self, plan: Plan) -> None:
        """Enters in the plan which columns it needs, and how the files are to be read."""

    def open(self, file: Path, plan: Plan, files: Sites) -> Sink:
        """Is called before the file is read, so that a refusal costs no time."""
        raise NotImplementedError


class Sink:
    """An output's part in one file.

    Attributes:
        is_done: Whether an earlier run has done its work, so that the file is skipped.
    """

    is_done = False

    def begin(self, site: Any) -> None:
        """Is called once the file has been read, before the network runs."""

    def add(self, block: Block) -> None:
        """Takes a block on the host. Blocks come one at a time."""

    def finish(self, wait_for: Callable[[float], None]) -> None:
        """Runs on a thread of its own, while further blocks may still be added.

        `wait_for(n)` returns once the file's first n rows have been added, and with infinity,
        once all blocks have. It raises if the file fails.
        """

    def close(self) -> None:
        """Is called at the end, whether or not the file failed, and may be called again."""
