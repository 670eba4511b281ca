"""Comparisons of the Numba kernels' vectors whose outcome selects lanes of any type."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from pointcarlo.ops.runtime.simd import VectorType, _lanewise

_MASK = VectorType(types.boolean)


@intrinsic
def equal(_: Any, a: Any, b: Any) -> Any:
    """For integers. A scalar wraps round to the vector's type."""
    return _lanewise(lambda builder, a, b: builder.icmp_signed("==", a, b), a, b, result=_MASK)


@intrinsic
def beats(_: Any, value: Any, best: Any) -> Any:
    """Where `value` is greater than `best`. NaN is the greatest of all."""

    def emit(builder: Any, value: Any, best: Any) -> Any:
        greater = builder.fcmp_unordered(">", value, best)
        return builder.and_(greater, builder.fcmp_ordered("ord", best, best))

    return _lanewise(emit, value, best, result=_MASK)


@intrinsic
def where(_: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    kept, generate = _lanewise(lambda builder, *vectors: vectors, then, otherwise)

    def select(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *generate(context, builder, kept, values[1:]))

    return kept.return_type(mask, then, otherwise), select
