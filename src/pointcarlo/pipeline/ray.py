"""Spreading a survey's files over Ray workers, each of which holds the model."""

import logging
import math
import os
import pickle
import queue
import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from logging.handlers import QueueHandler
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointcarlo.device import Device
from pointcarlo.models.registry import is_built_in
from pointcarlo.pipeline.cluster import connected
from pointcarlo.pipeline.loop import Outcome
from pointcarlo.pipeline.results import FileResult
from pointcarlo.progress import Progress, log, silent

if TYPE_CHECKING:
    from pointcarlo.pipeline.predict import Labelling

# A worker needs up to 3 GB, which most machines have for every four cores.
_CORES_PER_WORKER = 4
# Files that follow each other share neighbours, and a worker reads one while it labels another.
_MOST_FILES_AT_ONCE = 8
_ATTEMPTS = 3
# A node on which this many workers die before any finishes a file gets no more files.
_MOST_LOST_ON_A_NODE = 2


class _Worker:
    def start(self, packed: bytes, paths: list[str], device: str, folder: str | None) -> str:
        """Returns the name of its node. It fails on one that cannot reach the files."""
        import ray

        sys.path += [path for path in paths if path not in sys.path]
        if folder:
            os.chdir(folder)
        self._labelling = pickle.loads(packed)
        if not any(map(Path.exists, self._labelling.todo)):
            raise FileNotFoundError(f"its node does not see {self._labelling.todo[0]}")
        self._loop = self._labelling.loop(device)
        self._loop.start()
        self._notes: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        log.setLevel(logging.INFO)
        log.addHandler(QueueHandler(self._notes))
        return ray.get_runtime_context().get_node_id()

    def label(self, files: Sequence[Path]) -> tuple[list[FileResult], list[str]]:
        results = [*map(self._labelling.result, self._loop.run(files, silent, is_last=False))]
        return results, [self._notes.get().getMessage() for _ in range(self._notes.qsize())]


def run_on_ray(
    address: str, labelling: "Labelling", device: Device, progress: Progress
) -> Iterator[FileResult]:
    """Yields one result for each of the job's files, as they end."""
    files = labelling.todo
    if device is not None and str(device) not in ("cpu", "cuda"):
        raise ValueError(f"Ray assigns the GPUs, so device must be cpu or cuda, not {device}")
    progress(0, "connecting to Ray")
    with connected(address):
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, cores, gpus = plan_workers(nodes, device)
        count = min(count, len(files))
        kind = "cuda" if gpus else "cpu"
        log.info("device: %s (Ray workers: %d, cores each: %d)", kind, count, cores)
        progress(0, "waiting for Ray to start a worker")
        actor = ray.remote(_Worker).options(num_cpus=cores, num_gpus=gpus)
        for done, result in enumerate(_dispatch(actor, count, labelling, files, kind), 1):
            progress(done / len(files), f"{done:,} of {len(files):,} files")
            yield result


def plan_workers(nodes: Sequence[dict[str, float]], device: Device) -> tuple[int, int, int]:
    """Returns the number of workers, and the cores and GPUs of each, from the nodes' resources."""
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
    if with_gpus and str(device) != "cpu":
        cores = min(node.get("CPU", 0) // node["GPU"] for node in with_gpus)
        return sum(int(node["GPU"]) for node in with_gpus), int(cores), 1
    sizes = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if str(device) == "cuda" or not sizes:
        raise ValueError(f"the Ray cluster has no {'GPU' if str(device) == 'cuda' else 'CPU'}")
    cores = min(_CORES_PER_WORKER, *sizes)
    return sum(size // cores for size in sizes), cores, 0


def _packed(labelling: "Labelling") -> bytes:
    """Pickles the job with the code of a user's network, which the workers may not have."""
    from ray import cloudpickle

    kind = type(labelling.job.plan.model._plain())
    with ExitStack() as stack:
        if not is_built_in(kind) and (module := sys.modules.get(kind.__module__)):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(labelling)


def _dispatch(
    actor: Any, count: int, labelling: "Labelling", files: Sequence[Path], device: str
) -> Iterator[FileResult]:
    """Only a worker that has started gets files, so one that Ray cannot place holds up none."""
    import ray
    from ray import exceptions

    is_relative = any(p and not p.is_absolute() for pair in labelling.outputs.items() for p in pair)
    start = ray.put(_packed(labelling)), sys.path, device, str(Path.cwd()) if is_relative else None
    fresh, again = deque(files), deque[Path]()
    deaths: Counter[Path] = Counter()
    failed_starts, lost, proven = 0, Counter[str](), set[str]()
    calls: dict[Any, tuple[Any, str, list[Path]]] = {}
    workers, nodes = [], set()

    def hire() -> None:
        workers.append(actor.remote())
        calls[workers[-1].start.remote(*start)] = workers[-1], "", []

    try:
        for _ in range(count):
            hire()
        while fresh or again or any(batch for *_, batch in calls.values()):
            (call,), _ = ray.wait(list(calls))
            worker, node, batch = calls.pop(call)
            try:
                answer = ray.get(call)
            except exceptions.RayError as error:
                cause = str(getattr(error, "cause", None) or error).strip().partition("\n")[0]
                log.info("a Ray worker was lost, and another takes its place: %s", cause)
                deaths.update(batch)
                lost[node] += 1
                failed_starts += not batch
                if failed_starts >= _ATTEMPTS * count and not batch and not calls:
                    raise OSError(f"the Ray workers cannot start: {cause}") from error
                for file in batch:
                    if deaths[file] < _ATTEMPTS:
                        again.append(file)
                    else:
                        failure = OSError(f"{_ATTEMPTS} workers died on it: {cause}")
                        yield labelling.result(Outcome(file, error=failure))
                ray.kill(worker)
                if batch or failed_starts < _ATTEMPTS * count:
                    hire()
                continue
            if batch:
                proven.add(node)
                for note in answer[1]:
                    log.info("%s", note)
            else:
                nodes.add(node := answer)
            is_suspect = node not in proven and lost[node] >= _MOST_LOST_ON_A_NODE
            if is_suspect and any(o in proven or not lost[o] for o in nodes - {node}):
                hire()  # the idle one keeps its place, so that Ray puts the new one elsewhere
                continue
            # A file goes alone the second time, so that one which kills its worker takes no other.
            size = min(_MOST_FILES_AT_ONCE, math.ceil(len(fresh) / (2 * count)))
            if taken := [again.popleft()] if again else _taken(fresh, size, labelling):
                calls[worker.label.remote(taken)] = worker, node, taken
            else:
                ray.kill(worker)
            yield from answer[0] if batch else ()
    finally:
        for worker in workers:
            ray.kill(worker)


def _taken(files: deque[Path], count: int, labelling: "Labelling") -> list[Path]:
    """Takes the first `count` files, and those that are labelled together with the last one."""
    batch = [files.popleft() for _ in range(count)]
    while batch and files and files[0] in labelling.files.together(batch[-1]):
        batch.append(files.popleft())
    return batch
