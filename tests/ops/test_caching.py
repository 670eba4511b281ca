"""An edit reaches the kernels that use it, and no others."""

import errno
import importlib
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest
from filelock import FileLock

from pointcarlo.kernels.caching import preload

FILES = {
    "__init__": "",
    "constants": "OFFSET = 1\nFACTOR = 10\nUNUSED = 5\n",
    "intrinsics": """
from numba.extending import intrinsic

@intrinsic
def combine(_, a, b):
    return a(a, a), lambda context, builder, signature, values: builder.add(*values)
""",
    "helpers": """
from pointcarlo.ops.runtime.cpu import helper
from edited import constants
from edited.intrinsics import combine

@helper
def scaled(x):
    return combine(x * constants.FACTOR, 300)
""",
    "kernels": """
from pointcarlo.ops.runtime.cpu import helper, kernel
from edited.constants import OFFSET
from edited.helpers import scaled

@kernel
def compute(x):
    return _further_down(x)

@helper
def _further_down(x):
    return scaled(x) + OFFSET
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "edited").mkdir()
    for name, text in FILES.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield folder
    forget()


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] == "edited"]:
        del sys.modules[name]


def fresh_kernel():
    """As a new process would import it."""
    forget()
    return importlib.import_module("edited.kernels").compute


def test_preloading_loads_what_is_on_disk_and_compiles_nothing(package):
    kernel = fresh_kernel()
    preload("edited")
    assert not kernel.signatures
    assert kernel(2) == 321
    kernel = fresh_kernel()
    preload("edited")
    assert sum(kernel.stats.cache_hits.values()) == len(kernel.signatures) == 1
    assert kernel(2) == 321


def test_a_cached_kernel_runs_in_a_process_that_compiles_nothing(package):
    assert fresh_kernel()(2) == 321
    code = "from edited.kernels import compute as c; print(c(2), len(c.stats.cache_hits))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=package.parent) == b"321 1\n"


def test_edits_in_other_files(package):
    assert fresh_kernel()(2) == 321
    for name, old, new, expected, is_cached in [
        ("constants", "UNUSED = 5", "UNUSED = 6", 321, True),
        ("constants", "OFFSET = 1", "OFFSET = 2", 322, False),
        ("constants", "FACTOR = 10", "FACTOR = 20", 342, False),
        ("helpers", "300", "400", 442, False),
        ("intrinsics", "builder.add", "builder.sub", -358, False),
    ]:
        path = package / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))
        compute = fresh_kernel()
        assert (compute(2), bool(compute.stats.cache_hits)) == (expected, is_cached)


def test_a_kernel_waits_for_the_process_that_compiles_it(package):
    compute, results = fresh_kernel(), []
    compute(2)
    waiting = threading.Thread(target=lambda: results.append(compute(np.int32(2))))
    with FileLock(f"{compute.stats.cache_path}/edited.kernels.compute.lock"):
        waiting.start()
        waiting.join(0.5)
        assert not results
    waiting.join()
    assert results == [321]


def test_a_file_system_without_locks_makes_no_kernel_wait(package, monkeypatch):
    pytest.importorskip("fcntl")
    fresh_kernel()(2)  # its lock file stays, as that of a killed process would
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "no locks")))
    with mock.patch("pointcarlo.kernels.caching.FileLock") as lock:
        assert fresh_kernel()(2) == 321
    lock.assert_not_called()
