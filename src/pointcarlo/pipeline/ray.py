"""Spreads a survey's files over Ray workers, each of which holds the model."""

import logging
import math
import os
import pickle
import queue
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from logging.handlers import QueueHandler
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pointcarlo
from pointcarlo.device import Device
from pointcarlo.io.atomic import check_writable
from pointcarlo.locks import claim_for
from pointcarlo.models.registry import is_built_in
from pointcarlo.pipeline.cluster import connected
from pointcarlo.pipeline.loop import Outcome
from pointcarlo.pipeline.results import FileResult
from pointcarlo.progress import Progress, log, silent

if TYPE_CHECKING:
    from pointcarlo.pipeline.predict import Labelling

# A worker needs up to 3 GB, which most machines have for every four cores.
_CORES_PER_WORKER = 4
# Consecutive files share adjacent tiles, and a worker reads one file while it labels another.
_MOST_FILES_AT_ONCE = 8
_ATTEMPTS_PER_FILE = 3
# A node is passed over if this many workers in a row cannot start, or die before any has labelled.
_MOST_FAILURES_ON_A_NODE = 2
_SECONDS_BETWEEN_LOOKS = 2
# A worker that takes longer to start may be waiting for another job to leave its node.
_SECONDS_TO_START = 30
_MINUTES_WITHOUT_NODES = 10


class _Setup(NamedTuple):
    """What a worker must know before it can unpickle the job."""

    version: str
    import_paths: list[str]
    folder: Path | None
    """The working folder, if any of the job's paths is relative."""
    job_file: Path | None
    device: str


class _Worker:
    def start(self, setup: _Setup, packed: bytes) -> None:
        """Fails on a node that has another version, or does not share the job's folders."""
        if setup.version != pointcarlo.__version__:
            raise ImportError(f"it has pointcarlo {pointcarlo.__version__}, not {setup.version}")
        sys.path += [path for path in setup.import_paths if path not in sys.path]
        if setup.folder:
            os.chdir(setup.folder)
        self._labelling, self._job_file = pickle.loads(packed), setup.job_file
        if not any(map(Path.exists, self._labelling.todo)):
            raise FileNotFoundError(f"it does not see {self._labelling.todo[0]}")
        if setup.job_file and not setup.job_file.exists():
            raise FileNotFoundError(f"it does not see {setup.job_file.parent}")
        self._loop = self._labelling.loop(setup.device)
        self._loop.start()
        self._notes: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        log.setLevel(logging.INFO)
        log.addHandler(QueueHandler(self._notes))

    def label(self, files: Sequence[Path], turn: int) -> tuple[list[FileResult], list[str]]:
        """Returns the results, and the notes that were logged meanwhile."""
        with claim_for(self._job_file, turn):
            results = [*map(self._labelling.result, self._loop.run(files, silent, is_last=False))]
        return results, [self._notes.get().getMessage() for _ in range(self._notes.qsize())]


def run_on_ray(
    address: str, labelling: "Labelling", device: Device, progress: Progress
) -> Iterator[FileResult]:
    """Yields one result for each of the job's files, as they finish."""
    files = labelling.todo
    if device is not None and str(device) not in ("cpu", "cuda"):
        raise ValueError(f"Ray assigns the GPUs, so device must be cpu or cuda, not {device}")
    progress(0, "connecting to Ray")
    with connected(address), _job_file(labelling.outputs) as job_file:
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        has_gpus = any(node.get("GPU", 0) >= 1 for node in nodes)
        kind = str(device or ("cuda" if has_gpus else "cpu"))
        if not (workers := sum(plan_workers(node, kind)[0] for node in nodes)):
            raise ValueError(f"the Ray cluster has no {'GPU' if kind == 'cuda' else 'CPU'}")
        log.info("device: %s (Ray workers: %d)", kind, min(workers, len(files)))
        progress(0, "waiting for Ray to start a worker")
        paths = (*files, *labelling.outputs.values())
        folder = None if all(map(Path.is_absolute, paths)) else Path.cwd()
        setup = _Setup(pointcarlo.__version__, sys.path, folder, job_file, kind)
        for done, result in enumerate(_Dispatcher(labelling, setup).run(), 1):
            progress(done / len(files), f"{done:,} of {len(files):,} files")
            yield result


