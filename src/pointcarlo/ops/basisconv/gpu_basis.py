import triton.language as tl

from pointcarlo.ops.basisconv.gelu import BELL_EXPONENT, BELL_PEAK, T_SCALE, TAIL_POLYNOMIAL
from pointcarlo.ops.runtime.gpu import helper

_T_SCALE, _TAIL = tl.constexpr(T_SCALE), tl.constexpr(TAIL_POLYNOMIAL)
_BELL_EXPONENT, _BELL_PEAK = tl.constexpr(BELL_EXPONENT), tl.constexpr(BELL_PEAK)


@helper
def gelu(x: tl.tensor) -> tl.tuple:
    """The value and the derivative."""
    root = tl.rsqrt(tl.abs(x) * _T_SCALE + 1)  # its square is a cheaper reciprocal than 1 / x
    t, bell = root * root, tl.exp2(x * x * _BELL_EXPONENT)
    tail = ((((t * _TAIL[0] + _TAIL[1]) * t + _TAIL[2]) * t + _TAIL[3]) * t + _TAIL[4]) * t * bell
    below = tl.where(x < 0, tail, 1 - tail)
    return x * below, below + x * _BELL_PEAK * bell
