"""LAS, LAZ and COPC."""

from pointcarlo.io._las.reader import read
from pointcarlo.io._las.writer import write

__all__ = ["read", "write"]
