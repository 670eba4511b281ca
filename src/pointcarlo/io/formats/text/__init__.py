"""Delimited text: XYZ, PTS, TXT, CSV and TSV."""

from pointcarlo.io.formats.text.reader import read
from pointcarlo.io.formats.text.writer import write

__all__ = ["read", "write"]
