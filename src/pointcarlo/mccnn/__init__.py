"""MCCNN's operators on torch tensors, with its names, order of arguments and results.

They are meant for code that is being ported. New code is shorter and faster with `pointcarlo.ops`.
Points are [N, 3] in float32, batch ids are [N, 1] or [N] in any order, and the returned indices are
int32. With `scale_inv`, radii are fractions of the longest side of each cloud's bounding box.
"""

from pointcarlo.mccnn.neighborhoods import (
    compute_pdf,
    find_neighbors,
    poisson_sampling,
    spatial_conv,
)
from pointcarlo.mccnn.sorting import (
    compute_aabb,
    get_sampled_features,
    sort_features,
    sort_features_back,
    sort_points_step1,
    sort_points_step2,
    transform_indexs,
)

__all__ = [
    "compute_aabb",
    "compute_pdf",
    "find_neighbors",
    "get_sampled_features",
    "poisson_sampling",
    "sort_features",
    "sort_features_back",
    "sort_points_step1",
    "sort_points_step2",
    "spatial_conv",
    "transform_indexs",
]
