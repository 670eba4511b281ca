"""All that a model is beside its weights."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from pointcarlo.models._classes import AS_THEY_ARE, Relabelling
from pointcarlo.models._classification import MCClass, MCClassH, MCClassS
from pointcarlo.models._encoder import Encoder
from pointcarlo.models._inputs import InputField, Inputs
from pointcarlo.models._normals import MCNorm, MCNormS
from pointcarlo.models._segmentation import MCSeg, MCSegScanNet
from pointcarlo.models._unet import UNet

# Each task's first network is its default.
_CLASSES: dict[str, tuple[type[nn.Module], ...]] = {
    "segment": (UNet, MCSegScanNet),
    "classify": (Encoder, MCClassS, MCClass, MCClassH),
    "parts": (MCSeg, UNet),
    "normals": (UNet, MCNormS, MCNorm),
}
NETWORKS = {task: {kind.__name__: kind for kind in kinds} for task, kinds in _CLASSES.items()}


@dataclass(frozen=True)
class SceneSetup:
    """How a scene reaches the network. Lengths are in `units`."""

    units: str
    spacing: float
    decimals: int
    margin: float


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
        """0 for a model without categories."""
        return self.categories.index(category) if self.categories else 0

    def outputs_of(self, category: str) -> list[int]:
        index = self.category_index(category)
        return [output for output, owner in enumerate(self.owners) if owner == index]


@dataclass(frozen=True)
class Description:
    task: str
    network: str
    arguments: dict[str, Any]
    setup: SceneSetup | ShapeSetup
    inputs: Inputs
    label_field: str = ""
    codes: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    relabelling: Relabelling = AS_THEY_ARE

    @property
    def scenes(self) -> SceneSetup:
        assert isinstance(self.setup, SceneSetup)
        return self.setup

    @property
    def shapes(self) -> ShapeSetup:
        assert isinstance(self.setup, ShapeSetup)
        return self.setup

    @property
    def takes_categories(self) -> bool:
        return self.network == "MCSeg"

    def build_network(self) -> nn.Module:
        kind, channels = NETWORKS[self.task][self.network], self.inputs.channels
        if isinstance(self.setup, ShapeSetup):
            channels += 3 * (self.setup.takes_positions + self.setup.takes_normals)
        if kind in (MCNormS, MCNorm):
            return kind(channels, **self.arguments)
        outputs = 3 if self.task == "normals" else len(self.codes)
        told = {"num_categories": len(self.shapes.categories)} if self.takes_categories else {}
        return kind(channels, outputs, **self.arguments, **told)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        entries = json.loads(text)
        inputs, relabelling, setup = entries["inputs"], entries["relabelling"], entries["setup"]
        inputs["fields"] = tuple(InputField(**field) for field in inputs["fields"])
        inputs["height_cells"] = tuple(inputs["height_cells"])
        setup = {key: tuple(v) if isinstance(v, list) else v for key, v in setup.items()}
        entries.update(
            setup=(SceneSetup if entries["task"] == "segment" else ShapeSetup)(**setup),
            inputs=Inputs(**inputs),
            codes=tuple(entries["codes"]),
            names=tuple(entries["names"]),
            relabelling=Relabelling.of(dict(relabelling["merge"]), relabelling["ignore"]),
        )
        return cls(**entries)
