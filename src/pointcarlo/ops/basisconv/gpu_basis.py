import math

import triton.language as tl

from pointcarlo.ops.basisconv import gelu
from pointcarlo.ops.basisconv.kernel_points import REACH
from pointcarlo.ops.runtime.gpu import helper

_FARTHEST, _BELL_EXPONENT = tl.constexpr(gelu.FARTHEST), tl.constexpr(gelu.BELL_EXPONENT)
_EXACT_TAIL, _QUICK_TAIL = tl.constexpr(gelu.LOG_TAIL_POLYNOMIAL), tl.constexpr(gelu.QUICK_LOG_TAIL)
_LOG_PEAK = tl.constexpr(math.log2(gelu.BELL_PEAK))
_STEEPNESS = tl.constexpr(1 / REACH)


@helper
def load_basis(first: tl.tensor, BASES: tl.constexpr, KERNEL_POINTS: tl.constexpr) -> tl.tuple:
    """Its rows, from the addresses of some bases in the first."""
    rows = tl.load(first), tl.load(first + BASES), tl.load(first + 2 * BASES)
    if not KERNEL_POINTS:
        rows += (tl.load(first + 3 * BASES),)
    return rows


@helper
def evaluate(
    basis: tl.tuple, x: tl.tensor, y: tl.tensor, z: tl.tensor, EXACT: tl.constexpr
) -> tl.tuple:
    """[bases, pairs] values, and their gradients as a factor times three components."""
    if len(basis) == 3:
        along = basis[0] - x, basis[1] - y, basis[2] - z
        square = along[0] * along[0] + along[1] * along[1] + along[2] * along[2]
        steepness = tl.rsqrt(square + 1e-30) * _STEEPNESS  # finite at the tip, where `along` is 0
        value = tl.maximum(1 - square * steepness, 0.0)
        factor = tl.where(value > 0, steepness, 0.0)
    else:
        along = basis[0], basis[1], basis[2]
        value, factor = _gelu(basis[3] + x * basis[0] + y * basis[1] + z * basis[2], EXACT)
    return value, factor, along


@helper
def _gelu(x: tl.tensor, EXACT: tl.constexpr) -> tl.tuple:
    """The value and the derivative."""
    TAIL: tl.constexpr = _EXACT_TAIL if EXACT else _QUICK_TAIL
    size = tl.minimum(tl.abs(x), _FARTHEST, tl.PropagateNan.ALL) if EXACT else tl.abs(x)
    polynomial = size * TAIL[0] + TAIL[1]
    for power in tl.static_range(2, 7 if EXACT else 6):
        polynomial = size * polynomial + TAIL[power]
    tail, bell = tl.exp2(polynomial), tl.exp2(x * x * _BELL_EXPONENT + _LOG_PEAK)
    on_the_left = tail - size * bell
    return tl.maximum(x, 0.0) - size * tail, tl.where(x < 0, on_the_left, 1 - on_the_left)
