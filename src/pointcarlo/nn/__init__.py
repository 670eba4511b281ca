"""Layers, called as `layer(features, neighbors)`."""

from pointcarlo.nn.attention import NeighborAttention
from pointcarlo.nn.basisconv import BasisConv
from pointcarlo.nn.kpconv import KPConv
from pointcarlo.nn.mcconv import MCConv

__all__ = ["BasisConv", "KPConv", "MCConv", "NeighborAttention"]
