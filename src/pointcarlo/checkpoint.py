"""A trained model, and the one safetensors file that holds it."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from pointcarlo.io._atomic import replacing
from pointcarlo.models import UNet
from pointcarlo.models._classes import Relabelling
from pointcarlo.models._inputs import InputField, Inputs

__all__ = ["Model", "load"]

FORMAT_VERSION = 1
FILE_IN_RUN = "model.safetensors"
_NETWORKS = {"UNet": UNet}


@dataclass(frozen=True)
class Description:
    """Everything but the weights. Lengths are in `units`."""

    task: str
    network: str
    arguments: dict[str, Any]
    units: str
    decimals: int
    margin: float
    inputs: Inputs
    label_field: str
    codes: tuple[int, ...]
    names: tuple[str, ...]
    relabelling: Relabelling

    def build_network(self) -> torch.nn.Module:
        return _NETWORKS[self.network](self.inputs.channels, len(self.codes), **self.arguments)


class Model:
    """A trained network with all that is needed to apply it. `load` and `train` return one."""

    def __init__(self, network: torch.nn.Module, description: Description) -> None:
        self.network = network
        self._description = description

    @property
    def task(self) -> str:
        return self._description.task

    @property
    def classes(self) -> dict[int, str]:
        """Code and name of each of the network's outputs, in order. A name may be empty."""
        return dict(zip(self._description.codes, self._description.names, strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file, which appears whole or not at all."""
        tensors = {
            name: tensor.detach().cpu().contiguous()
            for name, tensor in self.network.state_dict().items()
        }
        description = json.dumps(asdict(self._description))
        metadata = {
            "pointcarlo_format": str(FORMAT_VERSION),
            "description": description,
            "sha256": _digest(description, tensors),
        }
        with replacing(Path(path)) as temporary:
            temporary.write_bytes(safetensors.torch.save(tensors, metadata))

    def __repr__(self) -> str:
        return f"Model(task={self.task!r}, classes={self.classes})"


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file, or the model of a run folder. Its network is on the CPU, in eval mode.

    Raises ValueError for a file that is damaged, no model, or from a newer format version.
    """
    file = Path(path) / FILE_IN_RUN if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise FileNotFoundError(f"{file}: no such model file")
    try:
        with safetensors.safe_open(file, framework="pt") as opened:
            metadata = opened.metadata() or {}
            _check_version(file, metadata.get("pointcarlo_format", ""))
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{file}: damaged, or not a model file ({error})") from error
    if metadata.get("sha256") != _digest(metadata.get("description", ""), tensors):
        raise ValueError(f"{file}: the model file is damaged (its checksum does not match)")

    try:
        description = _parse(metadata["description"])
        # Nothing is allocated, and no random number drawn, for weights that are then replaced.
        with torch.device("meta"):
            network = description.build_network()
        network.load_state_dict({name: t.clone() for name, t in tensors.items()}, assign=True)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"{file}: holds a model that this version cannot build; upgrade pointcarlo"
        ) from error
    return Model(network.eval(), description)


def _check_version(file: Path, version: str) -> None:
    if not version.isdecimal():
        raise ValueError(f"{file}: a safetensors file, but not a pointcarlo model")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{file}: has model format {version}, and this version reads up to "
            f"{FORMAT_VERSION}; upgrade pointcarlo"
        )


def _digest(description: str, tensors: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _parse(text: str) -> Description:
    entries = json.loads(text)
    inputs, relabelling = entries["inputs"], entries["relabelling"]
    inputs["fields"] = tuple(InputField(**field) for field in inputs["fields"])
    inputs["height_cells"] = tuple(inputs["height_cells"])
    entries.update(
        inputs=Inputs(**inputs),
        codes=tuple(entries["codes"]),
        names=tuple(entries["names"]),
        relabelling=Relabelling.of(dict(relabelling["merge"]), relabelling["ignore"]),
    )
    return Description(**entries)
