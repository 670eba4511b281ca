import itertools
import multiprocessing
import os
import time
from unittest import mock

import pytest
import torch

from pointcarlo.models.batch import Batch
from pointcarlo.training.loader import load

CPU = torch.device("cpu")


class Batches(torch.utils.data.Dataset):
    def __getitem__(self, number):
        if number == 100:
            raise ValueError("no such crop")
        if number == 200:
            os._exit(1)
        count = (50, 0, 333, 49, 7)[number % 5]  # one is past the budget
        rows = torch.arange(count) + number
        return Batch(rows[:, None] * torch.ones(3), rows, torch.ones(count, 0), -rows, number)


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_come_whole_and_in_order_and_stay_so(real_device, workers):
    found = []
    for batch in load(Batches(), iter(range(3, 43)), 50, torch.device(real_device), workers):
        found.append(batch)
        time.sleep(0.002)  # the workers fill every buffer that they may
    assert [batch.num_clouds for batch in found] == list(range(3, 43))
    for batch in found:
        torch.testing.assert_close(batch, Batches()[batch.num_clouds], rtol=0, atol=0)
    assert found[0].points.is_pinned() == (torch.device(real_device) != CPU)


def test_with_many_cores_a_thread_makes_the_next_batch(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    numbers = iter([1, 2, 100, 3])
    batches = load(Batches(), numbers, 50, CPU, 0)
    assert [next(batches).num_clouds, next(batches).num_clouds] == [1, 2]
    assert list(numbers) == [3]
    with pytest.raises(ValueError, match="no such crop"):
        next(batches)


def test_workers_end_with_the_loop():
    before = set(multiprocessing.active_children())
    for batch in load(Batches(), itertools.count(), 50, CPU, 2):
        if batch.num_clouds == 5:
            break
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize(
    ("number", "error", "cause"), [(100, ValueError, "no such crop"), (200, RuntimeError, "exited")]
)
def test_a_workers_failure_is_raised(number, error, cause):
    with pytest.raises(error, match=cause):
        list(load(Batches(), iter([0, 1, number, 3]), 50, CPU, 1))


def test_a_budget_that_the_data_cannot_fill_takes_no_memory():
    batches = load(Batches(), iter(range(5)), 10**14, CPU, 1)
    assert [len(batch.points) for batch in batches] == [50, 0, 333, 49, 7]


def test_too_little_shared_memory_is_named(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "share_memory_", mock.Mock(side_effect=RuntimeError))
    with pytest.raises(MemoryError, match="--shm-size"):
        next(load(Batches(), iter(range(5)), 50, CPU, 1))
