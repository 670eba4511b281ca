"""The kind `missing-fields`: a crop without the input fields that a file may lack."""

import numpy as np

from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import AugmentContext


def blank(crop: Scene, context: AugmentContext, rng: np.random.Generator) -> Scene:
    for column, field in enumerate(context.fields):
        if field.default is not None:
            crop.values[:, column] = field.default
    return crop
