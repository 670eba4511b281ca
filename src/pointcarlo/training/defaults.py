"""Filling in the options that a user leaves out, from the task and the network."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from pointcarlo.io.fields import AXES
from pointcarlo.models.registry import check_arguments, is_built_in, network_class, parameters_of
from pointcarlo.options import checked
from pointcarlo.progress import log
from pointcarlo.tasks import SHAPES
from pointcarlo.tasks.base import Task
from pointcarlo.training.options import OPTIONS, Options

_DEFAULT_STEPS = 2000


def with_defaults(task: Task, given: Mapping[str, Any], device: torch.device) -> Options:
    if unusable := sorted(name for name in given if not _applies(name, task)):
        raise ValueError(f"{unusable[0]} does not apply to the task {task.name}")
    values = {**task.defaults, "batch_points": task.batch_points[device.type == "cuda"]}
    if "minutes" not in given:
        values["steps"] = _DEFAULT_STEPS
    if "start_from" in given:
        if settled := [name for name in given if OPTIONS[name].shapes_network]:
            raise ValueError(
                f"{settled[0]} cannot be chosen in fine-tuning: the model to start from decides it"
            )
        return Options(**values | dict(given))
    network = given.get("network", next(iter(task.networks)))
    if network not in task.networks and is_built_in(network_class(network)):
        choices = ", ".join(task.networks)
        raise ValueError(f"network must be one of {choices} for {task.name}, not {network!r}")
    parameters, arguments = parameters_of(network), given.get("arguments", {})
    defaults = {k: v for k, v in _network_defaults(task, network).items() if k not in arguments}
    options = Options(**values | defaults | {"network": network, **given})
    told = {"num_categories": 1} if "num_categories" in parameters else {}
    check_arguments(network, network_arguments(task, options, ()) | told)
    for name in ("width", "weighting"):
        if name in given and name not in parameters:
            log.info("network %s takes no %s", network, name)
        elif name in given and name in arguments:
            raise ValueError(f"{name} is given twice: as an option, and among the arguments")
    return options


def network_arguments(task: Task, options: Options, spacings: Sequence[float]) -> dict[str, Any]:
    """Returns our options that the network takes, then the task's arguments, then the user's."""
    parameters = parameters_of(options.network)
    offered = {"width": options.width, "weighting": options.weighting, "spacings": spacings}
    taken = {key: v for key, v in offered.items() if v is not None and key in parameters}
    return {**taken, **task.networks.get(options.network, {}), **(options.arguments or {})}


def saved_options(task: Task, options: Options) -> dict[str, Any]:
    """Returns the options that apply to the task and have a value."""
    return {name: v for name, v in vars(options).items() if v is not None and _applies(name, task)}


def _applies(name: str, task: Task) -> bool:
    return OPTIONS[name].scope in (None, *task.scopes)


def _network_defaults(task: Task, network: str) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for name in parameters_of(network).keys() & {"width", "weighting"}:
        with suppress(ValueError):  # a default that our option cannot hold stays the network's own
            defaults |= checked(OPTIONS, {name: parameters_of(network)[name].default})
    if SHAPES in task.scopes:
        is_from_paper = network.startswith("MC") and network in task.networks
        defaults["inputs"] = [] if is_from_paper else [*AXES]
        defaults |= {"width": 64} if network == "UNet" else {}
    return defaults
