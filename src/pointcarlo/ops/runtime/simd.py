"""Vectors for the Numba kernels, of eight lanes unless they were loaded as wide ones.

Numba vectorises loops unreliably, and never vectorises `exp`. These are LLVM's portable vectors,
so one source becomes AVX on x86 and NEON on Arm. Arithmetic takes a scalar on either side, and
converts it to the vector's type. Nothing is reassociated or fused unless `fma` says so.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES, WIDE = 8, 16

Vector = Any  # the annotation for a vector inside a kernel
_INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, kind.lanes))


def _constant(lane: ir.Type, value: float, lanes: int = LANES) -> ir.Constant:
    return ir.Constant(ir.VectorType(lane, lanes), [lane(value)] * lanes)


def _broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT32(0))
    return builder.shuffle_vector(first, blank, _constant(_INT32, 0, lanes))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, full_name), vectors
    )


def _lanewise(emit: Callable[..., Any], *kinds: Any, result: Any = None) -> Any:
    """Types an operation whose arguments are vectors, or scalars to be broadcast."""
    vector = next((kind for kind in kinds if isinstance(kind, VectorType)), None)
    if vector is None:
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vectors = [
            value
            if isinstance(kind, VectorType)
            else _broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
            for kind, value in zip(kinds, values, strict=True)
        ]
        return emit(builder, *vectors)

    return (result or vector)(*kinds), generate


def _address(context: Any, builder: Any, kinds: Any, values: Any, lanes: int = LANES) -> Any:
    array = context.make_array(kinds[0])(context, builder, values[0])
    if isinstance(kinds[1], types.BaseTuple):
        index = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    else:
        index = zip([values[1]], [kinds[1]], strict=True)
    position = [context.cast(builder, value, kind, types.intp) for value, kind in index]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, position)
    lane = context.get_value_type(kinds[0].dtype)
    return builder.bitcast(pointer, ir.VectorType(lane, lanes).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The eight elements of a C-contiguous array from `index` on. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values), align=1)

    return VectorType(array.dtype)(array, index), generate


@intrinsic
def load_wide(_: Any, array: Any, index: Any) -> Any:
    """Sixteen elements: one register of AVX-512, two of AVX2, or four of NEON."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, WIDE), align=1)

    return VectorType(array.dtype, WIDE)(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args, values, vector.lanes)
        builder.store(values[2], address, align=1)

    return (types.none(array, index, vector), generate) if vector.dtype == array.dtype else None


@intrinsic
def splat(_: Any, array: Any, index: Any) -> Any:
    """One element of an array in all lanes. Unlike indexing, it tests for no negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args, values)
        lane = context.get_value_type(array.dtype)
        return _broadcast(builder, builder.load(builder.bitcast(address, lane.as_pointer())))

    return VectorType(array.dtype)(array, index), generate


@intrinsic(prefer_literal=True)
def repeated(_: Any, vector: Any, count: Any) -> Any:
    """A tuple of a constant number of copies, which stays in registers."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, [values[0]] * count.literal_value)

    return types.UniTuple(vector, count.literal_value)(vector, count), generate


@intrinsic
def add_multiples(_: Any, array: Any, index: Any, step: Any, vectors: Any, sums: Any) -> Any:
    """An outer product: adds each vector times n elements, `step` apart, to its n of the sums."""
    count = len(sums) // len(vectors)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lane = context.get_value_type(array.dtype).as_pointer()
        first = builder.bitcast(_address(context, builder, signature.args, values), lane)
        stride = context.cast(builder, values[2], step, types.intp)
        added = cgutils.unpack_tuple(builder, values[4])
        for number in range(count):
            factor = builder.load(builder.gep(first, [builder.mul(stride, stride.type(number))]))
            factors = _broadcast(builder, factor, sums.dtype.lanes)
            for which, vector in enumerate(cgutils.unpack_tuple(builder, values[3])):
                place = which * count + number
                added[place] = _call(builder, "fmuladd", factors, vector, added[place])
        return cgutils.pack_array(builder, added)

    return sums(array, index, step, vectors, sums), generate


