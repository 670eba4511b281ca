"""Checks MCCNN's arguments, and turns them into pointcarlo's structures."""

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.structures import Clouds


def flag(name: str, value: bool) -> bool:
    """Ported code often passes 0 and 1."""
    if not isinstance(value, int) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def column(
    name: str,
    values: Tensor,
    like: Tensor,
    rows: int | str,
    dtypes: tuple[torch.dtype, ...] = check.INDICES,
) -> Tensor:
    """[rows] or [rows, 1], as a vector."""
    check.tensor(name, values, dtypes)
    check.same_device(name, values, "the other tensors", like)
    vector = values[:, 0] if values.shape[1:] == (1,) else values
    check.shape(name, vector, rows)
    return vector


def coordinates(name: str, points: Tensor) -> None:
    check.tensor(name, points, check.COORDINATES)
    check.shape(name, points, "N", 3)


def clouds(name: str, points: Tensor, ids_name: str, ids: Tensor, batch_size: int) -> Clouds:
    coordinates(name, points)
    batch = column(ids_name, ids, points, len(points))
    check.within(ids_name, batch, check.integer("batch_size", batch_size, 1))
    try:
        return Clouds(points, batch, num_clouds=batch_size)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def boxes(aabb_min: Tensor, aabb_max: Tensor, source: Clouds) -> tuple[Tensor, Tensor]:
    for name, corners in (("aabb_min", aabb_min), ("aabb_max", aabb_max)):
        check.tensor(name, corners, [source.points.dtype])
        check.shape(name, corners, source.num_clouds, 3)
        check.same_device(name, corners, "the points", source.points)
    if not (aabb_min.isfinite() & aabb_max.isfinite() & (aabb_min <= aabb_max)).all():
        raise ValueError("aabb_min and aabb_max must be finite, and aabb_min at most aabb_max")
    return aabb_min.detach(), aabb_max.detach()


def length_scale(
    aabb_min: Tensor, aabb_max: Tensor, source: Clouds, scale_inv: bool
) -> LengthScale:
    lower, upper = boxes(aabb_min, aabb_max, source)
    if flag("scale_inv", scale_inv):
        return LengthScale.of_boxes(lower, upper)
    return LengthScale.measure(source, relative=False)
