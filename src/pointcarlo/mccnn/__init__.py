"""MCCNN's operators, with its names, argument order and results, on torch tensors.

They adapt pointcarlo's kernels for code that is being ported; new code is shorter and faster with
`pointcarlo.ops`. Points are float32 [N, 3], batch ids are [N, 1] or [N] in any order, and returned
indices are int32. `scale_inv` makes radii relative to the longest side of each cloud's box.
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
