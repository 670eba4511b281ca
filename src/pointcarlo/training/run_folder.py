"""A run's folder.

The checkpoint is written first, and the models, the record and the pictures follow from it. So
wherever a run is killed, resuming writes them again and they agree.
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pointcarlo.io.atomic import check_writable, replacing
from pointcarlo.locks import locked
from pointcarlo.model_file.model import FILE_IN_RUN
from pointcarlo.tasks.base import Metric, Task
from pointcarlo.training.pictures import draw_confusion, draw_curves
from pointcarlo.training.state import Checkpoint
from pointcarlo.training.tensorboard import write_events
from pointcarlo.training.toml import as_toml, read_toml

_FORMAT_KEY, _FORMAT_VERSION = "pointcarlo_run_format", 3
_RECORD, _OPTIONS, _LOCK = "run.json", "options.toml", ".lock"
_CHECKPOINT, _LAST = "checkpoint.safetensors", "last.safetensors"
_CURVES, _CONFUSION, _EVENTS = "curves.png", "confusion.png", "tensorboard"
_RESULTS = (_CHECKPOINT, FILE_IN_RUN, _LAST, _CURVES, _CONFUSION)
# The loader processes of a killed run hold its lock until they notice, within five seconds.
_LOCK_SECONDS = 8


def best_entry(history: Sequence[dict[str, Any]], metric: Metric) -> dict[str, Any] | None:
    """Of equally good entries it returns the later, but the starting weights must be beaten."""
    return max(
        reversed(history),
        key=lambda entry: (metric.score(entry["validation"]), entry["steps"] == 0),
        default=None,
    )


class RunFolder:
    def __init__(self, folder: Path, task: Task, *, tensorboard: bool = False) -> None:
        self.folder, self.checkpoint = folder, folder / _CHECKPOINT
        self.last_model = folder / _LAST
        self._task, self._tensorboard = task, tensorboard
        self._logged = 0

    def record(self) -> dict[str, Any]:
        """Returns the contents of run.json, or nothing where the folder is not a run."""
        try:
            record = json.loads((self.folder / _RECORD).read_bytes())
            version = int(record[_FORMAT_KEY])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return {}
        if version > _FORMAT_VERSION:
            raise ValueError(f"{self.folder}: the run is from a newer version; upgrade pointcarlo")
        return record

    def version(self) -> int:
        return int(self.record()[_FORMAT_KEY])

    def check_usable(self, *, resume: bool, overwrite: bool) -> None:
        """A run that stopped before its first checkpoint has nothing to lose, and starts again."""
        folder, record = self.folder, self.record()
        if folder.exists() and not record and not self._is_empty():
            raise FileExistsError(f"{folder}: it is neither empty nor a run; choose another --out")
        check_writable(self.checkpoint)
        if overwrite or not any((folder / name).exists() for name in _RESULTS):
            return
        if not resume:
            raise FileExistsError(
                f"{folder}: it already holds a run; give --resume or --overwrite, or choose "
                "another --out"
            )
        if not self.checkpoint.exists():
            raise FileNotFoundError(f"{self.checkpoint}: it is gone, so the run cannot be resumed")
        if record["task"] != self._task.name:
            raise ValueError(
                f"{folder}: it is a run of the task {record['task']}, not {self._task.name}"
            )

    def resumed_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        saved = read_toml(self.folder / _OPTIONS)
        for name, value in given.items():
            if value != saved.get(name):
                was = f"{name} = {saved[name]}" if name in saved else f"no {name}"
                raise ValueError(
                    f"{self.folder}: the run was started with {was}, and cannot go on with "
                    f"{value}; to change it, fine-tune with --start-from and a new --out"
                )
        return saved

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.folder / _LOCK, _LOCK_SECONDS))
            except TimeoutError:
                raise FileExistsError(f"{self.folder}: another process is training there") from None
            for unfinished in self.folder.glob(".*.part"):
                unfinished.unlink()
            yield

    def begin(self, options: Mapping[str, Any]) -> None:
        """Clear away an earlier run's files, and no others."""
        for name in _RESULTS:
            (self.folder / name).unlink(missing_ok=True)
        self._remove_events()
        self._write_record([])
        self._write_text(_OPTIONS, as_toml(options))

    def save(self, state: Checkpoint) -> None:
        state.save(self.checkpoint)
        self.publish(state)

    def resume(self, state: Checkpoint) -> None:
        """Writes again what follows from the checkpoint. An upgraded one is itself saved first."""
        (self.publish if self.version() == _FORMAT_VERSION else self.save)(state)

    def publish(self, state: Checkpoint) -> None:
        history = state.position.history
        best = best_entry(history, self._task.metric)
        state.model.save(self.last_model)
        if best and best["steps"] == state.position.steps:
            with replacing(self.folder / FILE_IN_RUN) as temporary:
                shutil.copyfile(self.last_model, temporary)
        self._write_record(history)
        if best is None or len(history) == self._logged:
            return
        draw_curves(self.folder / _CURVES, history, self._task.metric)
        draw_confusion(self.folder / _CONFUSION, best["validation"])
        if self._tensorboard:
            if self._logged == 0:
                self._remove_events()
            write_events(self.folder / _EVENTS, history[self._logged :])
        self._logged = len(history)

    def _is_empty(self) -> bool:
        return self.folder.is_dir() and all(p.name.startswith(".") for p in self.folder.iterdir())

    def _remove_events(self) -> None:
        if (self.folder / _EVENTS).exists():
            shutil.rmtree(self.folder / _EVENTS)

    def _write_record(self, history: Sequence[dict[str, Any]]) -> None:
        record = {
            _FORMAT_KEY: _FORMAT_VERSION,
            "task": self._task.name,
            "best": best_entry(history, self._task.metric),
            "history": history,
        }
        self._write_text(_RECORD, json.dumps(record, indent=2) + "\n")

    def _write_text(self, name: str, text: str) -> None:
        with replacing(self.folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8")
