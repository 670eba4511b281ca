import triton.language as tl

from pointcarlo.ops.basisconv.gelu import BELL_EXPONENT, BELL_PEAK, T_SCALE, TAIL_POLYNOMIAL
from pointcarlo.ops.basisconv.kernel_points import REACH
from pointcarlo.ops.runtime.gpu import helper

_T_SCALE, _TAIL = tl.constexpr(T_SCALE), tl.constexpr(TAIL_POLYNOMIAL)
_BELL_EXPONENT, _BELL_PEAK = tl.constexpr(BELL_EXPONENT), tl.constexpr(BELL_PEAK)
_STEEPNESS = tl.constexpr(1 / REACH)


@helper
def load_basis(basis: tl.tensor, BASES: tl.constexpr, KERNEL_POINTS: tl.constexpr) -> tl.tuple:
    """Its rows, as [bases, 1] each."""
    first = basis + tl.arange(0, BASES)[:, None]
    rows = tl.load(first), tl.load(first + BASES), tl.load(first + 2 * BASES)
    if not KERNEL_POINTS:
        rows += (tl.load(first + 3 * BASES),)
    return rows


@helper
def evaluate(basis: tl.tuple, x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tuple:
    """[bases, pairs] values, and their gradients as a factor times three components."""
    if len(basis) == 3:
        along = basis[0] - x, basis[1] - y, basis[2] - z
        square = along[0] * along[0] + along[1] * along[1] + along[2] * along[2]
        steepness = tl.rsqrt(square + 1e-30) * _STEEPNESS  # finite at the tip, where `along` is 0
        value = tl.maximum(1 - square * steepness, 0.0)
        factor = tl.where(value > 0, steepness, 0.0)
    else:
        along = basis[0], basis[1], basis[2]
        value, factor = _gelu(basis[3] + x * basis[0] + y * basis[1] + z * basis[2])
    return value, factor, along


@helper
def _gelu(x: tl.tensor) -> tl.tuple:
    """The value and the derivative."""
    root = tl.rsqrt(tl.abs(x) * _T_SCALE + 1)  # its square is a cheaper reciprocal than 1 / x
    t, bell = root * root, tl.exp2(x * x * _BELL_EXPONENT)
    tail = ((((t * _TAIL[0] + _TAIL[1]) * t + _TAIL[2]) * t + _TAIL[3]) * t + _TAIL[4]) * t * bell
    below = tl.where(x < 0, tail, 1 - tail)
    return x * below, below + x * _BELL_PEAK * bell
