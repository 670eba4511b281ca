"""A model's config: its task, network, inputs and classes."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from pointcarlo import upgrade
from pointcarlo.classes import AS_THEY_ARE, Relabelling
from pointcarlo.model_file.inputs import InputField, Inputs
from pointcarlo.models.registry import build, parameters_of

_RELABELLING = ("merge", "ignore", "either")


@dataclass(frozen=True)
class SceneSetup:
    """How a scene reaches the network. Lengths are in `units`."""

    units: str
    spacing: float
    decimals: int
    margin: float
    context: float = 0.0
    """How far a context branch sees. Beyond the margin, it needs only its own sample."""
    checked_ground: bool = False
    airborne: bool = False
    """Whether it is a shipped model for outdoor surveys, which gets the steps of a delivery."""

    @property
    def cell(self) -> float:
        """The side of the cells in which a survey is stored while a network runs over it."""
        return max(self.margin, 10 * self.spacing)

    def reach(self, inputs: Inputs) -> float:
        """Returns how far the points that are read for a block must extend beyond it.

        A point in the margin takes its heights from up to two cells farther out.
        """
        return self.margin + 2 * max(inputs.height_cells, default=0)


@dataclass(frozen=True)
class ShapeSetup:
    """How a shape reaches the network: scaled to size 1, `points` points at a time."""

    points: int
    takes_positions: bool
    takes_normals: bool
    categories: tuple[str, ...]
    owners: tuple[int, ...]
    """For parts, the category of each output."""

    def features(self, fields: Tensor, points: Tensor, normals: Tensor) -> Tensor:
        # Times four, for about the spread of the other channels.
        parts = [fields, 4 * points] if self.takes_positions else [fields]
        return torch.cat([*parts, normals] if self.takes_normals else parts, dim=1)

    def category_index(self, category: str) -> int:
        """Returns 0 for a model without categories."""
        return self.categories.index(category) if self.categories else 0

    def outputs_of(self, category: str) -> list[int]:
        index = self.category_index(category)
        return [output for output, owner in enumerate(self.owners) if owner == index]


@dataclass(frozen=True)
class Config:
    task: str
    network: str
    arguments: dict[str, Any]
    setup: SceneSetup | ShapeSetup
    inputs: Inputs
    label_field: str = ""
    codes: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    relabelling: Relabelling = AS_THEY_ARE
    outputs: int = 0
    """The number of outputs of a network without classes."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What the task needs to remember, such as the scaling of a regression's values."""
    name: str = ""
    """The name under which the model comes with the package, if it does."""

    __setstate__ = upgrade.restore

    @property
    def scenes(self) -> SceneSetup:
        assert isinstance(self.setup, SceneSetup)
        return self.setup

    @property
    def shapes(self) -> ShapeSetup:
        assert isinstance(self.setup, ShapeSetup)
        return self.setup

    @property
    def parts(self) -> dict[str, list[int]]:
        setup = self.setup
        if not isinstance(setup, ShapeSetup) or not setup.owners:
            return {}
        return {name: [self.codes[i] for i in setup.outputs_of(name)] for name in setup.categories}

    @property
    def has_standard_codes(self) -> bool:
        """Whether its classes are those of the LAS standard, as their names tell."""
        pairs = zip(self.codes, self.names, strict=True)
        return any(name and name == self.relabelling.standard_name(code) for code, name in pairs)

    @property
    def num_outputs(self) -> int:
        return len(self.codes) or self.outputs

    @property
    def takes_categories(self) -> bool:
        """Only a network for parts is told the category, which is a classifier's answer."""
        has_parts = isinstance(self.setup, ShapeSetup) and bool(self.setup.owners)
        return has_parts and "num_categories" in parameters_of(self.network)

    def build_network(self) -> nn.Module:
        channels = self.inputs.channels
        if isinstance(self.setup, ShapeSetup):
            channels += 3 * (self.setup.takes_positions + self.setup.takes_normals)
        told = {"num_categories": len(self.shapes.categories)} if self.takes_categories else {}
        return build(self.network, channels, self.num_outputs, self.arguments | told)

    def as_dict(self) -> dict[str, Any]:
        """Returns the config as JSON holds it."""
        return json.loads(json.dumps(asdict(self)))

    @classmethod
    def from_dict(cls, entries: dict[str, Any]) -> Self:
        def with_tuples(values: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}

        entries = with_tuples(entries)
        inputs, setup = with_tuples(entries["inputs"]), with_tuples(entries["setup"])
        inputs["fields"] = tuple(InputField(**each) for each in inputs["fields"])
        merge, ignore, either = (entries["relabelling"].get(key, ()) for key in _RELABELLING)
        entries.update(
            setup=(SceneSetup if "margin" in setup else ShapeSetup)(**setup),
            inputs=Inputs(**inputs),
            relabelling=Relabelling.of(dict(merge), ignore, dict(either)),
        )
        return cls(**entries)
