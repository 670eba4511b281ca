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


STARTED_ANEW = """
import multiprocessing, signal, sys
import laspy

laspy.read("a.laz")  # A fork server runs this too, and so has the threads of lazrs.

def work():
    signal.alarm(60)
    from pointcarlo import io
    from pointcarlo.io.formats.las import codec_pool
    from pointcarlo.io.labels import write_labels

    codec_pool._FEWEST_POINTS = 1
    write_labels("a.laz", "b.laz", [2] * 120_000)
    assert (io.read("b.laz").fields["classification"] == 2).all()

if __name__ == "__main__":
    child = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""


@pytest.mark.skipif("forkserver" not in multiprocessing.get_all_start_methods(), reason="POSIX")
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_laz_and_its_helper_processes_work_however_a_child_is_started(tmp_path, method):
    samples.las(tmp_path / "a.laz", count=120_000)
    (tmp_path / "script.py").write_text(STARTED_ANEW)
    subprocess.run([sys.executable, "script.py", method], cwd=tmp_path, check=True)
