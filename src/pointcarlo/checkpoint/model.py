"""A trained model, and the one safetensors file that holds it."""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pointcarlo.checkpoint.checksummed import ChecksummedFormat
from pointcarlo.checkpoint.config import Config

FILE_IN_RUN = "model.safetensors"
AERIAL = "aerial"
_AERIAL_FILE = Path(__file__).parent / "aerial.safetensors"
_FORMAT = ChecksummedFormat("model", "pointcarlo_format", 1, "description")


class Model:
    """A trained network with all that is needed to apply it. `load` and `train` return one."""

    def __init__(self, network: nn.Module, config: Config) -> None:
        self.network = network
        self._config = config

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1.0 pickled the config as `_description`.
        self.network, self._config = state["network"], state.get("_config") or state["_description"]

    @property
    def task(self) -> str:
        """What it was trained for, as named in `train`."""
        return self._config.task

    @property
    def classes(self) -> dict[int, str]:
        """Code and name of each class that the model can give. A name may be empty."""
        return dict(zip(self._config.codes, self._config.names, strict=True))

    @property
    def parts(self) -> dict[str, list[int]]:
        """For a model of parts, the codes that occur in each category of shapes."""
        return self._config.parts

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file, which appears whole or not at all.

        Raises ValueError if `network` was replaced by one that is built in another way.
        """
        built, weights = outline(self._config), self._weights()
        if _structure(self._plain(), weights, self._config) != _structure(
            built, built.state_dict(), self._config
        ):
            raise ValueError(
                f"the model's network is no longer the {self._config.network} with the arguments "
                f"{self._config.arguments} that it was trained as, so the file would not load as it"
            )
        _FORMAT.write(Path(path), self._config.to_json(), weights)

    def __repr__(self) -> str:
        return f"Model(task={self.task!r}, classes={self.classes})"

    def _plain(self) -> nn.Module:
        """Without the wrapper of `torch.compile`."""
        return getattr(self.network, "_orig_mod", self.network)

    def _weights(self) -> dict[str, Tensor]:
        return {k.replace("_orig_mod.", ""): t for k, t in self.network.state_dict().items()}

    def _copy_for(self, device: torch.device) -> nn.Module:
        """The network as it is applied. The caller's own keeps its device, precision and mode."""
        return copy.deepcopy(self._plain()).to(device).float().eval()


def _structure(network: nn.Module, weights: dict[str, Tensor], config: Config) -> object:
    """All that the file takes from the config, as far as a network shows it."""
    shown = {name: getattr(network, name, None) for name in config.arguments}
    return (
        type(network).__name__,
        {name: tensor.shape for name, tensor in weights.items()},
        {name: v for name, v in shown.items() if isinstance(v, int | float | str | tuple | list)},
        [m.extra_repr() for m in network.modules() if m.__module__.startswith("pointcarlo.nn")],
    )


class _WithoutNormalDraws(TorchFunctionMode):
    """On the meta device such a draw does nothing, but imports torch's compiler for seconds."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        return kwargs["tensor"] if func is torch.nn.init.normal_ else func(*args, **kwargs or {})


def outline(config: Config) -> nn.Module:
    """The network without its weights: nothing is allocated, and no random number drawn."""
    with torch.device("meta"), _WithoutNormalDraws():
        return config.build_network()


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
        config = Config.from_json(text)
        network = outline(config)
        network.load_state_dict(tensors, assign=True)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"{file}: holds a model that this version cannot build; upgrade pointcarlo"
        ) from error
    return Model(network.float().eval(), config)


def as_model(model: Model | str | os.PathLike[str]) -> Model:
    return model if isinstance(model, Model) else load(model)
