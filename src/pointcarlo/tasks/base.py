"""What a task is: its data, loss, prediction, scores and defaults."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import field_names
from pointcarlo.device import Device
from pointcarlo.io.fields import common_name
from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.model_file.inputs import InputField
from pointcarlo.models.batch import IGNORED, Batch
from pointcarlo.models.registry import check_arguments, is_built_in, network_class, parameters_of
from pointcarlo.progress import Progress, log
from pointcarlo.tasks import TASKS, task_named
from pointcarlo.tasks.options import OPTIONS, Options, checked
from pointcarlo.tasks.prediction import EVERY_TASK_TAKES, Predictor, Request

Loss = Callable[[Tensor, Tensor], Tensor]
Table = list[list[str]]

_DEFAULT_STEPS = 2000
# In steps of float32. Rounding then adds an error of under 2% of a field's standard deviation.
_LEAST_DEVIATION = 16
CONSTANT = "the same for every training point, to the 7 digits of float32"


class AnyScores(Protocol):
    def _as_json(self) -> dict[str, Any]: ...


class Metric(NamedTuple):
    """The one figure by which a task's models are ranked."""

    key: str
    """Its name among the scores."""
    label: str
    is_error: bool = False
    format: str = ".1f"

    def shown(self, scores: Mapping[str, Any]) -> float:
        """In the label's unit."""
        return scores[self.key] * (1 if self.is_error else 100)

    def text(self, scores: Mapping[str, Any]) -> str:
        return f"{self.label} {self.shown(scores):{self.format}}"

    def merit(self, scores: Mapping[str, Any]) -> float:
        return -scores[self.key] if self.is_error else scores[self.key]


@dataclass(frozen=True)
class Plan:
    """What a run is to learn from.

    Attributes:
        start: The config of the model that is fine-tuned.
        legacy: The run was begun by version 0.1.0, and goes on by its rules.
    """

    training: Sequence[Entry]
    validation: Sequence[Entry]
    options: Options
    start: Config | None
    legacy: bool
    progress: Progress
    validates: bool = True

    def field_names(self, given: Iterable[str]) -> list[str]:
        """As the config has them. Version 0.1.0 took a lone `height` for z, and `r` for red."""
        return [*map(common_name, given)] if self.legacy else field_names(given)


class TrainingData(Protocol):
    @property
    def config(self) -> Config: ...

    @property
    def options(self) -> Options:
        """The plan's, with those filled in that the data decides."""

    def class_counts(self) -> np.ndarray:
        """How often each target occurs."""

    def summary(self) -> list[str]:
        """Lines about the data, for the user."""

    def batches(
        self, numbers: Iterator[int], device: torch.device, workers: int
    ) -> Iterable[Batch]:
        """A batch depends on its number, and not on those before it."""

    def validate(self, model: Model, device: torch.device) -> AnyScores: ...


