"""Models that are trained once for a test run, however many processes it has."""

import tempfile
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

import pointcarlo as pc
from pointcarlo.training import loop

folder = None  # conftest.py sets it


def train(task, write_data, **options):
    """With one validation, so that the last model is the best."""
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "_ROUNDS", 1)
        return pc.train(task, write_data(Path(scratch)), out=Path(scratch, "run"), **options)


def once(make):
    @cache
    def shared(*names):
        path = folder / "-".join([make.__module__, *names])
        with FileLock(f"{path}.lock"):
            if not path.exists():
                make(*names).save(path)
        return pc.load(path)

    return shared
