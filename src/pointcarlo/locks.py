"""Locks that keep two runs from writing the same files."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from pointcarlo.file_systems import can_lock
from pointcarlo.io import FileError

# These are the arguments of `claim_for`. They hold for all the threads of a worker process.
_job_file: Path | None = None
_turn = 0


@contextmanager
def locked(path: Path, seconds: float = 0) -> Iterator[None]:
    """Holds a lock that ends with its process. Raises TimeoutError if another process has it.

    On a file system without such locks, nothing is locked. A plain lock file would outlast a job
    that is killed, and block the next one.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        has_locks = can_lock(path)
    except OSError as error:
        cause = str(error.strerror).lower()
        raise FileError(path.parent, f"it cannot be written to: {cause}") from error
    if not has_locks:
        yield
        return
    with filelock.FileLock(path, timeout=seconds, thread_local=False):
        yield


@contextmanager
def claim(lock: Path, holder: Path) -> Iterator[Callable[[], bool]]:
    """Holds `lock` as `locked` does, but lets a later turn of the same job take it over.

    A worker that is cut off from its job keeps its locks, and may go on writing. So the file
    `holder` names the rightful one. This yields a function that tells whether that is still us.
    """
    job_file, turn = _job_file, _turn
    job = job_file.name if job_file else secrets.token_hex()

    def read_holder() -> tuple[str, int]:
        with suppress(OSError, ValueError):
            name, number = holder.read_text().split()
            return name, int(number)
        return "", 0

    def is_held() -> bool:
        return read_holder() == (job, turn) and (job_file is None or job_file.exists())

    other_job, other_turn = read_holder()
    if other_job == job:
        if other_turn > turn:
            raise TimeoutError
        lock.unlink(missing_ok=True)
    with locked(lock):
        holder.write_text(f"{job} {turn}")
        try:
            yield is_held
        finally:
            if read_holder() == (job, turn):
                with suppress(OSError):
                    holder.unlink()
                    lock.unlink()


@contextmanager
def claim_for(job_file: Path | None, turn: int) -> Iterator[None]:
    """Makes this process's claims for a job that lasts as long as `job_file` exists.

    The job numbers each `turn` that it gives to a worker. It gives the same files out again only
    when it has given up the earlier worker.
    """
    global _job_file, _turn
    _job_file, _turn = job_file, turn
    try:
        yield
    finally:
        _job_file, _turn = None, 0
