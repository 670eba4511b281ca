"""PLY, as text or binary of either byte order.

NumPy decodes the rows, because trimesh returns a cut text file as a shorter one, rejects binary
meshes that mix triangles with quads, and writes coordinates as float32.
"""

from pointcarlo.io.formats.ply.reader import read
from pointcarlo.io.formats.ply.writer import write

__all__ = ["read", "write"]
