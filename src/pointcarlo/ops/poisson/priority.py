"""The default priority: a 64-bit hash of the seed and a point's coordinates.

Starting from the mixed seed, each coordinate's float64 bits (with -0 as 0) are xor-ed into the
state, which is then scrambled by `MULTIPLIERS`: multiply, and xor the high half into the low one.
Stored models rely on these samples, so the hash must never change.
"""

# SplitMix64's constants, as signed integers.
MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)
LOW_HALF = 2**32 - 1


def mix_seed(seed: int) -> int:
    """Always between 2**62 and 2**63, so that every kernel sees one integer type."""
    return (seed * 0x9E3779B97F4A7C15 + 0x632BE59BD9B4E019) % 2**62 + 2**62
