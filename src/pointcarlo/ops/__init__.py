"""Operators on batches of point clouds. The tensors' device picks the kernel."""

from pointcarlo.ops.aggregation.api import aggregate
from pointcarlo.ops.attention.api import attend
from pointcarlo.ops.boxes.api import bounding_boxes
from pointcarlo.ops.cross_product import cross
from pointcarlo.ops.density.api import neighbor_density, pair_weights
from pointcarlo.ops.farthest.api import farthest_sample
from pointcarlo.ops.grid.api import grid_sort
from pointcarlo.ops.interpolation import interpolate
from pointcarlo.ops.knn.api import knn_search
from pointcarlo.ops.permutation import invert_permutation
from pointcarlo.ops.poisson.api import poisson_sample
from pointcarlo.ops.pooling import grid_pool
from pointcarlo.ops.ragged.api import reduce_subarrays, reduce_subarrays_sum, softmax_subarrays
from pointcarlo.ops.search.api import radius_search
from pointcarlo.ops.transpose.api import transpose_neighbors

__all__ = [
    "aggregate",
    "attend",
    "bounding_boxes",
    "cross",
    "farthest_sample",
    "grid_pool",
    "grid_sort",
    "interpolate",
    "invert_permutation",
    "knn_search",
    "neighbor_density",
    "pair_weights",
    "poisson_sample",
    "radius_search",
    "reduce_subarrays",
    "reduce_subarrays_sum",
    "softmax_subarrays",
    "transpose_neighbors",
]
