"""What a step is."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

if TYPE_CHECKING:
    import torch

    from pointcarlo.pipeline.plan import Plan
    from pointcarlo.survey.site import Block
    from pointcarlo.survey.store import StoredScene


@dataclass
class Step:
    """A dataclass whose fields are its options. It overrides the methods that it needs.

    Each block goes through every step's `on_device`, with its margin, and then through every
    step's `on_host`, without it. Until `start`, a step must be fit for pickling.

    Attributes:
        scope: It is part of a job only if the model's task has this scope.
        needs: The columns that it reads on the host. No others are fetched from the device.
        gives: The columns that it adds.
    """

    scope: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    gives: ClassVar[tuple[str, ...]] = ()

    def is_asked_for(self, plan: Plan) -> bool:
        """If it is not, it still runs when a later step needs a column that it gives.

        This is asked before any step's `configure`, so the plan has no locked classes yet.
        """
        return True

    def configure(self, plan: Plan) -> None:
        """Refuses options that the model cannot serve, and enters its own needs in the plan."""

    def start(self, plan: Plan, device: torch.device) -> None:
        """Is called once in each process, before its first block."""

    def for_one_site(self, plan: Plan) -> Self:
        """Returns a shallow copy for a second pass. Its `_plan` is that site's copy of the plan."""
        step = copy.copy(self)
        vars(step)["_plan"] = plan
        return step

    def begin(self, site: Any) -> None:
        """Is called before the blocks of each file, or of each group of small files."""

    def on_device(self, block: Block) -> None:
        """Works on tensors. On the CPU, it may be called for several blocks at once."""

    def on_host(self, block: Block) -> None:
        """Works on arrays. It may be called for several blocks at once, from other threads."""


@dataclass
class WholeFileStep(Step):
    """A step that must see a whole file, and a strip of the adjacent ones, before it can act.

    It gathers from the blocks of a first pass. Its `on_host`, and that of every later step, runs
    in a second pass. That overlaps with both passes of other files, so each file gets a shallow
    copy of those steps, and `on_device` must not use what `begin` has set.
    """

    def summarize(self, block: Block) -> Any:
        """Returns what it needs of a block on the host. Several blocks may come at once."""

    def gather(self, summary: Any) -> None:
        """Keeps a summary. They come one at a time, in the same order on any number of cores."""

    def wanted_from(self, other: StoredScene) -> np.ndarray:
        """Returns a mask of the adjacent file's occupied cells that it needs to gather from.

        It is asked once the file's own blocks have been gathered, with the cells next to them.
        """
        return np.zeros(len(other.cell_counts()[0]), bool)

    def solve(self) -> None:
        """Is called between the passes."""
