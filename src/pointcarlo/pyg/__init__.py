"""PyTorch Geometric's point-cloud functions, with its arguments, defaults and results.

Import them from here, or call `install()` to make PyG's own use them. Batch ids may come in any
order. `num_workers` is ignored: CPU kernels use `torch.get_num_threads()` threads.
"""

from pointcarlo.pyg.installer import install
from pointcarlo.pyg.sampling import fps, voxel_grid
from pointcarlo.pyg.search import knn, knn_graph, knn_interpolate, nearest, radius, radius_graph

__all__ = [
    "fps",
    "install",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "nearest",
    "radius",
    "radius_graph",
    "voxel_grid",
]
