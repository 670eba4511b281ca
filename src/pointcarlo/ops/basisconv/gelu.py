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
