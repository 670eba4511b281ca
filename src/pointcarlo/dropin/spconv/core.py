from enum import Enum


class ConvAlgo(Enum):
    """The original's ways to compute one result. Ours serves for all of them."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
