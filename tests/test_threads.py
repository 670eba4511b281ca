import threading
import time
from concurrent.futures import CancelledError

import pytest

from pointcarlo import control_groups, memory
from pointcarlo.kernels.cpu import run
from pointcarlo.pipeline import workers
from pointcarlo.threads import Crew, allowed_cores, for_each, map_ahead, share_of_cores


def test_map_ahead_keeps_the_order_and_its_number_of_threads():
    running, most = set(), []

    def square(item):
        running.add(item)
        most.append(len(running))
        time.sleep(0.002 * (item % 3))
        running.remove(item)
        return item**2

    assert list(map_ahead(square, range(30), 3)) == [item**2 for item in range(30)]
    assert max(most) <= 3


def test_map_ahead_stays_ahead_of_a_slow_caller():
    drawn, leads, is_full = [], [], threading.Event()

    def items():
        for item in range(20):
            drawn.append(item)
            if item == 3:
                is_full.set()
            yield item

    for item in map_ahead(lambda item: (is_full.wait(10), item)[1], items(), 3):
        time.sleep(0.002)
        leads.append(len(drawn) - 1 - item)
    assert leads[:17] == [3] * 17


@pytest.mark.parametrize(("asked", "cores"), [("3", 3), ("2,1", 2), ("99", 8), ("0", 8), ("", 8)])
def test_omp_num_threads_lowers_the_cores_of_a_crew(asked, cores, monkeypatch):
    monkeypatch.setattr("pointcarlo.threads.usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert allowed_cores() == cores


def test_no_call_is_under_way_once_for_each_has_failed():
    done = []

    def items():
        yield 1
        raise ValueError("the second")

    with pytest.raises(ValueError, match="the second"):
        for_each(lambda item: (time.sleep(0.05), done.append(item)), items())
    assert done == [1]


def test_the_last_worker_of_a_crew_gets_the_idle_cores():
    together, alone = threading.Barrier(2, timeout=10), threading.Event()

    def shares(item):
        together.wait()
        first = share_of_cores()
        together.wait()
        return first, share_of_cores() if item and alone.wait(10) else None

    results = Crew(cores=8).map(shares, [0, 1], threads=2)
    assert next(results) == (4, None)
    alone.set()
    assert list(results) == [(4, 8)]
    assert share_of_cores() is None


def test_a_failure_stops_the_other_workers_at_their_next_kernel():
    started, ends = threading.Event(), []

    def work(item):
        if item == 0:
            started.wait(10)
            raise ValueError("bad block")
        started.set()
        try:
            for _ in range(1000):
                run(lambda first, stop: time.sleep(0.01), [0, 1])
        except CancelledError:
            ends.append("stopped")

    with pytest.raises(ValueError, match="bad block"):
        list(Crew(cores=2).map(work, [0, 1], threads=2))
    assert ends == ["stopped"]


def test_stopping_a_crew_stops_one_that_its_member_has_made():
    stopped, done = threading.Event(), []

    def solve():
        for item in range(3):
            Crew(cores=1).member(done.append)(item)
            stopped.set()

    with pytest.raises(CancelledError):
        Crew(1, stopped).member(solve)()
    assert done == [0]


@pytest.mark.parametrize(
    ("memberships", "files", "cores", "size"),
    [
        ("0::/", {"cpu.max": "250000 100000\n", "memory.max": "4000\n"}, 2.5, 4000),
        ("0::/", {"cpu.max": "max 100000\n", "memory.max": "max\n"}, float("inf"), float("inf")),
        (
            "0::/job/step",
            {"job/step/memory.max": "max", "job/memory.max": "900", "job/cpu.max": "300 100"},
            3,
            900,
        ),
        (
            "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
            {
                "memory/memory.limit_in_bytes": "700",
                "cpu,cpuacct/cpu.cfs_quota_us": "400",
                "cpu,cpuacct/cpu.cfs_period_us": "100",
            },
            4,
            700,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, *[1e999] * 2),
    ],
)
def test_a_containers_limits_are_found(tmp_path, monkeypatch, memberships, files, cores, size):
    for name, text in {"memberships": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(control_groups, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(control_groups, "GROUPS", tmp_path)
    assert (control_groups.core_limit(), control_groups.memory_limit()) == (cores, size)
    assert memory.usable_memory() < size


@pytest.mark.parametrize(
    ("cores", "gigabytes", "expected"),
    [(2, 100, 2), (16, 100, 16), (24, 100, 16), (64, 400, 32), (64, 5, 3), (64, 0, 1), (32, 10, 3)],
)
def test_workers_follow_the_cores_and_the_memory(monkeypatch, cores, gigabytes, expected):
    monkeypatch.setattr(workers, "usable_cores", lambda: 64 if cores > 16 else cores)
    monkeypatch.setattr(workers, "usable_memory", lambda: gigabytes * 1e9)
    assert workers.count_workers(cores, 1e9) == expected
