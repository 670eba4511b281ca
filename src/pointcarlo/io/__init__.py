"""Reads and writes point-cloud files as NumPy arrays."""

from pointcarlo.io.errors import FileError
from pointcarlo.io.registry import read, write
from pointcarlo.io.scan import Scan
from pointcarlo.public import publish

__all__ = ["FileError", "Scan", "read", "write"]
publish(globals())
