"""A trained model, and the one safetensors file that holds it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from pointcarlo._sealed import SealedFormat
from pointcarlo.models._description import Description

__all__ = ["Model", "load"]

FILE_IN_RUN = "model.safetensors"
AERIAL = "aerial"
_AERIAL_FILE = Path(__file__).parent / "models" / "aerial.safetensors"
_FORMAT = SealedFormat("model", "pointcarlo_format", 1, "description")


class Model:
    """A trained network with all that is needed to apply it. `load` and `train` return one."""

    def __init__(self, network: torch.nn.Module, description: Description) -> None:
        self.network = network
        self._description = description

    @property
    def task(self) -> str:
        """One of "segment", "classify", "parts" and "normals"."""
        return self._description.task

    @property
    def classes(self) -> dict[int, str]:
        """Code and name of each class that the model can give. A name may be empty."""
        return dict(zip(self._description.codes, self._description.names, strict=True))

    @property
    def parts(self) -> dict[str, list[int]]:
        """For the task "parts", the codes that occur in each category of shapes."""
        if self.task != "parts":
            return {}
        setup, codes = self._description.shapes, self._description.codes
        return {name: [codes[i] for i in setup.outputs_of(name)] for name in setup.categories}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file, which appears whole or not at all."""
        _FORMAT.write(Path(path), self._description.to_json(), self.network.state_dict())

    def __repr__(self) -> str:
        return f"Model(task={self.task!r}, classes={self.classes})"


class _WithoutNormalDraws(TorchFunctionMode):
    """On the meta device such a draw does nothing, but imports torch's compiler for seconds."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        return kwargs["tensor"] if func is torch.nn.init.normal_ else func(*args, **kwargs or {})


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file, or the model of a run folder. Its network is on the CPU, in eval mode.

    The string "aerial" names the model that comes with the package. A file or folder of that name
    is "./aerial", or a `Path`.

    Raises ValueError for a file that is damaged, no model, or from a newer format version.
    """
    path = _AERIAL_FILE if path == AERIAL else path
    file = Path(path) / FILE_IN_RUN if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise FileNotFoundError(f"{file}: no such model file")
    text, tensors = _FORMAT.read(file)
    try:
        description = Description.from_json(text)
        # Nothing is allocated, and no random number drawn, for weights that are then replaced.
        with torch.device("meta"), _WithoutNormalDraws():
            network = description.build_network()
        network.load_state_dict(tensors, assign=True)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"{file}: holds a model that this version cannot build; upgrade pointcarlo"
        ) from error
    return Model(network.eval(), description)