class Task(ABC):
    """A task's module makes one instance.

    Attributes:
        networks: Ours that suit it, each with its further arguments. The first is the default.
        scopes: Which training options apply.
        defaults: Those that differ from the options' own.
        batch_points: The default on a CPU and on a GPU.
        takes: Which of a `Request`'s options apply.
    """

    name: str
    metric: Metric
    networks: ClassVar[Mapping[str, Mapping[str, Any]]]
    scopes: ClassVar[tuple[str, ...]]
    defaults: ClassVar[Mapping[str, Any]] = {}
    batch_points: ClassVar[tuple[int, int]]
    takes: ClassVar[tuple[str, ...]]
    label_smoothing = 0.0

    @abstractmethod
    def prepare(self, plan: Plan) -> TrainingData: ...

    @abstractmethod
    def predictor(self, model: Model, request: Request, entries: Sequence[Entry]) -> Predictor: ...

    @abstractmethod
    def evaluate(
        self,
        model: Model,
        request: Request,
        entries: Sequence[Entry],
        protocols: Sequence[str],
        device: Device,
        progress: Progress,
    ) -> dict[str, AnyScores]:
        """The scores under each sampling protocol."""

    @abstractmethod
    def totals(self, scores: Mapping[str, Any]) -> dict[str, str]:
        """The main figures, as they are printed."""

    def table(self, scores: Mapping[str, Any]) -> Table:
        return [[name, figure] for name, figure in self.totals(scores).items()]

    def loss(self, data: TrainingData, device: torch.device) -> Loss:
        """Of a network's float32 outputs and a batch's targets."""
        tensor = class_weights(data, device)
        return lambda scores, targets: cross_entropy(scores, targets, tensor, self.label_smoothing)

    def identities(self, config: Config) -> Sequence[Hashable]:
        """What makes two models' outputs the same class."""
        return config.codes

    def network_defaults(self, network: str) -> dict[str, Any]:
        """A default that is no value of our option stays the network's own affair."""
        defaults: dict[str, Any] = {}
        for name in parameters_of(network).keys() & {"width", "weighting"}:
            with suppress(ValueError):
                defaults |= checked({name: parameters_of(network)[name].default})
        return defaults

    def network_arguments(self, options: Options, spacings: Sequence[float]) -> dict[str, Any]:
        """Our options that the network takes, then the task's arguments, then the user's."""
        parameters = parameters_of(options.network)
        offered = {"width": options.width, "weighting": options.weighting, "spacings": spacings}
        taken = {key: v for key, v in offered.items() if v is not None and key in parameters}
        return {**taken, **self.networks.get(options.network, {}), **(options.arguments or {})}

    def with_defaults(self, given: Mapping[str, Any], device: torch.device) -> Options:
        if unusable := sorted(name for name in given if not self._has_option(name)):
            raise ValueError(f"{unusable[0]} does not apply to the task {self.name}")
        values = {**self.defaults, "batch_points": self.batch_points[device.type == "cuda"]}
        if "minutes" not in given:
            values["steps"] = _DEFAULT_STEPS
        if "start_from" in given:
            if settled := [name for name in given if OPTIONS[name].shapes_network]:
                raise ValueError(
                    f"{settled[0]} cannot be chosen: the model to start from decides it"
                )
            return Options(**values | dict(given))
        network = given.get("network", next(iter(self.networks)))
        if network not in self.networks and is_built_in(network_class(network)):
            choices = ", ".join(self.networks)
            raise ValueError(f"network must be one of {choices} for {self.name}, not {network!r}")
        parameters, arguments = parameters_of(network), given.get("arguments", {})
        defaults = {k: v for k, v in self.network_defaults(network).items() if k not in arguments}
        options = Options(**values | defaults | {"network": network, **given})
        told = {"num_categories": 1} if "num_categories" in parameters else {}
        check_arguments(network, self.network_arguments(options, ()) | told)
        for name in ("width", "weighting"):
            if name in given and name not in parameters:
                log.info("network %s takes no %s", network, name)
            elif name in given and name in arguments:
                raise ValueError(f"{name} is given twice: as an option, and among the arguments")
        return options

    def saved_options(self, options: Options) -> dict[str, Any]:
        """Those that apply, and have a value."""
        values = vars(options).items()
        return {name: v for name, v in values if v is not None and self._has_option(name)}

    def check(self, request: Request) -> Request:
        given = (each.name for each in fields(request) if vars(request)[each.name] != each.default)
        for name in given:
            if name not in self.takes + EVERY_TASK_TAKES:
                others = " and ".join(task for task in TASKS if name in task_named(task).takes)
                raise ValueError(
                    f"{name} does not apply to this model, whose task is {self.name}: "
                    f"{name} is for {others} models"
                )
        return request

    def _has_option(self, name: str) -> bool:
        return OPTIONS[name].scope in (None, *self.scopes)


def class_weights(data: TrainingData, device: torch.device) -> Tensor:
    """Balanced ones are the paper's: the rarest class counts at most 4.3 times the commonest."""
    counts, chosen, config = data.class_counts(), data.options.class_weights, data.config
    weights = np.ones(len(counts))
    if isinstance(chosen, dict):
        codes = [*config.codes, *config.relabelling.sets()]
        if unknown := chosen.keys() - {*codes}:
            raise ValueError(f"class_weights names {min(unknown)}, which is not among {codes}")
        weights[[codes.index(code) for code in chosen]] = [*chosen.values()]
    elif chosen == "balanced":
        weights /= np.log(1.2 + counts / counts.sum())
    return torch.tensor(weights, dtype=torch.float32, device=device)


def cross_entropy(
    scores: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0
) -> Tensor:
    """Weighted by class. Zero, where torch's is NaN, if every target is ignored."""
    losses = torch.nn.functional.cross_entropy(
        scores, targets, ignore_index=IGNORED, reduction="none", label_smoothing=smoothing
    )
    return weighted_mean(losses, weights[targets.clamp(min=0)] * (targets != IGNORED))


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1e-6)


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def scaled_fields(
    defaults: Mapping[str, float | None], tables: Sequence[np.ndarray], *, must_vary: bool
) -> list[InputField]:
    """Each field, a column of the tables, with its mean and standard deviation."""
    scaled = []
    for column, (name, default) in enumerate(defaults.items()):
        values = np.concatenate([table[:, column] for table in tables], dtype=np.float64)
        values = values[np.isfinite(values)]
        mean, deviation = (values.mean(), values.std()) if len(values) else (0.0, 0.0)
        step = float(np.spacing(np.float32(abs(mean))))
        if must_vary and deviation == 0:
            raise ValueError(f"input field {name!r} is absent or {CONSTANT}")
        if 0 < deviation < _LEAST_DEVIATION * step:
            log.warning(
                f"field {name!r} varies by {deviation:.2g} round {mean:.7g}, where float32 rounds "
                f"it to steps of {step:.2g}; subtract an offset from it to keep its detail"
            )
        scaled.append(InputField(name, float(mean), float(deviation), default))
    return scaled


def check_not_input(label_field: str, inputs: Iterable[str]) -> None:
    if label_field in inputs:
        raise ValueError(f"field {label_field!r} holds the truth, so it cannot be an input")
