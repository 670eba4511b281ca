"""The values and names that the fields of a LAS point can have."""

import numpy as np
from laspy.point.dims import OLD_LASPY_NAMES, DimensionInfo

from pointcarlo.io.fields import fits

# laspy takes these for something other than an extra dimension.
RESERVED_NAMES = frozenset(
    [
        "X",
        "Y",
        "Z",
        "bit_fields",
        "raw_classification",
        "classification_flags",
        *OLD_LASPY_NAMES,
        "scales",
        "offsets",
    ]
)


def holds(dimension: DimensionInfo, values: np.ndarray) -> bool:
    if values.ndim != 1:
        return False
    if dimension.dtype is not None:
        return fits(values, dimension.dtype)
    return fits(values, np.uint8) and bool((values <= dimension.max).all())
