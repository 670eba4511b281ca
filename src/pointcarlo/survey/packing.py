"""Packs columns into the store's records, and unpacks them.

NumPy would go over all the records once for each field, and they do not fit in the cache. The
kernels see a record as 32-bit words, so that they compile once for any fields.
"""

from collections.abc import Sequence

import numpy as np

from pointcarlo.kernels.cpu import Array, kernel
from pointcarlo.survey.reader import Chunk

_WORD = 4


def record_type(num_fields: int, has_classes: bool) -> np.dtype:
    label = ("label", "i4" if has_classes else "f8")
    fields = [("point", "f8", 3), ("values", "f4", (num_fields,)), label, ("row", "u4")]
    return np.dtype(fields, align=True)


def pack(chunk: Chunk, dtype: np.dtype, order: Array) -> Array:
    """Returns the records of the chunk's points, in this order."""
    records = np.empty(len(order), dtype)
    columns = np.require(chunk.points.T, np.float64, ["C", "W"])
    values, labels = (
        _as_words(np.require(array, dtype[name].base, ["C", "W"]))
        for name, array in (("values", chunk.values), ("label", chunk.labels))
    )
    rows = np.require(chunk.rows, np.int64, ["C", "W"])
    _pack(columns, values, labels, rows, order, *_views(records))
    return records


def unpack(records: Array) -> tuple[Array, Array, Array]:
    """Returns the points, the labels and the int64 rows, each as a contiguous array."""
    count = len(records)
    points, rows = np.empty((count, 3)), np.empty(count, np.int64)
    labels = np.empty(count, records.dtype["label"])
    _unpack(points, _as_words(labels), rows, *_views(records))
    return points, labels, rows


def join(parts: Sequence[Array]) -> Array:
    """Concatenates records as bytes. NumPy would copy them field by field."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def _as_words(array: Array) -> Array:
    width = array.itemsize * int(np.prod(array.shape[1:])) // _WORD
    return array.ravel().view(np.uint32).reshape(len(array), width)


def _views(records: Array) -> tuple[Array, Array, int]:
    """Returns the records as doubles and as words, and the word at which the label starts."""
    words = _as_words(records)
    doubles = words.ravel().view(np.float64).reshape(len(words), words.shape[1] // 2)
    return doubles, words, records.dtype.fields["label"][1] // _WORD  # type: ignore[index]


@kernel
def _pack(
    columns: Array, values: Array, labels: Array, rows: Array, order: Array,
    doubles: Array, words: Array, label: int,
) -> None:  # fmt: skip
    for record in range(len(order)):
        point = np.uint32(order[record])
        for axis in range(3):
            doubles[record, axis] = columns[axis, point]
        for word in range(values.shape[1]):
            words[record, 6 + word] = values[point, word]
        for word in range(labels.shape[1]):
            words[record, label + word] = labels[point, word]
        words[record, label + labels.shape[1]] = rows[point]


@kernel
def _unpack(
    points: Array, labels: Array, rows: Array, doubles: Array, words: Array, label: int
) -> None:
    for point in range(len(rows)):
        for axis in range(3):
            points[point, axis] = doubles[point, axis]
        for word in range(labels.shape[1]):
            labels[point, word] = words[point, label + word]
        rows[point] = words[point, label + labels.shape[1]]
