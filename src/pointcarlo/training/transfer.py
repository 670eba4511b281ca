"""Starting from a trained model whose classes may differ."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from torch import Tensor
from torch.nn.parameter import is_lazy

from pointcarlo.model_file import Model
from pointcarlo.model_file.config import Config
from pointcarlo.model_file.model import meta_network
from pointcarlo.models.modules import weights_of
from pointcarlo.tasks import task_named

# MCSeg's first dense layer, whose leading columns belong to the categories.
_CATEGORY_WEIGHT = "head.0.weight"


def transfer_weights(start: Model, model: Model) -> int:
    """Copy all that the two have in common, and return the number of classes that are new."""
    before, after = start._config, model._config
    old_classes, new_classes = map(task_named(after.task).identities, (before, after))
    old_weights, by_class = start._weights(), _tensors_by_class(after)
    for name, new in model._weights().items():
        if name not in old_weights:  # a user's own network may have a module for each class
            continue
        old, axes = old_weights[name].to(new.device), by_class.get(name, [])
        if len(axes) == 1 and new.shape[axes[0]] == len(new_classes):
            _copy_rows(old.movedim(axes[0], 0), old_classes, new.movedim(axes[0], 0), new_classes)
        elif after.network == "MCSeg" and name == _CATEGORY_WEIGHT:
            others = range(new.shape[1] - len(after.shapes.categories))
            old_columns, new_columns = ([*c.shapes.categories, *others] for c in (before, after))
            _copy_rows(old.T, old_columns, new.T, new_columns)
        elif new.shape == old.shape and (not axes or old_classes == new_classes):
            new.copy_(old)
    return len(set(new_classes) - set(old_classes))


def _tensors_by_class(config: Config) -> dict[str, list[int]]:
    """Returns the axes of each tensor that grow when a class is added."""
    if not config.codes:
        return {}
    present = weights_of(meta_network(config))
    grown = weights_of(meta_network(replace(config, codes=(*config.codes, 0))))
    return {
        name: [axis for axis, size in enumerate(tensor.shape) if size != grown[name].shape[axis]]
        for name, tensor in present.items()
        if name in grown and not is_lazy(tensor)
    }


def _copy_rows(
    old: Tensor, old_keys: Sequence[Hashable], new: Tensor, new_keys: Sequence[Hashable]
) -> None:
    rows = {key: row for row, key in enumerate(old_keys)}
    for row, key in enumerate(new_keys):
        if key in rows:
            new[row] = old[rows[key]]
