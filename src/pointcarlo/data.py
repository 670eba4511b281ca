"""Batches for your own training loop."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import index
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pointcarlo import upgrade
from pointcarlo.catalogue.source import Paths
from pointcarlo.catalogue.splits import entries_to_train_on
from pointcarlo.model_file import Model
from pointcarlo.models.batch import IGNORED
from pointcarlo.options import checked, kinds
from pointcarlo.structures import Clouds
from pointcarlo.survey.reader import unpacked
from pointcarlo.tasks.segment import TASK, membership
from pointcarlo.training.adopt import adopt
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
    fields: dict[str, Tensor] = field(default_factory=dict)

    __setstate__ = upgrade.restore

    def to(self, device: str | torch.device, non_blocking: bool = False) -> "Crops":
        return self._changed(lambda part: part.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Crops":
        return self._changed(lambda part: part.pin_memory())

    def _changed(self, change: Callable[[Any], Any]) -> "Crops":
        parts = {k: change(v) for k, v in vars(self).items() if v is not None and k != "fields"}
        return replace(self, **parts, fields={k: change(v) for k, v in self.fields.items()})


class SceneCrops(torch.utils.data.Dataset[Crops]):
    """A data set of the batches that `train` makes from scenes, with no areas held out.

    Each item is a whole batch, so give a `DataLoader` `batch_size=None`. Item i is the same in any
    process. The length is the number of batches that cover the data once, but any larger index
    works too, and gives a further batch.

    An item has the methods `to(device, non_blocking)` and `pin_memory()`, and these attributes:

    - `features` are the network's inputs, [N, in_channels].
    - `clouds` is a `Clouds` with one cloud for each crop.
    - `targets` holds each point's index into `classes`, [N]. It is -100 for a point that is
      ignored, or that has one of the codes in `either`.
    - `allowed` tells which classes are right for each point, [N, classes], if `either` is given.
    - `fields` holds the further fields that you asked for.

    The files need no labels, in which case all their targets are -100. If the data has fewer than
    two classes, as raw scans do, `classes` is empty. The arguments that are not listed below are
    those of `train`.

    Args:
        data: Files and folders. Their validation and test splits are left out.
        fields: Further fields to pass on unchanged, such as instance ids. Each becomes [N] in int64
            or float64. Augmentation then adds no simulated objects.
        augment: True for the kinds that suit the data, False for none, or the kinds' names.

    Attributes:
        classes: The class codes, in ascending order.
        in_channels: The number of features that each point has.
    """

    def __init__(
        self,
        data: Paths,
        *,
        spacing: float,
        batch_points: int = 200_000,
        inputs: str | Sequence[str] | None = None,
        fields: str | Sequence[str] = (),
        merge: Mapping[int, int] | None = None,
        ignore: Iterable[int] = (),
        either: Mapping[int, Iterable[int]] | None = None,
        label_field: str | None = None,
        units: str | None = None,
        levels: int = 4,
        augment: bool | str | Sequence[str] = True,
        seed: int = 0,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in OPTIONS}
        given["augment"] = None if augment is True else augment or "none"
        options = with_defaults(TASK, checked(OPTIONS, given), torch.device("cpu"))
        carried = tuple(kinds.NAMES.check(fields))
        request = DataRequest(
            entries_to_train_on(data, None)[0], [], options, for_own_loop=True, carried=carried
        )
        prepared = prepare_scenes(TASK, request)
        self._batches, config = prepared.crops(), prepared.config
        self._config = config
        floats = prepared.float_fields
        self._dtypes = {name: torch.float64 if name in floats else torch.int64 for name in carried}
        self._length = math.ceil(sum(map(len, prepared.training)) / batch_points)
        self._members = membership(config) if config.relabelling.either and config.codes else None
        self.classes, self.in_channels = list(config.codes), config.inputs.channels

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Crops]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Crops:
        if index(number) < 0:
            raise IndexError(f"the index must not be negative, but it is {number}")
        crops = self._batches.crops(index(number))
        points, cloud_ids, features, targets, num_clouds, _ = self._batches.packed(crops)
        fields = {}
        if self._dtypes:
            first = len(self._config.inputs.fields)
            table = unpacked(np.concatenate([crop.values[:, first:] for crop in crops]))
            for (name, dtype), column in zip(self._dtypes.items(), table.T, strict=True):
                fields[name] = torch.tensor(column).to(dtype)
        allowed = None
        if self._members is not None:
            allowed = self._members[targets.clamp(min=0)] & (targets != IGNORED)[:, None]
            targets = targets.where(targets < len(self.classes), IGNORED)
        clouds = Clouds(points, cloud_ids, num_clouds=num_clouds)
        return Crops(features, clouds, targets, allowed, fields)

    def as_model(self, network: nn.Module, /, **arguments: Any) -> Model:
        """Returns a copy of a network that was trained on these batches, as a `Model`.

        The model can label files, be saved, and be fine-tuned with `train`'s `start_from`. If it
        has no classes, as after pretraining, it can only be saved and fine-tuned.

        Args:
            network: The trained network. It may be wrapped in `Graphed`, `DistributedDataParallel`
                or `torch.compile`. Its class is registered if you have not done so.
            arguments: The keywords that it was made with, after `in_channels` and `num_classes`.

        Raises:
            ValueError: A network that is made with these arguments gives other results than yours.
        """
        sample = self._batches.packed(self._batches.crops(0)[:1])
        return adopt(
            network, checked(OPTIONS, {"arguments": arguments})["arguments"], self._config, sample
        )
