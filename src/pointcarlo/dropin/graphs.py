"""torch-cluster's three functions on graphs, in plain torch. They follow `torch.manual_seed`."""

import math

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.runtime.splits import splits_of


def graclus_cluster(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    """Pairs nodes, in random order, with the free neighbour that has the heaviest edge.

    Returns:
        For each node, the lower index of its pair, or its own if no neighbour was left.
    """
    count = _checked_graph(num_nodes, row, col)
    order = torch.randperm(len(row), device=row.device)
    if weight is not None:
        check.shape("weight", weight, len(row))
        order = order[weight[order].argsort(descending=True, stable=True)]
        order = order[weight[order] >= 0]  # the original pairs no nodes across a negative edge
    edges = torch.stack([row, col])[:, order[row[order] != col[order]]]
    cluster = torch.arange(count, device=row.device)
    is_free = torch.ones_like(cluster, dtype=torch.bool)
    while edges.numel():
        # Every free node proposes its first edge. Where proposals share a node, a random one wins.
        firsts = _least_place(edges[0], count)
        firsts = firsts[firsts < edges.shape[1]]
        proposed = edges[:, firsts[torch.randperm(len(firsts), device=row.device)]]
        winners = _least_place(proposed.T.flatten(), count)[proposed] // 2
        pairs = proposed[:, (winners == torch.arange(len(firsts), device=row.device)).all(0)]
        cluster[pairs], is_free[pairs] = pairs.amin(0), False
        edges = edges[:, is_free[edges].all(0)]
    return cluster


def _least_place(nodes: Tensor, count: int) -> Tensor:
    """Where each of `count` nodes first occurs in a list, or the list's length."""
    places = torch.arange(len(nodes), device=nodes.device)
    return places.new_full((count,), len(nodes)).scatter_reduce_(0, nodes, places, "amin")


def random_walk(
    row: Tensor, col: Tensor, start: Tensor, walk_length: int, p: float = 1, q: float = 1,
    coalesced: bool = True, num_nodes: int | None = None, return_edge_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:  # fmt: skip
    """The [walks, walk_length + 1] nodes of node2vec's walks. A walk stays at a dead end.

    A step back has the weight 1 / p, a step to a node that has an edge to the previous one has the
    weight 1, and any other has 1 / q. The edge indices count in the sorted edges, and are -1 at a
    dead end. `coalesced=False` promises that `row` is sorted already, and keeps the edges' order.
    """
    count = _checked_graph(num_nodes, row, col, start)
    odds = [1 / check.length("p", p), 1.0, 1 / check.length("q", q)]
    keys, order = (row * count + col).sort()
    if coalesced:
        col = col[order]
    elif (row.diff() < 0).any():
        raise ValueError("row must be sorted where coalesced is False")
    splits = splits_of(row.bincount(minlength=count))
    nodes = start[:, None].repeat(1, check.integer("walk_length", walk_length, 0) + 1)
    edges = start.new_full((len(start), walk_length), -1)
    for step in range(walk_length):
        here = nodes[:, step + 1] = nodes[:, step].clone()
        first, degree = splits[here], splits[here + 1] - splits[here]
        walks = degree.nonzero()[:, 0]
        if step == 0 or p == q == 1:
            draws = torch.rand(len(walks), dtype=torch.float64, device=row.device)
            edges[walks, step] = first[walks] + (draws * degree[walks]).long()
        else:
            # The edge with the least exponential draw per weight follows the weights exactly.
            walk, edge = _edges_of(walks, first[walks], degree[walks])
            previous, there = nodes[walk, step - 1], col[edge]
            back = there * count + previous
            is_near = keys[torch.searchsorted(keys, back).clamp(max=len(keys) - 1)] == back
            kind = (2 - is_near.long()).masked_fill(there == previous, 0)
            weights = torch.tensor(odds, dtype=torch.float64, device=row.device)[kind]
            ranking = (torch.empty_like(weights).exponential_() / weights).argsort()
            edges[walks, step] = edge[ranking[_least_place(walk[ranking], len(start))[walks]]]
        nodes[walks, step + 1] = col[edges[walks, step]]
    return (nodes, edges) if return_edge_indices else nodes


def _edges_of(walks: Tensor, first: Tensor, degree: Tensor) -> tuple[Tensor, Tensor]:
    """Every edge that one of these walks can take next, and that walk."""
    owner = torch.repeat_interleave(degree)
    within = torch.arange(len(owner), device=owner.device) - splits_of(degree)[owner]
    return walks[owner], first[owner] + within


def neighbor_sampler(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """Distinct random edges of each start node: `size` of them or, up to 1, that share of them."""
    size = check.length("size", size)
    check.within("start", start, len(rowptr) - 1)
    samples = [torch.empty(0, dtype=torch.int64)]
    # One permutation for each node, as in the original, whose test expects these very draws.
    for first, stop in zip(rowptr[start].tolist(), rowptr[start + 1].tolist(), strict=True):
        wanted = math.ceil(size * (stop - first)) if size <= 1 else int(size)
        samples.append(first + torch.randperm(stop - first)[:wanted])
    return torch.cat(samples).to(start.device)


def _checked_graph(num_nodes: int | None, row: Tensor, col: Tensor, *start: Tensor) -> int:
    """The number of nodes."""
    lists = dict(zip(("row", "col", "start"), (row, col, *start), strict=False))
    for name, nodes in lists.items():
        check.tensor(name, nodes, [torch.int64])
        check.shape(name, nodes, len(row) if name == "col" else "N")
        check.same_device(name, nodes, "row", row)
    if num_nodes is None:
        num_nodes = max((int(nodes.max()) + 1 for nodes in lists.values() if len(nodes)), default=0)
    for name, nodes in lists.items():
        check.within(name, nodes, num_nodes)
    return num_nodes
