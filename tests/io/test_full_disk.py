import errno
import shutil
import tempfile
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from pointcarlo import io
from pointcarlo.io.atomic import check_writable, replacing
from pointcarlo.io.labels import check_label_output, write_labels
from tests.io import samples

resource = pytest.importorskip("resource")


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("suffix", ["las", "laz", "copc.laz", "ply", "csv", "npz"])
def test_a_write_that_runs_out_of_room_names_the_output_and_the_cause(tmp_path, suffix):
    source, output = samples.las(tmp_path / "a.las", count=5000), tmp_path / f"b.{suffix}"
    scan, cause = io.read(source), rf"b\.{suffix}: file too large"
    with pytest.raises(io.FileError, match=cause), files_limited_to(20_000):
        io.write(output, scan)
    with pytest.raises(io.FileError, match=cause), files_limited_to(20_000):
        write_labels(source, output, np.ones(5000, int))
    assert list(tmp_path.iterdir()) == [source]


def test_any_other_file_is_named_too(tmp_path):
    with (
        pytest.raises(OSError, match=r"too large: '.*/model\.bin'"),
        files_limited_to(20_000),
        replacing(tmp_path / "model.bin") as temporary,
    ):
        temporary.write_bytes(bytes(30_000))


def test_a_full_disk_or_a_read_only_folder_is_named_before_the_work(tmp_path, monkeypatch):
    source, output = samples.las(tmp_path / "a.las", count=5000), tmp_path / "new" / "b.las"
    check_writable(output, 1000)
    assert list(tmp_path.iterdir()) == [source]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1e9, free=1000))
    with pytest.raises(io.FileError, match=r"b\.las: there is no space left"):
        check_label_output(source, output, field="classification", codes=[2])
    read_only = OSError(errno.EROFS, "Read-only file system")
    monkeypatch.setattr(tempfile, "TemporaryFile", mock.Mock(side_effect=read_only))
    with pytest.raises(io.FileError, match=r"b\.las: it cannot be written: read-only"):
        check_label_output(source, output, field="classification", codes=[2])
