"""The same jobs, done with other libraries. Each is called as its documentation shows."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, linear, relu

Peers = dict[str, Callable[[], Any]]

_LARGEST_DISTANCE_MATRIX = 2**30


def installed(name: str) -> ModuleType | None:
    try:
        return import_module(name)
    except Exception as error:  # Open3D raises a bare one beside another version of torch
        print(f"  left out: {name} ({error})", file=sys.stderr)
        return None


def searches(points: Tensor, radius: float) -> Peers:
    """Self-searches. Conversions to a library's own types are made before the clock starts."""
    peers: Peers = {}
    if vesin := installed("vesin"):
        wide = points.double() if points.is_cuda else points.double().numpy()
        extent = (points.amax(0) - points.amin(0) + radius).double().diag()
        box = extent if points.is_cuda else extent.numpy()
        peers["vesin"] = lambda: vesin.NeighborList(cutoff=radius, full_list=True).compute(
            wide, box, periodic=False, quantities="ij"
        )
    if points.is_cuda:
        if len(points) ** 2 <= _LARGEST_DISTANCE_MATRIX:
            peers["torch.cdist"] = lambda: (
                (torch.cdist(points, points) < radius).nonzero().unbind(1)
            )
        return peers
    if spatial := installed("scipy.spatial"):
        array = points.double().numpy()
        peers["SciPy"] = lambda: spatial.cKDTree(array).query_pairs(radius, output_type="ndarray").T
    if open3d := installed("open3d"):
        native = open3d.core.Tensor(points.numpy())

        def search() -> dict[str, Any]:
            index = open3d.core.nns.NearestNeighborSearch(native, open3d.core.int32)
            index.fixed_radius_index(radius)
            indices, _, splits = index.fixed_radius_search(native, radius, sort=False)
            return {"indices": indices.numpy(), "row_splits": splits.numpy()}

        peers["Open3D"] = search
    return peers


def poisson_samplers(points: Tensor, radius: float) -> Peers:
    if points.is_cuda or not (utils := installed("point_cloud_utils")):
        return {}
    sample, array = utils.downsample_point_cloud_poisson_disk, points.numpy()
    return {"point-cloud-utils": lambda: sample(array, radius, random_seed=1).astype(np.int64)}


def ragged_sums(values: Tensor, splits: Tensor) -> Peers:
    rows = torch.repeat_interleave(splits.diff())
    peers: Peers = {
        "torch.segment_reduce": lambda: torch.segment_reduce(values, "sum", offsets=splits),
        "torch.index_add": lambda: values.new_zeros(len(splits) - 1).index_add_(0, rows, values),
    }
    if values.is_cpu and (open3d := installed("open3d.ml.torch")):
        peers["Open3D"] = lambda: open3d.ops.reduce_subarrays_sum(values, splits)
    return peers


def dense_density(points: Tensor, radii: Tensor, window: float) -> Tensor:
    """Search and density for [clouds, n, 3], with all n² distances and a product of n³."""
    distances = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    distances = distances / radii[:, None, None]
    near = (distances < 1).float()
    gaussian = torch.exp(distances.square() / (-2 * window**2)) / (2 * np.pi * window**2) ** 1.5
    return (near * (near @ gaussian) / near.sum(2, keepdim=True)).sum(2).flatten()


def plain_mcconv(features: Tensor, pairs: tuple, mlp: list[Tensor], outputs: int | None) -> Tensor:
    """The blocks form one dense matrix per layer, which is much faster than a batched product."""
    rows, indices, offsets, weights, count = pairs
    w1, b1, w2, b2, w3, b3 = mlp
    hidden = relu(linear(offsets, w1.flatten(0, 1), b1.flatten()))
    hidden = relu(linear(hidden, torch.block_diag(*w2), b2.flatten()))
    kernels = linear(hidden, torch.block_diag(*w3), b3.flatten())
    weighted = weights[:, None] * features[indices]
    if outputs is None:
        terms = weighted * kernels
    else:
        terms = (weighted[:, None] * kernels.unflatten(1, (outputs, -1))).sum(2)
    return terms.new_zeros(count, terms.shape[1]).index_add(0, rows, terms)


def plain_basisconv(features: Tensor, pairs: tuple, parameters: list[Tensor], _: int) -> Tensor:
    """One basis at a time: all at once would take 16 values per pair and channel."""
    rows, indices, offsets, weights, count = pairs
    basis, mixing = parameters
    bases, gathered = weights[:, None] * gelu(offsets @ basis[:3] + basis[3]), features[indices]
    nothing = gathered.new_zeros(count, gathered.shape[1])
    sums = [nothing.index_add(0, rows, gathered * base[:, None]) for base in bases.unbind(1)]
    return linear(torch.cat(sums, 1), mixing.flatten(1))


def scattered_maximum(features: Tensor, splits: Tensor, rows: Tensor, indices: Tensor) -> Tensor:
    gathered = features.index_select(0, indices)
    out = features.new_zeros(len(splits) - 1, features.shape[1])
    places = rows[:, None].expand_as(gathered)
    return out.scatter_reduce(0, places, gathered, "amax", include_self=False)


def segment_maximum(features: Tensor, splits: Tensor, _: Tensor, indices: Tensor) -> Tensor:
    return torch.segment_reduce(features.index_select(0, indices), "max", offsets=splits)


def plain_attention(
    queries: Tensor, keys: Tensor, values: Tensor, _: Tensor, rows: Tensor, indices: Tensor
) -> Tensor:
    scores = (queries.index_select(0, rows) * keys.index_select(0, indices)).sum(2)
    scores, nothing = scores * queries.shape[2] ** -0.5, queries.new_zeros(queries.shape[:2])
    places = rows[:, None].expand_as(scores)
    peaks = nothing.scatter_reduce(0, places, scores.detach(), "amax", include_self=False)
    powers = (scores - peaks.index_select(0, rows)).exp()
    terms = powers[..., None] * values.index_select(0, indices)
    sums = torch.zeros_like(queries).index_add(0, rows, terms)
    return sums / nothing.index_add(0, rows, powers)[..., None]
