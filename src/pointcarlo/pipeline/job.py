"""Putting a job together from a model, the options and the outputs.

What needs torch is imported inside functions, since a job without a model does without it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pointcarlo.catalogue.entry import Entry
from pointcarlo.options import Option, checked, configured, declared
from pointcarlo.pipeline.options import InputOptions
from pointcarlo.pipeline.outputs.base import Output
from pointcarlo.pipeline.plan import Plan
from pointcarlo.pipeline.steps import STEPS, Step
from pointcarlo.survey.plain_files import PlainFiles
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.site import Tiling
from pointcarlo.survey.sites import Sites
from pointcarlo.tasks import SCENES, TASKS, task_named

if TYPE_CHECKING:
    from pointcarlo.model_file import Model


@dataclass(frozen=True)
class Job:
    """It can be sent to another process."""

    plan: Plan
    steps: Sequence[Step]
    outputs: Sequence[Output]
    inputs: InputOptions

    def files(self, entries: Sequence[Entry]) -> Sites:
        plan = self.plan
        if plan.given_model is None:
            return PlainFiles(entries, plan.reading, plan.tiling.cell)
        from pointcarlo.pipeline.shapes import ShapeFiles
        from pointcarlo.survey.files import Survey

        if SCENES not in plan.task.scopes:
            return ShapeFiles(entries, plan)
        separate = self.inputs.separate
        return Survey(entries, plan.reading, plan.tiling, plan.reach, separate, plan.rereads_files)


def given_options(
    options: Mapping[str, Option], values: Mapping[str, Any], task: str
) -> dict[str, Any]:
    """Checks the values, and returns those that are set. Each must apply to the task."""
    given = checked(options, values)
    given = {name: v for name, v in given.items() if v not in (options[name].default, [], {})}
    given = {name: value for name, value in given.items() if value is not False}
    for name in given:
        if (scope := options[name].scope) not in (None, *task_named(task).scopes):
            others = " and ".join(each for each in TASKS if scope in task_named(each).scopes)
            raise ValueError(
                f"{name} does not apply to this model, whose task is {task}: "
                f"{name} is for {others} models"
            )
    return given


def make_job(
    model: Model, given: Mapping[str, Any], outputs: Sequence[Output], is_default: bool = False
) -> Job:
    from pointcarlo.model_file.model import as_model

    inputs = configured(InputOptions, given)
    plan = _first_plan(as_model(model), inputs, is_default)
    for output in outputs:
        output.configure(plan)
    steps: list[Step] = []
    for kind in reversed([kind for kind in STEPS if kind.scope in plan.task.scopes]):
        step = configured(kind, given)
        if step.is_asked_for(plan) or any(set(step.gives) & set(later.needs) for later in steps):
            steps.insert(0, step)
    for step in steps:
        step.configure(plan)
    plan.needed.update(plan.extra_fields, *(step.needs for step in steps))
    for part in (inputs, *steps, *outputs):
        for name, option in declared(part).items():
            if option.changes_output and (value := getattr(part, name)) != option.default:
                plan.options[name] = value
    return Job(plan, steps, outputs, inputs)


def job_without_model(
    reading: Reading, tiling: Tiling, inputs: InputOptions, outputs: Sequence[Output]
) -> Job:
    """The outputs get the blocks as they are read, with the files' own classes and fields."""
    plan = Plan(None, None, False, reading, tiling)
    for output in outputs:
        output.configure(plan)
    return Job(plan, [], outputs, inputs)


def _first_plan(model: Model, inputs: InputOptions, is_default: bool) -> Plan:
    from pointcarlo.model_file.config import SceneSetup

    config, task = model._config, task_named(model.task)
    tiling, decimals = Tiling(cell=1, spacing=1), None  # a shape is not cut into blocks
    if isinstance(setup := config.setup, SceneSetup):
        tiling = Tiling(setup.cell, setup.spacing, setup.reach(config.inputs), setup.context)
        decimals = setup.decimals
    reading = Reading(
        fields=config.inputs.defaults,
        origins=config.inputs.origins,
        decimals=decimals,
        columns=inputs.columns,
        units=inputs.units,
        has_classes=bool(config.codes),
    )
    field = task.default_field(config) if "label" in task.columns else None
    return Plan(
        model, task, is_default, reading, tiling, label_field=field, codes=list(config.codes)
    )
