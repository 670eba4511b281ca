"""Patches: sets of nodes that are joined by smooth edges of their triangulation."""

from typing import NamedTuple

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, borrowing, kernel


class Smoothness(NamedTuple):
    """An edge is smooth if it rises by less than `step` plus `slope` times its length.

    The length counts up to `run`, and an edge longer than `longest` is never smooth.
    """

    step: float
    slope: float
    run: float
    longest: float

    def holds(self, rises: Array, lengths: Array) -> Array:
        """Returns whether edges rise little enough, however long they are."""
        return np.abs(rises) < self.step + self.slope * np.minimum(lengths, self.run)


class Patches:
    """Nodes [N, 3] are joined along smooth edges [E, 2], if they are in the same group.

    A node in group 0 stays alone, and its border is not listed. Methods give one value for each
    node, which is that of its patch.

    Attributes:
        of_node: Each node's patch, named by its first node.
        inner, outer: The two nodes of each edge that leaves a patch, once for either direction.
        lengths, rises: Those edges' length in plan, and how much they rise on the way out.
    """

    def __init__(self, nodes: Array, edges: Array, groups: Array, smoothness: Smoothness) -> None:
        self.of_node, border = _join(nodes, edges, groups.astype(np.uint8), *map(float, smoothness))
        self.inner, self.outer = border.T
        self.lengths, self.rises, self._of_edge = _measure(nodes, border, self.of_node)
        self.sizes = self.total(np.ones(len(nodes)))

    def total(self, values: Array) -> Array:
        """Returns the sum of the nodes' values."""
        return _totals(self.of_node, _floats(values, len(self.of_node)))

    def mean(self, values: Array) -> Array:
        return self.total(values) / self.sizes

    def border_share(self, chosen: Array, weights: Array | None = None) -> Array:
        """Returns the share of the border's edges that are chosen, or 0 if there are none."""
        count = len(self._of_edge)
        weights = np.ones(count) if weights is None else _floats(weights, count)
        return _shares(self.of_node, self._of_edge, _floats(chosen, count), weights)


def _floats(values: Array, count: int) -> Array:
    assert values.shape == (count,)
    return np.require(values, np.float64, ["C", "W"])


@kernel
def _measure(nodes: Array, border: Array, of_node: Array) -> tuple[Array, Array, Array]:
    """Returns the length, the rise and the patch of each edge of the border."""
    lengths, rises = np.empty(len(border)), np.empty(len(border))
    of_edge = np.empty(len(border), np.int32)
    for edge in range(len(border)):
        a, b = border[edge, 0], border[edge, 1]
        x, y = nodes[b, 0] - nodes[a, 0], nodes[b, 1] - nodes[a, 1]
        lengths[edge], rises[edge] = np.sqrt(x * x + y * y), nodes[b, 2] - nodes[a, 2]
        of_edge[edge] = of_node[a]
    return lengths, rises, of_edge


@kernel
def _totals(of_node: Array, values: Array) -> Array:
    totals = np.zeros(len(of_node))
    for node in range(len(of_node)):
        totals[of_node[node]] += values[node]
    for node in range(len(of_node)):
        totals[node] = totals[of_node[node]]
    return totals


@kernel
def _shares(of_node: Array, of_edge: Array, chosen: Array, weights: Array) -> Array:
    shares, wholes = np.zeros(len(of_node)), np.zeros(len(of_node))
    for edge in range(len(of_edge)):
        shares[of_edge[edge]] += chosen[edge] * weights[edge]
        wholes[of_edge[edge]] += weights[edge]
    for node in range(len(of_node)):
        first = of_node[node]
        shares[node] = shares[node] / max(wholes[node], 1e-9) if first == node else shares[first]
    return shares


@borrowing
def _root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def components(pairs: Array, count: int) -> Array:
    """Returns for each of `count` items the first one that the pairs [P, 2] connect it with."""
    parents = np.empty(count, np.int32)
    for item in range(count):
        parents[item] = item
    for pair in range(len(pairs)):
        a, b = _root(parents, pairs[pair, 0]), _root(parents, pairs[pair, 1])
        parents[max(a, b)] = min(a, b)
    for item in range(count):
        parents[item] = parents[parents[item]]
    return parents


@kernel
def _join(
    nodes: Array, edges: Array, groups: Array, step: float, slope: float, run: float, longest: float
) -> tuple[Array, Array]:
    pairs, count = np.empty((2 * len(edges), 2), np.int32), 0
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        if groups[a] and groups[a] == groups[b]:
            length = np.sqrt((nodes[a, 0] - nodes[b, 0]) ** 2 + (nodes[a, 1] - nodes[b, 1]) ** 2)
            if (
                abs(nodes[a, 2] - nodes[b, 2]) < step + slope * min(length, run)
                and length < longest
            ):
                pairs[count, 0], pairs[count, 1], count = a, b, count + 1
    patches, count = components(pairs[:count], len(nodes)), 0
    for edge in range(len(edges)):
        if patches[edges[edge, 0]] != patches[edges[edge, 1]]:
            for end in range(2):
                if groups[edges[edge, end]]:
                    pairs[count, 0], pairs[count, 1] = edges[edge, end], edges[edge, 1 - end]
                    count += 1
    return patches, pairs[:count]
