"""Batches for a training loop of one's own."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import index

import torch
from torch import Tensor

from pointcarlo.catalogue.source import Paths
from pointcarlo.catalogue.splits import entries_to_train_on
from pointcarlo.models.batch import IGNORED
from pointcarlo.options import checked
from pointcarlo.structures import Clouds
from pointcarlo.tasks.segment import TASK, membership
from pointcarlo.training.data import DataRequest
from pointcarlo.training.defaults import with_defaults
from pointcarlo.training.options import OPTIONS
from pointcarlo.training.scenes import prepare_scenes

__all__ = ["SceneCrops"]


@dataclass(frozen=True)
class Crops:
    features: Tensor
    clouds: Clouds
    targets: Tensor
    allowed: Tensor | None

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "Crops":
        parts = vars(self).items()
        return replace(
            self, **{k: v.to(device, non_blocking=non_blocking) for k, v in parts if v is not None}
        )

    def pin_memory(self) -> "Crops":
        return replace(self, **{k: v.pin_memory() for k, v in vars(self).items() if v is not None})


class SceneCrops(torch.utils.data.Dataset[Crops]):
    """The batches that `train` makes from labelled scenes, with no areas held out.

    Item i is the same in any process. The length is the number of batches that cover the data
    once, and any larger index works too. Give a `DataLoader` `batch_size=None`.

    An item has `features` [N, in_channels], `clouds`, and `targets` [N]: an index into `classes`,
    or -100 for a point that is ignored or has one of `either`'s codes. With `either`, `allowed`
    [N, classes] tells which classes are right for each point. It has `to(device, non_blocking)`
    and `pin_memory()`.

    Args:
        data: Files and folders. Their validation and test splits are left out.
        augment: True for the kinds that suit the data, False for none, or their names.

    The other arguments are those of `train`.

    Attributes:
        classes: The class codes, in ascending order.
        in_channels: The width of the features.
    """

    def __init__(
        self,
        data: Paths,
        *,
        spacing: float,
        batch_points: int = 200_000,
        inputs: str | Sequence[str] | None = None,
        merge: Mapping[int, int] | None = None,
        ignore: Iterable[int] = (),
        either: Mapping[int, Iterable[int]] | None = None,
        label_field: str | None = None,
        units: str | None = None,
        levels: int = 4,
        augment: bool | str | Sequence[str] = True,
        seed: int = 0,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "data")}
        given["augment"] = None if augment is True else augment or "none"
        options = with_defaults(TASK, checked(OPTIONS, given), torch.device("cpu"))
        request = DataRequest(entries_to_train_on(data, None)[0], [], options, validates=False)
        prepared = prepare_scenes(TASK, request)
        self._batches, config = prepared.crops(), prepared.config
        self._length = math.ceil(sum(map(len, prepared.training)) / batch_points)
        self._members = membership(config) if config.relabelling.either else None
        self.classes, self.in_channels = list(config.codes), config.inputs.channels

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Crops]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Crops:
        if index(number) < 0:
            raise IndexError(f"the index must not be negative, as {number} is")
        points, cloud_ids, features, targets, num_clouds, _ = self._batches[index(number)]
        allowed = None
        if self._members is not None:
            allowed = self._members[targets.clamp(min=0)] & (targets != IGNORED)[:, None]
            targets = targets.where(targets < len(self.classes), IGNORED)
        return Crops(features, Clouds(points, cloud_ids, num_clouds=num_clouds), targets, allowed)
