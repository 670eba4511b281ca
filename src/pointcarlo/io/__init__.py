"""Point-cloud files in and out, as NumPy arrays."""

from pointcarlo.io.errors import FileError
from pointcarlo.io.registry import read, write
from pointcarlo.io.scan import Scan

__all__ = ["FileError", "Scan", "read", "write"]
