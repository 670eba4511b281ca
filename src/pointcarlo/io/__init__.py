"""Point-cloud files in and out, as NumPy arrays."""

from pointcarlo.io._errors import FileError
from pointcarlo.io._formats import read, write
from pointcarlo.io._scan import Scan

__all__ = ["FileError", "Scan", "read", "write"]