def plan_workers(resources: Mapping[str, float], device: str) -> tuple[int, int]:
    """Returns how many workers a node has room for, and the cores of each."""
    cores, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
    workers = gpus if device == "cuda" else max(cores // _CORES_PER_WORKER, min(cores, 1))
    return workers, cores // max(workers, 1)


@contextmanager
def _job_file(outputs: Mapping[Path, Path]) -> Iterator[Path | None]:
    """Keeps an empty file in the output folder while the job runs.

    A node that does not see it would write its outputs to a disk of its own.
    """
    if not outputs:
        yield None
        return
    check_writable(next(iter(outputs.values())))
    folder = Path(os.path.commonpath([output.parent for output in outputs.values()]))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".", suffix=".job.part") as file:
        yield folder / Path(file.name).name


def _packed(labelling: "Labelling") -> bytes:
    """Pickles the job with the code of a user's network, which the workers may not have."""
    from ray import cloudpickle

    kind = type(labelling.job.plan.model._plain())
    with ExitStack() as stack:
        if not is_built_in(kind) and (module := sys.modules.get(kind.__module__)):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(labelling)


@dataclass(eq=False)
class _Node:
    id: str
    name: str
    room: int
    """How many workers it has room for. A node that is gone has none."""
    cores: int
    failed_starts: int = 0
    """How many workers have failed to start since one last started."""
    deaths: int = 0
    has_labelled: bool = False

    @property
    def is_suspect(self) -> bool:
        return self.deaths >= _MOST_FAILURES_ON_A_NODE and not self.has_labelled


@dataclass
class _Call:
    """A worker is either starting, or labelling `files`."""

    worker: Any
    node: _Node
    files: list[Path] = field(default_factory=list)
    began: float = 0


