import multiprocessing
import subprocess
import sys

import pytest

from tests.io import samples

SCRIPT = """
import multiprocessing, os, signal, sys
import laspy

def work(name):
    signal.alarm(60)
    from pointcarlo import io
    from pointcarlo.io.labels import write_labels

    for suffix in ("laz", "copc.laz", "csv"):
        write_labels("a.laz", f"{name}.{suffix}", [2] * 4)
        io.write(f"{name}.{suffix}", io.read(f"{name}.{suffix}"))

laspy.read("a.laz")  # starts the threads of lazrs, without pointcarlo
child = multiprocessing.get_context("fork").Process(target=work, args=["early"])
child.start()
child.join()

work("parent")
if not (pid := os.fork()):
    work("late")
    os._exit(0)
print(child.exitcode, os.waitpid(pid, 0)[1])
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_children_read_label_and_write_after_their_parent(tmp_path):
    samples.las(tmp_path / "a.laz")
    command = [sys.executable, "-W", "ignore", "-c", SCRIPT]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == ["0", "0"]
