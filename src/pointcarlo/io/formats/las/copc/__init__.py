"""Writes COPC, which is LAZ whose chunks are the nodes of an octree, with an index of them."""

from pointcarlo.io.formats.las.copc.points import copc_points
from pointcarlo.io.formats.las.copc.writer import write_copc

__all__ = ["copc_points", "write_copc"]
