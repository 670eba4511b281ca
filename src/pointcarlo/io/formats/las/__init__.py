"""LAS, LAZ and COPC."""

from pointcarlo.io.formats.las.reader import read
from pointcarlo.io.formats.las.writer import write

__all__ = ["read", "write"]
