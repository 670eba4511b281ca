"""Delimited text: XYZ, PTS, TXT, CSV and TSV.

`dialect` finds the header and the delimiter, `table` has Arrow parse the rows, and `values` gives
each column its type.
"""

from pointcarlo.io.formats.text.reader import read
from pointcarlo.io.formats.text.writer import write

__all__ = ["read", "write"]
