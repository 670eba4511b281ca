"""A trained model, and the one safetensors file that holds it."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from pointcarlo.model_file.checksummed import ChecksummedFormat
from pointcarlo.model_file.config import Config
from pointcarlo.models.modules import copy_of, stored_names, weights_of
from pointcarlo.models.registry import UnknownNetworkError, is_built_in, network_class

FILE_IN_RUN = "model.safetensors"
AERIAL = "aerial"
FIRST_AERIAL = "aerial-1"
_FORMAT = ChecksummedFormat("model", "pointcarlo_format", 1, "description")


class Model:
    """A trained network with all that is needed to apply it. `load` and `train` return one."""

    _is_aerial = False

    def __init__(self, network: nn.Module, config: Config) -> None:
        self.network = network
        self._config = config

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1.0 pickled the config as `_description`.
        self.network, self._config = state["network"], state.get("_config") or state["_description"]
        self._is_aerial = state.get("_is_aerial", False)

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
        # A lazy layer has no shape before it has run.
        expected = {k: weights.get(k, t) if is_lazy(t) else t for k, t in weights_of(built).items()}
        if _structure(self._plain(), weights, self._config) != _structure(
            built, expected, self._config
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
        return weights_of(self.network)

    def _copy_for(self, device: torch.device) -> nn.Module:
        """The network as it is applied. The caller's own keeps its device, precision and mode."""
        return copy_of(self._plain()).to(device).float().eval()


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
    """The network with no useful weights, and torch's random state as it was."""
    if is_built_in(network_class(config.network)):
        with torch.device("meta"), _WithoutNormalDraws():  # nothing is allocated
            return config.build_network()
    with torch.random.fork_rng([]):  # a user's own may make tensors that are not stored
        return config.build_network()


def shipped_file(name: object) -> Path | None:
    """A file or run of the user's that is named "aerial-1" is older than that name, and wins."""
    if name == AERIAL or (name == FIRST_AERIAL and not Path(FIRST_AERIAL).exists()):
        return _packaged(str(name))
    return None


def first_aerial() -> Model:
    return load(_packaged(FIRST_AERIAL))


def _packaged(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.safetensors")


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file, or the model of a run folder. Its network is on the CPU, in eval mode.

    The string "aerial" names the model that comes with the package. A file or folder of that name
    is "./aerial", or a `Path`. "aerial-1" is the model that came with version 0.1.0.

    Raises ValueError for a file that is damaged, no model, from a newer format version, or of a
    network that is not registered.
    """
    is_default, path = path == AERIAL, shipped_file(path) or path
    file = Path(path) / FILE_IN_RUN if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise FileNotFoundError(f"{file}: no such model file")
    text, tensors = _FORMAT.read(file)
    try:
        config = Config.from_json(text)
        network = outline(config)
        keys = stored_names(network)
        tensors = {keys.get(name, name): tensor for name, tensor in tensors.items()}
        network.load_state_dict(tensors, assign=is_built_in(type(network)))
    except UnknownNetworkError as error:
        raise ValueError(f"{file}: {error}") from None
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = str(error).strip().replace("\n\t", " ")[:300]
        raise ValueError(
            f"{file}: holds a model that this version cannot build ({cause}); upgrade pointcarlo, "
            "or use the plugin as it was in training"
        ) from error
    if is_default:  # in a user's files, the codes of its sets may mean something else
        config = replace(config, relabelling=replace(config.relabelling, either=()))
    model = Model(network.float().eval(), config)
    model._is_aerial = is_default
    return model


def as_model(model: Model | str | os.PathLike[str]) -> Model:
    return model if isinstance(model, Model) else load(model)
