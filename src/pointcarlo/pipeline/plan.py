"""What the steps and outputs of a job agree on before any file is read."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointcarlo.model_file import Model
    from pointcarlo.model_file.config import Config
    from pointcarlo.survey.reader import Reading
    from pointcarlo.survey.site import Tiling


@dataclass
class Plan:
    """The outputs fill it in first, and then the steps in their order.

    Attributes:
        given_model: None if the job takes the files as they are. It then has no task or steps.
        is_default_model: Whether the user named no model.
        reading: How the files' points are read.
        tiling: How they are stored and cut into blocks.
        reach: Files up to this many metres apart affect each other's results.
        label_field: The field that receives the labels, or None if they are not kept.
        extra_fields: The further columns that the user asked for, each with the field that
            receives it, if any.
        codes: The classes that the steps may give.
        kept: Points that have these classes in their file keep them.
        locked: No other point may get these classes.
        needed: The columns that the outputs and the steps use.
        rereads_files: Whether an output reads each file again.
        ground: A file's surface, which the terrain step leaves in that file's copy of the plan.
        block_bytes: The memory that the network takes for a block on the CPU, if it can work on
            several at once.
        options: The values that decide the outputs, by the options' names.
    """

    given_model: Model | None
    task: Any
    is_default_model: bool
    reading: Reading
    tiling: Tiling
    reach: float = 0.0
    label_field: str | None = None
    extra_fields: dict[str, str | None] = field(default_factory=dict)
    codes: list[int] = field(default_factory=list)
    kept: Container[int] = ()
    locked: tuple[int, ...] = ()
    needed: set[str] = field(default_factory=set)
    rereads_files: bool = False
    ground: Any = None
    block_bytes: float | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        assert self.given_model is not None
        return self.given_model

    @property
    def config(self) -> Config:
        return self.model._config
