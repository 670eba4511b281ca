"""The Gaussian as the kernels evaluate it: `peak * 2 ** -|stretch * offset / radius| ** 2`."""

import math


def peak(window: float) -> float:
    return (2 * math.pi) ** -1.5 / window**3


def stretch(window: float) -> float:
    return math.sqrt(math.log2(math.e) / 2) / window
