"""Starting from a trained model whose classes may differ."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from torch import Tensor

from pointcarlo.checkpoint import Model
from pointcarlo.checkpoint.config import Config
from pointcarlo.checkpoint.model import outline
from pointcarlo.tasks import task_named

# MCSeg's first dense layer, whose leading columns belong to the categories.
_CATEGORY_WEIGHT = "head.0.weight"


def transfer_weights(start: Model, model: Model) -> int:
    """Copy all that the two have in common, and return the number of classes that are new."""
    before, after = start._config, model._config
    old_classes, new_classes = map(task_named(after.task).identities, (before, after))
    old_weights, by_class = start._weights(), _tensors_by_class(after)
    for name, new in model.network.state_dict().items():
        old = old_weights[name].to(new.device)
        if name in by_class:
            _copy_rows(old, old_classes, new, new_classes)
        elif after.takes_categories and name == _CATEGORY_WEIGHT:
            others = range(new.shape[1] - len(after.shapes.categories))
            columns = ([*d.shapes.categories, *others] for d in (before, after))
            _copy_rows(old.T, next(columns), new.T, next(columns))
        else:
            new.copy_(old)
    return len(set(new_classes) - set(old_classes))


def _tensors_by_class(config: Config) -> set[str]:
    """The tensors that have a row for each class: those that grow with one class more."""
    if not config.codes:
        return set()
    present = outline(config).state_dict()
    grown = outline(replace(config, codes=(*config.codes, 0))).state_dict()
    return {name for name, tensor in present.items() if tensor.shape != grown[name].shape}


def _copy_rows(
    old: Tensor, old_keys: Sequence[Hashable], new: Tensor, new_keys: Sequence[Hashable]
) -> None:
    rows = {key: row for row, key in enumerate(old_keys)}
    for row, key in enumerate(new_keys):
        if key in rows:
            new[row] = old[rows[key]]
