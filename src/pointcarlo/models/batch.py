"""What a network is given in one step."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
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
    """Each cloud's category, for a network that takes them."""

    def forward(self, network: nn.Module, device: torch.device) -> Tensor:
        with _beside_queued_work(self.points, device) as moved:
            points, cloud_ids, features = (t.to(device, non_blocking=True) for t in self[:3])
            moved += points, cloud_ids, features
            clouds = Clouds(points, cloud_ids, num_clouds=self.num_clouds)
        if self.categories is None:
            return network(features, clouds)
        return network(features, clouds, self.categories.to(device))


class NotFiniteError(ValueError):
    pass


def check_outputs(outputs: Tensor, subject: str = "it") -> None:
    """Minus infinity passes, since a network may rule a class out with it."""
    if outputs.numel() and not outputs.amax(dim=-1).isfinite().all():
        raise NotFiniteError(f"the network gives NaN or infinity for {subject}")


@contextmanager
def _beside_queued_work(given: Tensor, device: torch.device) -> Iterator[list[Tensor]]:
    """Lets a batch be copied and checked while the GPU still works on the last step."""
    moved: list[Tensor] = []
    if device.type != "cuda" or given.is_cuda:
        yield moved
        return
    main, side = torch.cuda.current_stream(device), _upload_stream(device)
    with torch.cuda.stream(side):
        yield moved
    main.wait_stream(side)
    for tensor in moved:
        tensor.record_stream(main)


_upload_stream = cache(torch.cuda.Stream)
