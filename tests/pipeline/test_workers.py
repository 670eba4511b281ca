"""Blocks go through the steps side by side, and the results do not show it."""

import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import pointcarlo as pc
from pointcarlo.pipeline import passes, workers
from pointcarlo.pipeline.steps import Terrain, tiled_network
from tests import village


@cache
def strip():
    return village.strip(16)


@pytest.fixture
def on_cores(monkeypatch):
    """Labels the strip in several blocks, and returns the result and the network's threads."""
    monkeypatch.setattr(tiled_network, "_TILE_POINTS", {"cpu": len(strip())})
    monkeypatch.setattr(passes, "_PART_POINTS", len(strip()) // 7)
    threads, run = set(), tiled_network.TiledNetwork.run
    before = torch.get_num_threads()

    def noting(self, block):
        threads.add(threading.get_ident())
        return run(self, block)

    def on_cores(cores, **options):
        monkeypatch.setattr(workers, "usable_cores", lambda: cores)
        monkeypatch.setattr(passes, "allowed_cores", lambda: cores)
        torch.set_num_threads(cores)
        threads.clear()
        result = pc.predict(strip(), device="cpu", keep="none", **options)
        assert torch.get_num_threads() == cores
        return result, set(threads)

    monkeypatch.setattr(tiled_network.TiledNetwork, "run", noting)
    yield on_cores
    torch.set_num_threads(before)


def test_the_results_do_not_depend_on_the_number_of_cores(on_cores):
    alone, threads = on_cores(1, height=True)
    assert threads == {threading.get_ident()}
    for cores in (2, 7):
        together, threads = on_cores(cores, height=True)
        assert len(threads) > 1
        for name in ("labels", "confidence", "height"):
            np.testing.assert_array_equal(getattr(together, name), getattr(alone, name))


def test_little_memory_means_one_block_at_a_time(on_cores, monkeypatch):
    monkeypatch.setattr(workers, "usable_memory", lambda: 1000)
    assert on_cores(2, model=village.model())[1] == {threading.get_ident()}


def test_a_network_with_a_hook_stays_on_the_callers_thread(on_cores):
    model = village.model()
    with model.network.head.register_forward_hook(lambda *arguments: None):
        assert on_cores(2, model=model)[1] == {threading.get_ident()}


def test_a_block_that_fails_ends_its_file_with_the_cause(on_cores, monkeypatch):
    def refuse(outputs):
        raise ValueError("the network gave NaN")

    monkeypatch.setattr(tiled_network, "check_outputs", refuse)
    with pytest.raises(ValueError, match="gave NaN"):
        on_cores(3, model=village.model())


@pytest.fixture
def two_files(tmp_path, monkeypatch):
    """They are too far apart to be a group, and the ground of the second lies higher."""
    monkeypatch.chdir(tmp_path)
    scan = village.scan()
    for name, offset in (("a", 0), ("b", [9000, 0, 50])):
        village.write(tmp_path / f"in/{name}.las", pc.io.Scan((scan.points + offset).round(2)))
    return lambda inputs, out: pc.predict_files(inputs, out=out, device="cpu", height="height")


def test_two_files_are_in_their_second_pass_at_once_and_keep_their_own_ground(
    two_files, monkeypatch
):
    for name in ("a", "b"):
        two_files(f"in/{name}.las", "alone")
    have_solved, solve = threading.Barrier(2, timeout=30), Terrain.solve
    monkeypatch.setattr(Terrain, "solve", lambda self: (solve(self), have_solved.wait()))
    results = two_files("in", "out")
    assert len(results) == 2
    for result in results:
        assert result.output.read_bytes() == Path("alone", result.output.name).read_bytes()


@pytest.mark.parametrize("error", [ValueError("no ground"), ZeroDivisionError()])
def test_a_second_pass_that_fails_beside_the_next_file_is_reported(two_files, monkeypatch, error):
    solve = Terrain.solve

    def failing(self):
        if self._site.name.endswith("a.las"):
            raise error
        solve(self)

    monkeypatch.setattr(Terrain, "solve", failing)
    if isinstance(error, ValueError):
        first, second = two_files("in", "out")
        assert first.error.endswith("no ground")
        assert second.labelled == len(village.scan())
    else:
        with pytest.raises(ZeroDivisionError):
            two_files("in", "out")
    assert not Path("out/a.las").exists()


CAPPED = """
import resource, psutil, pointcarlo as pc
pc.predict_files("in/b.las", out="warm", device="cpu")
size = psutil.Process().memory_info().vms + 150_000_000
resource.setrlimit(resource.RLIMIT_AS, (size, size))
for result in pc.predict_files("in", out="out", device="cpu"):
    print(result.error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce the limit")
def test_the_file_after_one_that_ran_out_of_memory_is_labelled(tmp_path):
    points = np.random.default_rng(0).random((600_000, 3)) * [400, 400, 1]
    village.write(tmp_path / "in/a.las", pc.io.Scan(points.round(2)))
    near = np.add(points[:500] / [40, 40, 1], [5000, 0, 0])
    village.write(tmp_path / "in/b.las", pc.io.Scan(near.round(2)))
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    first, second = done.stdout.splitlines()
    assert "not enough memory" in first
    assert second == "None"
