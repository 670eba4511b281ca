"""Tests on several hosts. They need root, and run only with `make test-cluster`."""

import os
import sys
from pathlib import Path

import pytest

from tests.cluster.hosts import Network, wait_until

collect_ignore_glob = [] if os.environ.get("POINTCARLO_TEST_CLUSTER") else ["test_*"]


@pytest.fixture
def network(tmp_path, monkeypatch):
    """The present folder is one that all its hosts share."""
    if sys.platform != "linux" or os.geteuid():
        pytest.fail("the test hosts need Linux and root", pytrace=False)
    monkeypatch.chdir(tmp_path)
    network = Network()
    yield network
    network.close()


class Gate:
    """Stops a host at a place in gated.py."""

    def __init__(self, name, place):
        self._file = Path("gates", f"{name}.{place}")
        self._file.parent.mkdir(exist_ok=True)
        self._file.touch()

    def wait(self, *watched):
        wait_until(Path(f"{self._file}.reached").exists, *watched)

    def open(self):
        self._file.unlink()


@pytest.fixture
def gate(network):
    return Gate
