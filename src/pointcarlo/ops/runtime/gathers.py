"""Wide vectors from several scattered rows of a matrix at once, for products that copy no rows.

A tuple of offsets names the rows. It stays in registers, as the tuple of vectors does.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pointcarlo.ops.runtime.simd import WIDE, VectorType, _broadcast, _call


@intrinsic(prefer_literal=True)
def row_offsets(
    _: Any, matrix: Any, rows: Any, start: Any, used: Any, spare: Any, count: Any
) -> Any:
    """Where a constant `count` of rows begin: `used` of `rows` from `start`, and then `spare`."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def wide(value: Any, kind: Any) -> Any:
            return context.cast(builder, value, kind, types.intp)

        first, limit, other = map(wide, values[2:5], signature.args[2:5])
        width = builder.extract_value(
            context.make_array(matrix)(context, builder, values[0]).shape, 1
        )
        listed = builder.gep(context.make_array(rows)(context, builder, values[1]).data, [first])
        offsets = []
        for slot in map(limit.type, range(count.literal_value)):
            row = wide(builder.load(builder.gep(listed, [slot])), rows.dtype)
            row = builder.select(builder.icmp_signed("<", slot, limit), row, other)
            offsets.append(builder.mul(row, width))
        return cgutils.pack_array(builder, offsets)

    kind = types.UniTuple(types.intp, count.literal_value)
    return kind(matrix, rows, start, used, spare, count), generate


def _addresses(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Of one column in each row, from the arguments `matrix, offsets, column`."""
    data = context.make_array(kinds[0])(context, builder, values[0]).data
    column = context.cast(builder, values[2], kinds[2], types.intp)
    starts = [builder.gep(data, [offset]) for offset in cgutils.unpack_tuple(builder, values[1])]
    return [builder.gep(start, [column]) for start in starts]


@intrinsic
def load_rows(_: Any, matrix: Any, offsets: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = ir.VectorType(context.get_value_type(matrix.dtype), WIDE).as_pointer()
        addresses = _addresses(context, builder, signature.args, values)
        vectors = [builder.load(builder.bitcast(address, wide), align=1) for address in addresses]
        return cgutils.pack_array(builder, vectors)

    kind = types.UniTuple(VectorType(matrix.dtype, WIDE), len(offsets))
    return kind(matrix, offsets, column), generate


@intrinsic
def store_rows(_: Any, matrix: Any, offsets: Any, column: Any, vectors: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, signature.args, values)
        for address, vector in zip(
            addresses, cgutils.unpack_tuple(builder, values[3]), strict=True
        ):
            builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)

    return types.none(matrix, offsets, column, vectors), generate


@intrinsic
def add_row_multiples(
    _: Any, matrix: Any, offsets: Any, column: Any, vector: Any, sums: Any
) -> Any:
    """An outer product: adds the vector times each row's element in a column to that row's sum."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _addresses(context, builder, signature.args, values)
        added = [
            _call(
                builder,
                "fmuladd",
                _broadcast(builder, builder.load(address), WIDE),
                values[3],
                total,
            )
            for address, total in zip(
                addresses, cgutils.unpack_tuple(builder, values[4]), strict=True
            )
        ]
        return cgutils.pack_array(builder, added)

    return sums(matrix, offsets, column, vector, sums), generate
