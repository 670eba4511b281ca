"""Operators on batches of point clouds. They run on the device that their tensors are on.

Wherever an operator takes a `Clouds`, a plain [N, 3] array counts as one cloud. In the shapes
below, N is the number of source points, M of queries, E of pairs and C of channels.
"""

from pointcarlo.ops.aggregation.api import aggregate
from pointcarlo.ops.attention.api import attend
from pointcarlo.ops.boxes.api import bounding_boxes
from pointcarlo.ops.chamfer import chamfer_distance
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
from pointcarlo.ops.sparseconv.api import sparse_conv
from pointcarlo.ops.sparseconv.maps import KernelMap, strided_map, submanifold_map
from pointcarlo.ops.sparseconv.pooling import sparse_pool
from pointcarlo.ops.transpose.api import transpose_neighbors
from pointcarlo.ops.voxels.api import Voxels
from pointcarlo.ops.voxels.points import voxelize
from pointcarlo.public import publish

__all__ = [
    "KernelMap",
    "Voxels",
    "aggregate",
    "attend",
    "bounding_boxes",
    "chamfer_distance",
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
    "sparse_conv",
    "sparse_pool",
    "strided_map",
    "submanifold_map",
    "transpose_neighbors",
    "voxelize",
]
publish(globals())
