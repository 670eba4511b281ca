"""Making a `Model` of a network that was trained in a user's own loop."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.models.batch import Batch
from pointcarlo.models.modules import copy_of, stored_names, weights_of
from pointcarlo.models.registry import register
from pointcarlo.nn import Graphed
from pointcarlo.training.scene_config import with_reach_of


@torch.no_grad()
def adopt(network: nn.Module, arguments: dict[str, Any], base: Config, sample: Batch) -> Model:
    """`base` is the config of the batches, of which `sample` is one.

    A model file holds only a class's name and arguments. So the network is built again from those,
    and must then give the same outputs as the user's.
    """
    network = copy_of(_unwrapped(network)).float().eval()
    name = register(type(network)).__name__
    device = next(network.parameters(), sample.points).device
    config = replace(base, network=name, arguments=arguments)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        expected = sample.forward(network, device)
    if not isinstance(expected, torch.Tensor) or expected.shape[:-1] != sample.targets.shape:
        raise ValueError(f"network {name} must give one tensor, with a row for each point")
    if config.codes and expected.shape[1] != len(config.codes):
        raise ValueError(
            f"network {name} has {expected.shape[1]} outputs, but there are {len(config.codes)} "
            "classes"
        )
    config = replace(config, outputs=0 if config.codes else expected.shape[1])
    advice = f"give as_model the keywords that {name} was made with, and not {arguments}"
    with torch.random.fork_rng([]):
        rebuilt = config.build_network()
    keys = stored_names(rebuilt)
    try:
        rebuilt.load_state_dict({keys.get(k, k): t for k, t in weights_of(network).items()})
    except RuntimeError as error:
        raise ValueError(f"the weights do not fit: {advice}") from error
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        found = sample.forward(rebuilt.to(device).eval(), device)
    if not torch.allclose(found, expected, rtol=0, atol=1e-5 * float(expected.abs().max())):
        raise ValueError(f"the outputs differ: {advice}")
    return Model(rebuilt.cpu(), with_reach_of(rebuilt, config))


def _unwrapped(network: nn.Module) -> nn.Module:
    if isinstance(network, Graphed):
        return _unwrapped(network.network)
    if isinstance(network, nn.parallel.DistributedDataParallel):
        return _unwrapped(network.module)
    return _unwrapped(network._orig_mod) if hasattr(network, "_orig_mod") else network  # type: ignore[arg-type]
