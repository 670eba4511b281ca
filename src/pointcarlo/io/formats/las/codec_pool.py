"""A pool of helper processes that compress and decompress LAZ.

lazrs holds the GIL, so in this process it would stop all other work. `multiprocessing` is not
used, because it either forks or runs the user's script again in each process. A helper ends when
its input closes, so it outlives this process by at most one task.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import lazrs

from pointcarlo.io.formats.las import codec
from pointcarlo.threads import usable_cores

# With fewer points, starting the processes costs more than they save.
_FEWEST_POINTS = 1_000_000
_MOST_PROCESSES = 16
_PIPE_BYTES = 1 << 19
# A task is about this many bytes of points, and at least one chunk, up to the second limit.
TASK_BYTES, _LARGEST_CHUNK_BYTES = 1 << 22, 1 << 25


class CodecError(Exception):
    """A process has died, or could not do its task."""


def are_available() -> bool:
    # Where Python is embedded, `sys.executable` is another program.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return os.name == "posix" and is_python and usable_cores() > 1


def are_worthwhile(points: int, chunk_bytes: int) -> bool:
    """Returns whether a single file gains from helper processes."""
    return points >= _FEWEST_POINTS and chunk_bytes <= _LARGEST_CHUNK_BYTES and are_available()


class CodecPool:
    """Up to one process for each core. They start when needed, and inherit the open `files`."""

    def __init__(self, files: Sequence[int] = ()) -> None:
        # Where there are many cores, some are left to the threads that feed a GPU.
        self.count = min(usable_cores() - usable_cores() // 8, _MOST_PROCESSES)
        self._files, self._threads = files, ThreadPoolExecutor(self.count)
        self._own, self._lock = threading.local(), threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] | None = []

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Runs a function of the helper's module in the next process that is free."""
        return self._threads.submit(self._call, function.__name__, arguments)

    def close(self) -> None:
        with self._lock:
            processes, self._processes = self._processes, None
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in processes or ():
            process.kill()
        for process in processes or ():
            with suppress(OSError), process:  # This closes its pipes and waits for it.
                pass

    def _call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        """Each thread talks to a process of its own, and replaces it once it has died."""
        process = self._own.process = getattr(self._own, "process", None) or self._start()
        try:
            pickle.dump((name, arguments), process.stdin, protocol=5)
            process.stdin.flush()
            result, failure = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self._own.process = None
            process.kill()
            raise CodecError(f"it ended with status {process.wait()}") from None
        if failure:
            raise CodecError(failure)
        return result

    def _start(self) -> Any:
        settings = {"PYTHONPATH": str(Path(lazrs.__file__).parents[1]), "RAYON_NUM_THREADS": "1"}
        with self._lock:
            if self._processes is None:
                raise CodecError("it was stopped")
            try:
                process = subprocess.Popen(
                    [sys.executable, "-S", "-P", codec.__file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    pass_fds=self._files,
                    env=os.environ | settings,
                )
            except OSError as error:
                raise CodecError(f"it cannot be started ({error.strerror})") from None
            self._processes.append(process)
        _widen(process.stdout)
        return process


def _widen(pipe: Any) -> None:
    """A task's result then arrives in one read and not in many, which each wait for the GIL."""
    import fcntl

    with suppress(OSError, AttributeError, ValueError):  # only Linux can, and up to a limit
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def result_of(task: Future[Any]) -> Any:
    try:
        return task.result()
    except CancelledError:
        raise CodecError("it was stopped") from None
