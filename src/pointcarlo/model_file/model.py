"""A trained model, and the one safetensors file that holds it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from pointcarlo import upgrade
from pointcarlo.model_file.checksummed import ChecksummedFormat
from pointcarlo.model_file.config import Config
from pointcarlo.models.modules import copy_of, stored_names, weights_of
from pointcarlo.models.registry import UnknownNetworkError, is_built_in, network_class
from pointcarlo.public import public

FILE_IN_RUN = "model.safetensors"
AERIAL = "aerial"
# The models that come with the package, and their files in this folder.
SHIPPED = {AERIAL: "aerial.safetensors"}
_FORMAT = ChecksummedFormat("model", "pointcarlo_format", 2, "description")


@public()
class Model:
    """A trained network with all that is needed to apply it. `load` and `train` return one."""

    def __init__(self, network: nn.Module, config: Config) -> None:
        self.network = network
        self._config = config

    __setstate__ = upgrade.restore

    @property
    def task(self) -> str:
        """The task that it was trained for, such as "segment"."""
        return self._config.task

    @property
    def classes(self) -> dict[int, str]:
        """The name of each class that the model has learnt, by its code. A name may be empty."""
        return dict(zip(self._config.codes, self._config.names, strict=True))

    @property
    def parts(self) -> dict[str, list[int]]:
        """For a model of parts, the codes that occur in each category of shapes."""
        return self._config.parts

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one safetensors file, which appears whole or not at all.

        Raises:
            ValueError: `network` was replaced by one with another architecture.
        """
        built, weights = meta_network(self._config), self._weights()
        # A lazy layer has no shape before it has run.
        expected = {k: weights.get(k, t) if is_lazy(t) else t for k, t in weights_of(built).items()}
        if _structure(self._plain(), weights, self._config) != _structure(
            built, expected, self._config
        ):
            raise ValueError(
                "the model cannot be saved, because its network is no longer the "
                f"{self._config.network} with the arguments {self._config.arguments} that was "
                "trained"
            )
        _FORMAT.write(Path(path), json.dumps(self._config.as_dict()), weights)

    def __repr__(self) -> str:
        return f"Model(task={self.task!r}, classes={self.classes})"

    def _plain(self) -> nn.Module:
        """Returns the network without the wrapper of `torch.compile`."""
        return getattr(self.network, "_orig_mod", self.network)

    def _weights(self) -> dict[str, Tensor]:
        return weights_of(self.network)

    def _copy_for(self, device: torch.device) -> nn.Module:
        """Returns a copy to predict with. The caller's own keeps its device, precision and mode."""
        return copy_of(self._plain()).to(device).float().eval()


def _structure(network: nn.Module, weights: dict[str, Tensor], config: Config) -> object:
    """Returns what the config decides of a network, as far as the network shows it."""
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


def meta_network(config: Config) -> nn.Module:
    """Builds the network without useful weights, and leaves torch's random state as it was."""
    if is_built_in(network_class(config.network)):
        with torch.device("meta"), _WithoutNormalDraws():  # nothing is allocated
            return config.build_network()
    with torch.random.fork_rng([]):  # a user's own may make tensors that are not stored
        return config.build_network()


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file, or the model of a run folder. Its network is on the CPU, in eval mode.

    The string "aerial" names the model that comes with the package. A file or folder of that name
    is "./aerial", or a `Path`.

    Raises:
        ValueError: The file is damaged, is not a model, has a newer format, or names a network
            that is not registered.
    """
    if isinstance(path, str) and path in SHIPPED:
        path = Path(__file__).with_name(SHIPPED[path])
    file = Path(path) / FILE_IN_RUN if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise FileNotFoundError(f"{file}: no such model file")
    text, tensors, version, checksum = _FORMAT.read(file)
    try:
        config = Config.from_dict(upgrade.model_config(json.loads(text), version, checksum))
        network = meta_network(config)
        keys = stored_names(network)
        tensors = {keys.get(name, name): tensor for name, tensor in tensors.items()}
        network.load_state_dict(tensors, assign=is_built_in(type(network)))
    except UnknownNetworkError as error:
        raise ValueError(f"{file}: {error}") from None
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = str(error).strip().replace("\n\t", " ")[:300]
        raise ValueError(
            f"{file}: it holds a model that this version cannot build ({cause}); upgrade "
            "pointcarlo, or use the same version of the plugin as in training"
        ) from error
    return Model(network.float().eval(), config)


def as_model(model: Model | str | os.PathLike[str] | None) -> Model:
    """None stands for the default model."""
    return model if isinstance(model, Model) else load(AERIAL if model is None else model)
