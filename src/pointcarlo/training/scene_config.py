"""The config of a new model of scenes, as far as the options and the points' spacing decide it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from torch import nn

from pointcarlo.model_file.config import Config, SceneSetup
from pointcarlo.model_file.inputs import Inputs
from pointcarlo.model_file.model import meta_network
from pointcarlo.models import UNet
from pointcarlo.models.registry import parameters_of
from pointcarlo.progress import log
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.spacing import COARSEST_INDOORS, measure_spacing, proposed_spacing
from pointcarlo.tasks.base import Task
from pointcarlo.training.data import DataRequest
from pointcarlo.training.defaults import network_arguments
from pointcarlo.training.options import Options

_LEVELS = 4
# Lengths in spacings of the finest level.
_HEIGHT_CELLS = (2, 8, 24)
# This is less than the sum of the radii: what lies farther away all but never changes a label.
_MARGIN = 40


def new_config(task: Task, options: Options) -> Config:
    """Returns a config without the classes and the input fields, which the data decides."""
    spacing, levels = options.spacing, options.levels or _LEVELS
    if levels != _LEVELS and "spacings" not in parameters_of(options.network):
        raise ValueError(
            f"levels does not apply to network {options.network}, which takes no spacings"
        )
    cells = () if options.heights == "none" else _HEIGHT_CELLS
    arguments = network_arguments(task, options, [2**level * spacing for level in range(levels)])
    if options.network == UNet.__name__ and levels > _LEVELS:
        arguments.setdefault("fine_levels", _LEVELS)
    margin, context = _margins(spacing, levels, options.network, arguments)
    return Config(
        task=task.name,
        network=options.network,
        arguments=arguments,
        setup=SceneSetup(
            units="metre",
            spacing=spacing,
            decimals=math.ceil(-math.log10(spacing / 100)),
            margin=margin,
            context=context,
        ),
        inputs=Inputs((), tuple(cell * spacing for cell in cells), spacing / 2, skips_strays=True),
    )


def _margins(
    spacing: float, levels: int, network: str, arguments: Mapping[str, Any]
) -> tuple[float, float]:
    """Returns how far the network sees all points, and how far a context branch sees, if any."""
    margin = _MARGIN * spacing * 2 ** max(0, levels - _LEVELS)
    fine = arguments.get("fine_levels") if network == UNet.__name__ else None
    if levels > _LEVELS and isinstance(fine, int) and fine < levels:
        return margin / 2 ** (levels - max(fine, _LEVELS)), margin
    return margin, 0.0


def with_reach_of(network: nn.Module, config: Config) -> Config:
    """Sets the margins for a network that was not built from the options."""
    spacings = getattr(network, "spacings", None) or config.arguments.get("spacings")
    spacing = config.scenes.spacing
    if isinstance(spacings, Sequence) and spacings:
        margin, context = _margins(spacings[0], len(spacings), config.network, config.arguments)
        least = _MARGIN * spacing  # the crops were this wide, so it may have learnt to use that
        setup = replace(config.scenes, margin=max(margin, least), context=context)
        config = replace(config, setup=setup)
    return with_stated_margin(config)


def is_deep(config: Config) -> bool:
    """Returns whether the network has more levels than the default, and so needs wider crops."""
    return len(config.arguments.get("spacings", ())) > _LEVELS


def with_stated_margin(config: Config) -> Config:
    margin = getattr(meta_network(config), "margin", None)
    if margin is None:
        return config
    if (
        isinstance(margin, bool)
        or not isinstance(margin, Real)
        or not 0 <= float(margin) < math.inf
    ):
        raise ValueError(
            f"network {config.network}: margin must be a number of metres, not {margin!r}"
        )
    return replace(config, setup=replace(config.scenes, margin=float(margin)))


def default_spacing(request: DataRequest, reading: Reading) -> float:
    if request.options.network == "MCSegScanNet":
        return COARSEST_INDOORS  # the finest level of the paper's network for rooms
    if spacing := request.training[0].conventions.spacing:
        return spacing
    request.progress(0, "measuring the point spacing")
    spacing = proposed_spacing(distance := measure_spacing(request.training, reading))
    log.info(f"points lie {distance:.2g} m apart, so --spacing is taken to be {spacing:g}")
    return spacing