@intrinsic
def store_all(_: Any, array: Any, index: Any, step: Any, vectors: Any) -> Any:
    """Stores `vectors[i]` at `i * step` elements after `index`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lane = context.get_value_type(array.dtype).as_pointer()
        first = builder.bitcast(_address(context, builder, signature.args, values), lane)
        stride = context.cast(builder, values[2], step, types.intp)
        for number, vector in enumerate(cgutils.unpack_tuple(builder, values[3])):
            address = builder.gep(first, [builder.mul(stride, stride.type(number))])
            builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)

    return types.none(array, index, step, vectors), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to fetch an element's cache line. An index past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args, values)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [builder.bitcast(address, cgutils.voidptr_t), *map(_INT32, (0, 3, 1))]
        )

    return types.none(array, index), generate


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """Zeros of an array's element type."""

    def generate(context: Any, *_: Any) -> Any:
        return _constant(context.get_value_type(array.dtype), 0)

    return VectorType(array.dtype)(array), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(lambda builder, *vectors: _call(builder, "fmuladd", *vectors), a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector: _call(builder, "sqrt", vector), a)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector: _call(builder, "fabs", vector), a)


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


@intrinsic
def less_bits(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says whether a < b in lane i."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return _lanewise(emit, a, b, result=types.int64)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def pick(_: Any, vector: Any, lanes: Any) -> Any:
    """Lane i of the result is `vector[lanes[i]]`. On x86 this becomes one permutation."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        picked = values[0]
        for lane in map(_INT32, range(LANES)):
            value = builder.extract_element(values[0], builder.extract_element(values[1], lane))
            picked = builder.insert_element(picked, value, lane)
        return picked

    return vector(vector, lanes), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, added pairwise."""

    def emit(builder: Any, vector: Any) -> Any:
        for step in (4, 2, 1):
            partners = [_INT32(lane ^ step) for lane in range(LANES)]
            swapped = builder.shuffle_vector(
                vector, vector, ir.Constant(ir.VectorType(_INT32, LANES), partners)
            )
            vector = builder.fadd(vector, swapped)
        return builder.extract_element(vector, _INT32(0))

    return _lanewise(emit, vector, result=vector.dtype)


@intrinsic
def exp2(_: Any, exponent: Any) -> Any:
    """2 ** exponent, for exponents up to 0. In float32 the relative error is 2e-7."""
    if exponent.dtype == types.float32:
        return _lanewise(_polynomial_exp2, exponent)
    return _lanewise(lambda builder, vector: _call(builder, "exp2", vector), exponent)


# A minimax fit of 2 ** x on [-0.5, 0.5] that is exact at 0, highest power first.
_EXP2_POLYNOMIAL = (1.326472e-3, 9.671513e-3, 5.550734e-2, 2.402224e-1, 6.931470e-1, 1.0)


def _polynomial_exp2(builder: Any, exponent: Any) -> Any:
    lanes = exponent.type.count

    def constant(value: float) -> ir.Constant:
        return _constant(ir.FloatType(), value, lanes)

    # Results stay well clear of subnormal numbers, on which some processors crawl.
    least = constant(-80)
    exponent = builder.select(builder.fcmp_ordered("<", exponent, least), least, exponent)
    # Adding 1.5 * 2**23 rounds to an integer, and leaves it in the low bits.
    rounder = constant(1.5 * 2**23)
    rounded = builder.fadd(exponent, rounder)
    fraction = builder.fsub(exponent, builder.fsub(rounded, rounder))
    power = constant(_EXP2_POLYNOMIAL[0])
    for coefficient in _EXP2_POLYNOMIAL[1:]:
        power = _call(builder, "fmuladd", power, fraction, constant(coefficient))
    integers = ir.VectorType(_INT32, lanes)
    shift = builder.shl(builder.bitcast(rounded, integers), _constant(_INT32, 23, lanes))
    return builder.bitcast(builder.add(builder.bitcast(power, integers), shift), exponent.type)


def _define_operator(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b), a, b)

    @overload(symbol, jit_options={"forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda's
        if isinstance(a, VectorType) or isinstance(b, VectorType):
            return lambda a, b: apply(a, b)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
