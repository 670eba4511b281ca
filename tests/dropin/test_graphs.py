import pytest
import torch


@pytest.fixture
def cluster(stand_in):
    return stand_in("torch_cluster")


def both_ways(pairs, device="cpu"):
    edges = torch.as_tensor(pairs, device=device).T
    return torch.cat([edges, edges.flip(0)], 1)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_graclus_pairs_neighbours_until_none_are_left(cluster, real_device, is_weighted):
    row, col = both_ways(torch.randint(200, (300, 2)), real_device)
    weight = torch.rand(300, device=real_device).repeat(2) if is_weighted else None
    labels = cluster.graclus_cluster(row, col, weight, 210).tolist()
    edges = set(zip(row.tolist(), col.tolist(), strict=True))
    alone = {node for node in range(210) if labels.count(labels[node]) == 1}
    for node, label in enumerate(labels):
        assert labels.count(label) <= 2
        assert label == node or (label < node and labels[label] == label and (node, label) in edges)
    assert not any(a != b and {a, b} <= alone for a, b in edges)


def test_graclus_prefers_heavy_edges_and_takes_no_negative_one(cluster):
    row, col = both_ways([(0, 1), (1, 2), (2, 3), (3, 0), (4, 5)])
    weight = torch.tensor([1.0, 5, 1, 5, -1]).repeat(2)
    for _ in range(10):
        assert cluster.graclus_cluster(row, col, weight).tolist() == [0, 1, 1, 0, 4, 5]


def test_a_walk_follows_edges_and_stays_at_a_dead_end(cluster, real_device):
    row, col = torch.tensor([[2, 0, 1], [3, 1, 2]], device=real_device)
    start = torch.tensor([0, 2, 4], device=real_device)
    for p in (1, 2):
        nodes, edges = cluster.random_walk(row, col, start, 3, p, return_edge_indices=True)
        assert nodes.tolist() == [[0, 1, 2, 3], [2, 3, 3, 3], [4, 4, 4, 4]]
        assert edges.tolist() == [[0, 1, 2], [2, -1, -1], [-1, -1, -1]]


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 2), (4, 0.5)])
def test_a_walk_has_the_odds_of_node2vec(cluster, p, q):
    row, col = both_ways([(0, 1), (0, 2), (1, 2), (1, 3)])
    nodes = cluster.random_walk(row, col, torch.zeros(40_000, dtype=torch.int64), 2, p, q)
    after_one = nodes[nodes[:, 1] == 1, 2]
    assert len(after_one) == pytest.approx(20_000, abs=400)
    odds = torch.tensor([1 / p, 0, 1, 1 / q])
    shares = after_one.bincount() / len(after_one)
    torch.testing.assert_close(shares, odds / odds.sum(), rtol=0, atol=0.015)


@pytest.mark.parametrize(("size", "counts"), [(2, [2, 0, 2]), (0.5, [5, 0, 2]), (1, [10, 0, 3])])
def test_the_sampler_takes_distinct_edges_of_each_node(cluster, size, counts):
    edges = cluster.neighbor_sampler(torch.tensor([2, 1, 0]), torch.tensor([0, 3, 3, 13]), size)
    assert len(edges.unique()) == len(edges)
    for part, own in zip(edges.split(counts), [range(3, 13), [], range(3)], strict=True):
        assert set(part.tolist()) <= set(own)


def test_graphs_without_edges_work_and_wrong_ones_are_refused(cluster):
    none, two = torch.empty(0, dtype=torch.int64), torch.tensor([1, 0])
    assert cluster.graclus_cluster(none, none, num_nodes=2).tolist() == [0, 1]
    assert cluster.random_walk(none, none, two, 2, q=2).tolist() == [[1, 1, 1], [0, 0, 0]]
    with pytest.raises(ValueError, match="row holds 1"):
        cluster.graclus_cluster(two, two, num_nodes=1)
    with pytest.raises(ValueError, match="row must be sorted"):
        cluster.random_walk(two, two, two, 2, coalesced=False)
