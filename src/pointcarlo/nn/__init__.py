"""Layers, which are called as `layer(features, neighbors)`, and `Graphed` for whole networks."""

from pointcarlo.nn.attention import NeighborAttention
from pointcarlo.nn.basisconv import BasisConv
from pointcarlo.nn.graphed import Graphed
from pointcarlo.nn.kpconv import KPConv
from pointcarlo.nn.mcconv import MCConv
from pointcarlo.nn.sparseconv import SparseConv
from pointcarlo.public import publish

__all__ = ["BasisConv", "Graphed", "KPConv", "MCConv", "NeighborAttention", "SparseConv"]
publish(globals())
