"""Operators on batches of point clouds. The tensors' device picks the kernel."""

from pointcarlo.ops.boxes.api import bounding_boxes
from pointcarlo.ops.cross_product import cross
from pointcarlo.ops.density.api import neighbor_density, pair_weights
from pointcarlo.ops.grid.api import grid_sort
from pointcarlo.ops.permutation import invert_permutation
from pointcarlo.ops.poisson.api import poisson_sample
from pointcarlo.ops.ragged.api import reduce_subarrays_sum
from pointcarlo.ops.search.api import radius_search
from pointcarlo.ops.transpose.api import transpose_neighbors

__all__ = [
    "bounding_boxes",
    "cross",
    "grid_sort",
    "invert_permutation",
    "neighbor_density",
    "pair_weights",
    "poisson_sample",
    "radius_search",
    "reduce_subarrays_sum",
    "transpose_neighbors",
]
