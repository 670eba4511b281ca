"""What a network is given in one step."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pointcarlo.structures import Clouds

IGNORED = -100


class Batch(NamedTuple):
    points: Tensor
    cloud_ids: Tensor
    features: Tensor
    targets: Tensor
    """For each of the network's rows: an index among its outputs or IGNORED, or a direction."""
    num_clouds: int
    categories: Tensor | None = None
    """One per cloud, for a network that takes them."""

    def through(self, network: nn.Module, device: torch.device) -> Tensor:
        points, cloud_ids, features = (t.to(device, non_blocking=True) for t in self[:3])
        clouds = Clouds(points, cloud_ids, num_clouds=self.num_clouds)
        if self.categories is None:
            return network(features, clouds)
        return network(features, clouds, self.categories.to(device))
