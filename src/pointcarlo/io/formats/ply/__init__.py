"""Reads and writes PLY, as text or as binary of either byte order.

trimesh is not used, because it returns a truncated text file as a shorter one, rejects binary
meshes that mix triangles with quads, and writes coordinates as float32.
"""

from pointcarlo.io.formats.ply.reader import read
from pointcarlo.io.formats.ply.writer import write

__all__ = ["read", "write"]
