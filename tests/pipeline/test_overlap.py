"""Writing beside the network, with LAZ coded in other processes, and all that can go wrong."""

import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

import pointcarlo as pc
from pointcarlo.io import chunks, fields
from pointcarlo.io.formats.las import codec_pool, source, unpacked
from pointcarlo.pipeline.steps import tiled_network
from pointcarlo.survey import cache, groups
from tests import village
from tests.io.test_codec_pool import running
from tests.pipeline.test_survey import field, files_limited_to, outputs, strip, write, write_thirds

pytestmark = pytest.mark.skipif(not codec_pool.are_available(), reason="needs two cores and POSIX")


@pytest.fixture(autouse=True)
def survey(tmp_path, monkeypatch):
    """One file in the order of x, which counts as large and has several chunks and blocks."""
    monkeypatch.chdir(tmp_path)
    write("a.laz", strip().points[:, 0].argsort())
    village.model().save("model")
    monkeypatch.setattr(codec_pool, "_FEWEST_POINTS", 1)
    monkeypatch.setattr(chunks, "_SMALL_BYTES", 0)
    monkeypatch.setattr(source, "_CHUNK_POINTS", 1000)
    monkeypatch.setattr(tiled_network, "_TILE_POINTS", {"cpu": 1.4 * len(strip())})
    yield
    assert not running()


def label(**options):
    return pc.predict_files("in", out="out", model="model", device="cpu", **options)[0]


def at_the_second_tile(monkeypatch, action):
    run, calls = tiled_network.TiledNetwork.run_tile, []

    def running_a_tile(*arguments):
        calls.append(1)
        if len(calls) == 2:
            action()
        return run(*arguments)

    monkeypatch.setattr(tiled_network.TiledNetwork, "run_tile", running_a_tile)


def test_writing_begins_before_the_network_ends_and_uses_no_unfinished_row(monkeypatch):
    expected = pc.predict("in/a.laz", model="model", device="cpu")
    has_begun, copy_into, seen = threading.Event(), fields.OutputField.copy_into, []

    def copying(*arguments):
        has_begun.set()
        copy_into(*arguments)

    monkeypatch.setattr(fields.OutputField, "copy_into", copying)
    at_the_second_tile(monkeypatch, lambda: seen.append(has_begun.wait(30)))
    assert label(confidence="trust").labelled == len(strip())
    assert seen == [True]
    np.testing.assert_array_equal(field("out/a.laz"), expected.labels)
    np.testing.assert_array_equal(field("out/a.laz", "trust"), expected.confidence)
    assert label(confidence="trust").skipped


@pytest.mark.parametrize("error", [MemoryError("no room for the tile"), KeyboardInterrupt()])
def test_a_network_that_stops_midway_leaves_no_output(error, monkeypatch):
    def fail():
        raise error

    at_the_second_tile(monkeypatch, fail)
    if isinstance(error, Exception):
        assert label().error.endswith("(no room for the tile); choose a smaller --tile-size")
    else:
        with pytest.raises(KeyboardInterrupt):
            label()
    assert outputs() == {}


def test_a_full_disk_leaves_no_output_and_a_full_temporary_folder_costs_only_time():
    with files_limited_to(5000):
        assert label().error.endswith("a.laz: file too large")
    assert outputs() == {}
    with files_limited_to(2 * Path("in/a.laz").stat().st_size):
        assert label().labelled == len(strip())


@pytest.mark.parametrize(("room", "times"), [(0, 3), (float("inf"), 5)])
def test_a_neighbour_stays_decompressed_for_its_turn_if_there_is_room(room, times, monkeypatch):
    files = write_thirds()
    monkeypatch.setattr(groups, "_SMALL_FILE_POINTS", 0)
    monkeypatch.setattr(cache, "_FEW_POINTS", 0)
    monkeypatch.setattr(cache, "_ROOM_FOR_DECODED", room)
    with mock.patch.object(unpacked, "OnDisk", wraps=unpacked.OnDisk) as decoding:
        label()
    assert (decoding.call_count, len(outputs())) == (times, len(files))


# It has no guard against being imported again.
SCRIPT = """
import os, signal, sys
import pointcarlo as pc
from pointcarlo.io import chunks
from pointcarlo.io.formats.las import codec_pool
import psutil

codec_pool._FEWEST_POINTS, chunks._SMALL_BYTES, result_of = 1, 0, codec_pool.result_of
def dying(task):
    if isinstance(result := result_of(task), tuple):
        print(*(child.pid for child in psutil.Process().children()), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return result
pc.predict("in/a.laz", out="first.laz", model="model", device="cpu")
codec_pool.result_of = dying
pc.predict_files("in", out="out", model="model", device="cpu")
"""


def test_a_script_that_is_killed_while_it_writes_leaves_no_output_and_no_process():
    Path("script.py").write_text(SCRIPT)
    killed = subprocess.run([sys.executable, "script.py"], capture_output=True, check=False)
    assert killed.returncode == -signal.SIGKILL
    children = [int(pid) for pid in killed.stdout.split()]
    assert children

    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(is_alive, children)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert all(name.endswith(".part") for name in outputs())
    assert label().labelled == len(strip())
    assert outputs().keys() == {"a.laz"}
    assert np.mean(field("out/a.laz") == field("first.laz")) >= 0.999
