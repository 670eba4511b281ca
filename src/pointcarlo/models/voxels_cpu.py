"""The sample of `voxels.py`, through a hash table in place of a sort."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.models.voxels import STRIDES
from pointcarlo.ops.runtime.cpu import Array, as_array, kernel


def sample(points: Tensor, side: float, batch: Tensor | None) -> Tensor:
    """Takes float64 points."""
    keys = np.zeros(len(points), np.int64) if batch is None else as_array(batch).astype(np.int64)
    distances = np.empty(len(points))
    _locate(as_array(points.contiguous()), float(side), keys, distances)
    return torch.from_numpy(np.flatnonzero(_is_nearest(keys, distances)))


def lowest_in_voxels(points: Array, side: float) -> Array:
    """Returns the rows of the lowest of the float64 points in each voxel. Ties all stay."""
    keys = np.zeros(len(points), np.int64)
    _locate(np.ascontiguousarray(points), float(side), keys, np.empty(len(points)))
    return np.flatnonzero(_is_nearest(keys, points[:, 2].copy()))


@kernel
def _locate(points: Array, side: float, keys: Array, distances: Array) -> None:
    for point in range(len(points)):
        key, distance = keys[point], 0.0
        for axis in range(3):
            place = points[point, axis] / side
            cell = np.floor(place)
            key += np.int64(cell) * STRIDES[axis]
            distance += (place - cell - 0.5) ** 2
        keys[point], distances[point] = key, distance


@kernel
def _is_nearest(keys: Array, distances: Array) -> Array:
    bits = 1
    while 1 << bits < 2 * len(keys):
        bits += 1
    # A slot holds a voxel's number, counted from 1.
    slots, voxels, count = np.zeros(1 << bits, np.int32), np.empty(len(keys), np.int32), 0
    known, least = np.empty(len(keys) + 1, np.int64), np.empty(len(keys) + 1)
    for point, key in enumerate(keys):
        slot = (key ^ key >> 29) * STRIDES[0] >> 64 - bits & len(slots) - 1
        while slots[slot] and known[slots[slot]] != key:
            slot = slot + 1 & len(slots) - 1
        if not slots[slot]:
            count += 1
            slots[slot], known[count], least[count] = count, key, np.inf
        voxel = voxels[point] = slots[slot]
        least[voxel] = min(least[voxel], distances[point])
    is_nearest = np.empty(len(keys), np.bool_)
    for point in range(len(keys)):
        is_nearest[point] = distances[point] == least[voxels[point]]
    return is_nearest
