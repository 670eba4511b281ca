import itertools
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import filelock
import pytest
from matplotlib.image import imread

import pointcarlo as pc
from pointcarlo.training import loop, run_folder
from tests import figures, village
from tests.support import needs_gpu

# Dropout, and a branch drawn at each step.
RANDOM = figures.QUICK | {"network": "MCClassH", "width": 2, "sampling": "uniform,lambert"}


@pytest.fixture
def data(tmp_path):
    return figures.write_folder(tmp_path / "data", test=0)


@contextmanager
def interrupted(owner, name, call):
    """Ctrl-C just before the given call, from 0, of a function."""
    real, calls = getattr(owner, name), itertools.count()

    def interrupting(*arguments, **options):
        if next(calls) == call:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(owner, name, interrupting)
        yield


def assert_same_runs(first, second):
    for name in ("model.safetensors", "last.safetensors"):
        assert figures.same_weights(pc.load(first / name), pc.load(second / name))
    histories = [json.loads((run / "run.json").read_text())["history"] for run in (first, second)]
    for one, other in zip(*histories, strict=True):
        assert one["loss"] == pytest.approx(other["loss"], rel=1e-12)
        assert all(one[key] == other[key] for key in ("steps", "points", "validation"))


def test_a_run_stopped_before_any_of_its_writes_ends_as_an_unbroken_one(data, tmp_path):
    options = RANDOM | {"network": "Encoder", "arguments": {"spacings": [0.3]}}
    pc.train("classify", data, out=tmp_path / "whole", **options)
    for write in range(9):
        run = tmp_path / f"run{write}"
        with interrupted(Path, "replace", write):
            pc.train("classify", data, out=run, **options)
        pc.train("classify", data, out=run, resume=True, **options)
        assert_same_runs(run, tmp_path / "whole")


def test_a_scene_run_resumes_between_validations_with_its_saved_options(tmp_path, monkeypatch):
    data, options = village.write(tmp_path / "a.laz"), village.QUICK | {"steps": 4, "levels": 1}
    monkeypatch.setattr(loop, "_ROUNDS", 2)
    pc.train("segment", data, out=tmp_path / "whole", **options)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with interrupted(loop, "train_step", 3):
        pc.train("segment", data, out=tmp_path / "run", **options)
    statuses = []
    report = {"progress": lambda _, text: statuses.append(text), "device": "cpu"}
    pc.train("segment", data, out=tmp_path / "run", resume=True, **report)
    assert [text.split(",")[0] for text in statuses] == [f"reading {data}", "step 4"]
    assert all(word in statuses[1] for word in ("loss", "mIoU", "points/s"))
    assert_same_runs(tmp_path / "run", tmp_path / "whole")


