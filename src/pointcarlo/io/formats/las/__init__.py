"""Reads and writes LAS, LAZ and COPC.

laspy describes the point formats and lazrs compresses them. `layout`, `geotiff` and the helper
processes are ours, and each of those modules says why.
"""

from pointcarlo.io.formats.las.reader import read
from pointcarlo.io.formats.las.writer import write

__all__ = ["read", "write"]
