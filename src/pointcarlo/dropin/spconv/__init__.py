"""Stands in for spconv 2, on `ops.sparse_conv`. The layers are in `spconv.pytorch`."""

from pointcarlo.dropin.missing import missing_names

from . import constants
from .core import ConvAlgo

__version__ = "2.3.8"
__all__ = ["ConvAlgo", "constants"]
__getattr__ = missing_names(__name__)
