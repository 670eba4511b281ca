import socket
import subprocess
import sys
from pathlib import Path

import psutil

from tests.cluster.hosts import wait_until

LOOK = """
import os, socket, sys, tempfile
tempfile.mkstemp()
print(socket.gethostname(), len(os.listdir(tempfile.gettempdir())))
"""
ABANDON = """
import os, pathlib, signal
from tests.cluster.hosts import Network, wait_until
Network().boot("anna").python(f"{os.getcwd()}/sleep.py")
wait_until(pathlib.Path("asleep").exists)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_hosts_have_their_own_names_and_folders_and_no_route_out(network):
    before = socket.if_nameindex()
    Path("look.py").write_text(LOOK)
    anna, bert = network.boot("anna"), network.boot("bert")
    (first, files), (second, others) = (h.python("look.py").output().split() for h in (anna, bert))
    assert (first, second, files) == ("anna", "bert", others)
    assert [route.split()[0] for route in anna.ip("route").splitlines()] == ["192.0.2.0/24"]
    assert socket.if_nameindex() == before


def test_nothing_outlives_a_test_run_that_is_killed(network, tmp_path):
    Path("sleep.py").write_text("import time; open('asleep', 'w'); time.sleep(3600)")
    script = f"import sys; sys.path[:] = {sys.path}{ABANDON}"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9

    def is_gone():
        lines = (process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"]))
        return not any(f"{tmp_path}/sleep.py" in line for line in lines)

    wait_until(is_gone)