class _Dispatcher:
    """Starts workers on the nodes as these come and go, and gives files to each that is free."""

    def __init__(self, labelling: "Labelling", setup: _Setup) -> None:
        import ray

        self._labelling, self._setup = labelling, setup
        self._actor, self._packed = ray.remote(_Worker), ray.put(_packed(labelling))
        self._fresh, self._retries = deque(labelling.todo), deque[Path]()
        self._deaths: Counter[Path] = Counter()
        self._nodes: dict[str, _Node] = {}
        self._calls: dict[Any, _Call] = {}
        self._turns, self._last_failure = count(), ""

    def run(self) -> Iterator[FileResult]:
        import ray

        looked_at = -math.inf
        try:
            while self._fresh or self._retries or any(c.files for c in self._calls.values()):
                if time.monotonic() >= looked_at + _SECONDS_BETWEEN_LOOKS:
                    self._look_at_nodes()
                    looked_at = time.monotonic()
                self._start_workers()
                if not self._calls:
                    self._wait_for_a_node()
                    continue
                for finished in ray.wait(list(self._calls), timeout=_SECONDS_BETWEEN_LOOKS)[0]:
                    yield from self._collect(finished)
        finally:
            for call in self._calls.values():
                ray.kill(call.worker)

    def _look_at_nodes(self) -> None:
        import ray

        for found in ray.nodes():
            room, cores = plan_workers(found["Resources"], self._setup.device)
            new = _Node(found["NodeID"], found["NodeManagerHostname"], room, cores)
            self._nodes.setdefault(new.id, new).room = room if found["Alive"] else 0

    def _usable_nodes(self) -> list[_Node]:
        """Where workers die on every node, the files are to blame, and the job goes on."""
        limit = _MOST_FAILURES_ON_A_NODE
        nodes = [node for node in self._nodes.values() if node.room and node.failed_starts < limit]
        return [node for node in nodes if not node.is_suspect] or nodes

    def _start_workers(self) -> None:
        """Fills the free places, but starts no more workers than there are files for."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        now, calls = time.monotonic(), self._calls.values()
        wanted = len(self._fresh) + len(self._retries)
        wanted -= sum(not call.files and now < call.began + _SECONDS_TO_START for call in calls)
        taken = Counter(call.node for call in calls)
        nodes = sorted(self._usable_nodes(), key=lambda node: node.deaths + node.failed_starts)
        places = [node for node in nodes for _ in range(node.room - taken[node])]
        for node in places[: max(wanted, 0)]:
            worker = self._actor.options(
                num_cpus=node.cores,
                num_gpus=int(self._setup.device == "cuda"),
                scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
            ).remote()
            starting = worker.start.remote(self._setup, self._packed)
            self._calls[starting] = _Call(worker, node, began=now)

    def _wait_for_a_node(self) -> None:
        self._look_at_nodes()
        if not self._usable_nodes() and any(node.room for node in self._nodes.values()):
            raise OSError(f"the Ray workers cannot start: {self._last_failure}")
        deadline = time.monotonic() + 60 * _MINUTES_WITHOUT_NODES
        if not self._usable_nodes():
            log.info("the Ray cluster has no node left to work on; waiting for one to join")
        while not self._usable_nodes():
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"the Ray cluster has had no node to work on for {_MINUTES_WITHOUT_NODES} "
                    "minutes; add one, and run the same command again to do the remaining files"
                )
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            self._look_at_nodes()

    def _collect(self, finished: Any) -> list[FileResult]:
        """Returns the results of a call, and gives its worker further files."""
        import ray

        call, results = self._calls.pop(finished), []
        try:
            answer = ray.get(finished)
        except ray.exceptions.RayError as error:
            ray.kill(call.worker)
            return self._note_failure(call, error)
        if call.files:
            results, notes = answer
            call.node.has_labelled = True
            for note in notes:
                log.info("%s", note)
        else:
            call.node.failed_starts = 0
        # A worker that has started is of use, even if others on its node cannot start.
        is_usable = not call.node.is_suspect or call.node in self._usable_nodes()
        if is_usable and (files := self._next_files()):
            labelling = call.worker.label.remote(files, next(self._turns))
            self._calls[labelling] = _Call(call.worker, call.node, files)
        else:
            ray.kill(call.worker)
        return results

    def _note_failure(self, call: _Call, error: Exception) -> list[FileResult]:
        """Queues the worker's files again, and returns the results of those that are given up."""
        cause = str(getattr(error, "cause", None) or error).strip().partition("\n")[0]
        self._last_failure = f"node {call.node.name}: {cause}"
        log.info("a Ray worker was lost on %s", self._last_failure)
        if call.files:
            call.node.deaths += 1
        else:
            call.node.failed_starts += 1
        self._look_at_nodes()
        self._deaths.update(call.files)
        given_up = [file for file in call.files if self._deaths[file] >= _ATTEMPTS_PER_FILE]
        self._retries.extend(file for file in call.files if file not in given_up)
        failure = OSError(f"{_ATTEMPTS_PER_FILE} workers died on it: {cause}")
        return [self._labelling.result(Outcome(file, error=failure)) for file in given_up]

    def _next_files(self) -> list[Path]:
        """A file is retried alone, so that one which kills its worker takes no others with it."""
        if self._retries:
            return [self._retries.popleft()]
        fresh, workers = self._fresh, len(self._calls) + 1
        size = min(_MOST_FILES_AT_ONCE, math.ceil(len(fresh) / (2 * workers)))
        files = [fresh.popleft() for _ in range(size)]
        # A group of small files is labelled as one, so it is not split between workers.
        while fresh and fresh[0] in self._labelling.files.together(files[-1]):
            files.append(fresh.popleft())
        return files
