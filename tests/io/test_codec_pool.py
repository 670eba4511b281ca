"""LAZ coded in other processes."""

import struct

import laspy
import numpy as np
import psutil
import pytest

from pointcarlo import io
from pointcarlo.io import chunks
from pointcarlo.io.chunks import decoded_once
from pointcarlo.io.formats.las import codec_pool, copying, source
from pointcarlo.io.labels import write_labels
from tests.io import samples

pytestmark = pytest.mark.skipif(not codec_pool.are_available(), reason="needs two cores and POSIX")
COUNT = 100_123
LABELS = np.arange(COUNT) % 7 + 1


def running():
    alive = [p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE]
    return [p for p in alive if "codec.py" in " ".join(p.cmdline())]


@pytest.fixture(autouse=True)
def tasks(monkeypatch):
    """Every file counts as large. Gives the names of the tasks that reach a process."""
    names, call = [], codec_pool.CodecPool._call

    def counting(self, name, arguments):
        names.append(name)
        return call(self, name, arguments)

    monkeypatch.setattr(codec_pool, "_FEWEST_POINTS", 1)
    monkeypatch.setattr(codec_pool, "TASK_BYTES", 1)
    monkeypatch.setattr(chunks, "_SMALL_BYTES", 0)
    monkeypatch.setattr(source, "_CHUNK_POINTS", 30_011)
    monkeypatch.setattr(codec_pool.CodecPool, "_call", counting)
    yield names
    assert not running()


@pytest.fixture(scope="module")
def laz(tmp_path_factory):
    data = laspy.create(point_format=3)
    data.X = data.Y = data.Z = np.arange(COUNT) ** 2 % 1009
    data.write(path := tmp_path_factory.mktemp("codec_pool") / "a.laz")
    return path


def kill_each_at_its_start(monkeypatch):
    start = codec_pool.CodecPool._start

    def starting(self):
        (process := start(self)).kill()
        return process

    monkeypatch.setattr(codec_pool.CodecPool, "_start", starting)


@pytest.mark.parametrize("kind", ["equal chunks", "layers", "copc"])
def test_a_copy_has_the_bytes_that_one_process_writes(kind, laz, tmp_path, tasks, monkeypatch):
    if kind == "layers":
        extended = [laspy.VLR("someone", 2, "after the points", b"\x01" * 300)]
        laz = samples.las(tmp_path / "a.laz", point_format=8, count=50_000, extended=extended)
    elif kind == "copc":
        with pytest.warns(UserWarning, match="octree"):
            io.write(tmp_path / "a.copc.laz", io.read(laz))
        laz = tmp_path / "a.copc.laz"
    labels = LABELS[: len(io.read(laz))]
    options = {"codes": range(1, 8), "extra": {"trust": labels / 7}}
    with decoded_once(laz):
        write_labels(laz, tmp_path / "many.laz", labels, **options)
    assert set(tasks) == {"unpack", "encode"}
    tasks.clear()
    monkeypatch.setattr(codec_pool, "_FEWEST_POINTS", 10**9)
    write_labels(laz, tmp_path / "one.laz", labels, **options)
    assert not tasks
    assert (tmp_path / "many.laz").read_bytes() == (tmp_path / "one.laz").read_bytes()


def test_dead_decoders_lose_no_point(laz, monkeypatch, caplog):
    expected = io.read(laz).points
    kill_each_at_its_start(monkeypatch)
    with caplog.at_level("INFO", "pointcarlo"), decoded_once(laz):
        np.testing.assert_array_equal(io.read(laz).points, expected)
    assert "decompressed again" in caplog.text


def test_a_dead_encoder_leaves_no_output(laz, tmp_path, monkeypatch):
    kill_each_at_its_start(monkeypatch)
    with pytest.raises(io.FileError, match=r"b\.laz: a process that compresses it failed.*-9"):
        write_labels(laz, tmp_path / "b.laz", LABELS)
    assert not list(tmp_path.iterdir())


def test_a_dead_process_is_replaced():
    pool = codec_pool.CodecPool()
    nothing = codec_pool.codec.encode, b"", copying.PointStream(None, 3, 34).scheme().record_data()
    pool._threads._max_workers = 1
    assert pool.submit(*nothing).result() == (b"", [], True)
    running()[0].kill()
    assert isinstance(pool.submit(*nothing).exception(), codec_pool.CodecError)
    assert pool.submit(*nothing).result() == (b"", [], True)
    pool.close()


def test_points_that_compression_alters_are_refused(tmp_path, tasks):
    waves = samples.las(tmp_path / "a.las", point_format=9, count=2000)
    with pytest.raises(io.FileError, match="differed when they were read back"):
        write_labels(waves, tmp_path / "b.laz", LABELS[:2000])
    assert tasks == ["encode"]
    assert list(tmp_path.iterdir()) == [waves]


@pytest.mark.parametrize("place", ["points", "table"])
def test_a_copy_that_the_disk_alters_is_refused(place, laz, tmp_path, monkeypatch):
    compress = copying.compress_in_processes

    def altering(blocks, scheme, output, shared):
        start = output.tell()
        packed = compress(blocks, scheme, output, shared)
        output.seek(start + 500 if place == "points" else start)
        output.write(struct.pack("<q", 77))
        return packed

    monkeypatch.setattr(copying, "compress_in_processes", altering)
    with pytest.raises(io.FileError, match="read back"):
        write_labels(laz, tmp_path / "b.laz", LABELS)
    assert not list(tmp_path.iterdir())
