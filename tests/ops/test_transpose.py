"""The GPU's short cuts for a search within one set, against a sort of all pairs."""

from dataclasses import replace

import pytest
import torch

import pointcarlo as pc
from pointcarlo.ops.conv.rows import rows_of
from pointcarlo.ops.runtime import dispatch
from pointcarlo.ops.transpose import reference
from tests.support import assert_same_bits, needs_gpu, random_clouds, using


@pytest.fixture
def device():
    with using("gpu") as device:
        yield device


def transposed(rows):
    assert dispatch.load("transpose", "gpu").gpu_mutual.is_suited(rows)
    splits, indices, pairs = dispatch.load("transpose", "gpu").transpose(rows, rows.count)
    return splits, indices, pairs.long()


@pytest.mark.parametrize(
    ("count", "radius"), [(1, 1.0), (45, 0.9), pytest.param(200_000, 0.03, marks=needs_gpu)]
)
def test_it_gives_what_the_sort_gives(device, count, radius):
    rows = rows_of(pc.ops.radius_search(random_clouds(count, 1, device), radius))
    expected = reference.transpose(rows, count)
    assert_same_bits(transposed(rows), expected)
    values = torch.rand(len(rows.indices), device=device)
    moved = dispatch.load("transpose", "gpu").reorder(values, rows, expected[2].int())
    assert torch.equal(moved, values[expected[2]])


def test_a_padded_tail_stays_last(device):
    rows = rows_of(pc.ops.radius_search(random_clouds(9, 2, device), 0.7))
    longer = replace(rows, indices=torch.cat([rows.indices, rows.indices.new_full([300], 8)]))
    by_sort = dispatch.load("transpose", "gpu").transpose(replace(longer, mutual=False), 9)
    assert_same_bits(transposed(longer), (*by_sort[:2], by_sort[2].long()))


def test_a_list_that_is_cut_off_stays_within_bounds(device):
    rows = rows_of(pc.ops.radius_search(random_clouds(9, 1, device), 2.0))
    cut = replace(rows, splits=rows.splits.clamp(max=20), indices=rows.indices[:20])
    _, indices, pairs = transposed(cut)
    assert 0 <= indices.min() <= indices.max() < 9
    assert 0 <= pairs.min() <= pairs.max() < 20


def test_only_one_radius_within_one_set_counts_as_mutual():
    clouds = random_clouds(9)
    assert rows_of(pc.Hierarchy(clouds, [0.3]).neighbors(1, 1, 0.5)).mutual
    for near in (
        pc.ops.radius_search(clouds, torch.rand(9) + 0.1),
        pc.ops.radius_search(clouds, 0.5, random_clouds(9)),
        pc.ops.knn_search(clouds, 3),
    ):
        assert not rows_of(near).mutual
