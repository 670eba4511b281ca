"""GELU in float32, by formula 7.1.26 of Abramowitz and Stegun, whose error is under 1e-7.

With t = 1 / (1 + T_SCALE |x|) and the bell e = 2 ** (BELL_EXPONENT x²), the normal distribution's
tail beyond |x| is e t polynomial(t), and its density is BELL_PEAK e. So the derivative costs no
second exponential.
"""

import math

T_SCALE = 0.3275911 / math.sqrt(2)
TAIL_POLYNOMIAL = tuple(  # highest power first
    value / 2 for value in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
)
BELL_EXPONENT = -math.log2(math.e) / 2
BELL_PEAK = 1 / math.sqrt(2 * math.pi)

# Without a division: up to FARTHEST, the tail is 2 ** polynomial(|x|). This minimax fit leaves an
# error of 1.3e-7 in GELU.
FARTHEST = 6.0
LOG_TAIL_POLYNOMIAL = (
    2.6573506e-5, -7.11012907e-4, 7.8856768e-3, -5.31052176e-2, -0.459001827, -1.15112768, -1.0,
)  # fmt: skip
# For products that round anyway. It leaves an error of 7e-7, and needs no FARTHEST.
QUICK_LOG_TAIL = (-5.02885147e-4, 7.30075429e-3, -0.0523881918, -0.459368105, -1.15107018, -1.0)
