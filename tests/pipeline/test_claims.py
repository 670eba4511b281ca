"""A worker that its job has given up may still be running. It must do no harm."""

import os
from pathlib import Path

import pytest

import pointcarlo as pc
from pointcarlo.io import FileError
from pointcarlo.locks import claim_for
from pointcarlo.pipeline.paths import claimed
from tests import village

JOB, OUTPUT = Path("job"), Path("out/a.las")


@pytest.fixture(autouse=True)
def _running_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    JOB.touch()


def claim_at(turn, job=JOB):
    with claim_for(job, turn):
        claim = claimed(OUTPUT)
        return claim, claim.__enter__()


def test_only_a_later_turn_of_the_same_job_takes_an_output_over():
    first, check_first = claim_at(1)
    second, check_second = claim_at(2)
    with pytest.raises(FileError, match="taken it over"):
        check_first()
    first.__exit__(None, None, None)
    for turn, job in ((1, JOB), (3, Path("other")), (0, None)):
        with pytest.raises(FileError, match="another run is writing it"):
            claim_at(turn, job)
    check_second()
    JOB.unlink()
    with pytest.raises(FileError, match="taken it over"):
        check_second()
    second.__exit__(None, None, None)
    assert not list(OUTPUT.parent.iterdir())


@pytest.mark.parametrize("stalls_at", [1, 2], ids=["copy", "record"])
def test_a_stalled_writer_leaves_its_successors_output_and_record_alone(monkeypatch, stalls_at):
    village.write(Path("in/a.las"), village.subset(village.scan(), slice(500)))
    model, syncs, stamps = village.model(), [], []

    def label(turn):
        with claim_for(JOB, turn):
            return pc.predict_files("in", out="out", model=model, device="cpu")[0]

    def fsync(file):
        syncs.append(file)
        if len(syncs) == stalls_at:
            assert not label(2).error
            stamps.append(OUTPUT.stat().st_mtime_ns)

    monkeypatch.setattr(os, "fsync", fsync)
    assert label(1).error
    assert stamps == [OUTPUT.stat().st_mtime_ns]
    assert label(3).skipped
    assert not list(Path("out").rglob("*.part"))
