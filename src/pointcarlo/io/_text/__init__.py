"""Delimited text: XYZ, PTS, TXT, CSV and TSV."""

from pointcarlo.io._text.reader import read
from pointcarlo.io._text.writer import write

__all__ = ["read", "write"]
