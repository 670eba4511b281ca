"""The kind `wrong-returns`: return numbers that an export or a merge has spoiled."""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext


def spoil(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    first, second = context.returns
    if first is None or second is None:
        return crop
    number, total = crop.values[:, first].copy(), crop.values[:, second].copy()
    constant, other = rng.choice([0, 1, 1, 2, 2, 3, 5, 7], 2)
    forms = (
        (constant, other),
        (1, 1),
        (1, 1),
        (1, 2),
        (number, other),
        (constant, total),
        (total, number),
        (number - (number > 0), total),
        (number, number + rng.integers(2)),
        (number[::-1], total[::-1]),
    )
    context.returns.set(crop.values, slice(None), *forms[rng.integers(len(forms))])
    return crop
