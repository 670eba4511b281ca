import torch
from torch import Tensor

from pointcarlo.ops.knn.problem import Nearest, Problem
from pointcarlo.ops.runtime.splits import row_of_each


def search_tiles(problem: Problem, k: int) -> Nearest:
    """Sorts all the distances of each query."""
    points, centres = problem.points, problem.centres
    batch = row_of_each(problem.splits)[problem.order.argsort()]
    distances = points.new_zeros(len(centres), len(points))
    for column, centre in zip(points.T, centres.T, strict=True):
        distances += (column - centre[:, None]).square()
    counts = (batch == problem.query_batch[:, None]) & (distances <= problem.limit)
    if problem.by_index:
        distances = distances.maximum(problem.limit)
    distances, table = distances.where(counts, torch.nan).sort(stable=True)  # NaN goes last
    distances, table = distances[:, :k], table[:, :k].int()
    found = ~distances.isnan()
    return Nearest(table.where(found, -1), found.sum(1), distances.where(found, 0).amax(1))


def search_tree(problem: Problem, homes: Tensor, k: int) -> Nearest:
    """For three columns in the curve's order. `homes` places each sorted query in that order."""
    return search_tiles(problem, k)