def test_a_killed_process_resumes_to_the_same_weights(data, tmp_path):
    options = RANDOM | {"steps": 4}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [sys.executable, "-m", "pointcarlo", "train", "classify", data, *flags]
    with subprocess.Popen([*command, "--out", tmp_path / "run"], stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"step 1:"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    (tmp_path / "run" / ".checkpoint.safetensors.1234.part").write_text("half")
    pc.train("classify", data, out=tmp_path / "run", resume=True, device="cpu")
    pc.train("classify", data, out=tmp_path / "whole", **options)
    assert_same_runs(tmp_path / "run", tmp_path / "whole")
    assert not list((tmp_path / "run").glob(".*.part"))


def test_a_run_is_replaced_only_on_request_unless_it_never_got_started(data, tmp_path):
    def train(task="classify", **options):
        return pc.train(task, data, out=tmp_path / "run", **figures.QUICK | options)

    with interrupted(loop, "train_step", 0):
        train()
    first = train()
    (tmp_path / "run" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="give --resume or --overwrite"):
        train()
    with pytest.raises(ValueError, match="no field"):
        train("parts", overwrite=True, label_field="missing")
    assert figures.same_weights(first, train(resume=True))
    assert train("normals", overwrite=True).task == "normals"
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"
    with pytest.raises(FileExistsError, match="neither empty nor a run"):
        pc.train("normals", data, out=data, overwrite=True)


def test_what_cannot_be_resumed_is_refused(data, tmp_path, monkeypatch):
    def refused(cause, task="classify", **options):
        with pytest.raises((ValueError, OSError), match=cause):
            pc.train(task, data, out=run, resume=True, device="cpu", **options)

    run = tmp_path / "run"
    pc.train("classify", data, out=run, **figures.QUICK)
    refused("started with steps = 2", steps=3)
    refused("task classify, not parts", "parts")
    monkeypatch.setattr(run_folder, "_LOCK_SECONDS", 0)
    with filelock.FileLock(run / ".lock"):
        refused("another process")
    (data / "box" / "train" / "0.ply").unlink()
    refused("other data")
    checkpoint = run / "checkpoint.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    refused(r"checkpoint\.safetensors: it is damaged")
    checkpoint.unlink()
    refused("is gone")
    assert pc.load(run).task == "classify"


@pytest.mark.parametrize("run_pictures", ["drawn"])
def test_curves_and_confusion_are_drawn_and_logged_once_across_a_resume(tmp_path, run_pictures):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    data = figures.write_folder(tmp_path / "data", [r"$\bad$", "箱"], test=0)
    run, options = tmp_path / "run", figures.QUICK | {"tensorboard": True}
    with interrupted(loop, "train_step", 1):
        pc.train("classify", data, out=run, **options)
    pc.train("classify", data, out=run, resume=True, **options)
    history = json.loads((run / "run.json").read_text())["history"]
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("validation/accuracy")] == [1, 2]
    losses = [event.value for event in events.Scalars("training/loss")]
    assert losses == pytest.approx([entry["loss"] for entry in history])
    assert all(imread(run / name).std() > 0.05 for name in ("curves.png", "confusion.png"))


def test_a_resume_notices_changed_labels_but_not_a_move(tmp_path):
    scan, run = village.scan(), tmp_path / "run"
    data = village.write(tmp_path / "a.las", scan)
    with interrupted(loop, "train_step", 1):
        pc.train("segment", data, out=run, **village.QUICK)
    moved = data.rename(tmp_path / "moved.las")
    scan.fields["classification"][:2] = 2
    assert village.write(data, scan).stat().st_size == moved.stat().st_size
    with pytest.raises(ValueError, match="other data"):
        pc.train("segment", data, out=run, resume=True, device="cpu")
    assert pc.train("segment", moved, out=run, resume=True, device="cpu").task == "segment"


@needs_gpu
def test_a_run_from_cuda_graphs_resumes_to_the_same_bits(tmp_path, monkeypatch):
    """Also where it stops just before a step for which the capacities grow."""
    data, sizes = village.write(tmp_path / "a.laz"), []
    options = village.QUICK | {"steps": 12, "device": "cuda", "workers": 0}
    monkeypatch.setattr(loop, "_ROUNDS", 1)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(
        run_folder.RunFolder,
        "save",
        lambda self, state, save=run_folder.RunFolder.save: (
            sizes.append(state.position.capacities),
            save(self, state),
        ),
    )
    pc.train("segment", data, out=tmp_path / "whole", **options)
    grows = next(step for step in range(1, 12) if sizes[step] != sizes[step - 1])
    for stop in (grows, 11):
        with interrupted(loop, "train_step", stop):
            pc.train("segment", data, out=tmp_path / f"{stop}", overwrite=True, **options)
        pc.train("segment", data, out=tmp_path / f"{stop}", resume=True, device="cuda", workers=0)
        assert_same_runs(tmp_path / f"{stop}", tmp_path / "whole")


def test_a_run_goes_on_with_its_own_config_whatever_a_new_run_would_get(tmp_path, monkeypatch):
    data, options = village.write(tmp_path / "a.laz"), village.QUICK | {"levels": 1}
    pc.train("segment", data, out=tmp_path / "whole", **options)
    with interrupted(loop, "train_step", 1):
        pc.train("segment", data, out=tmp_path / "run", **options)
    monkeypatch.setattr("pointcarlo.training.scene_config._MARGIN", 25)
    pc.train("segment", data, out=tmp_path / "run", resume=True, device="cpu")
    assert_same_runs(tmp_path / "run", tmp_path / "whole")
    assert pc.load(tmp_path / "run")._config == pc.load(tmp_path / "whole")._config
