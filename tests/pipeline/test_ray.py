import json
import math
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections import Counter
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import pointcarlo as pc
from pointcarlo.cli import main
from pointcarlo.models.registry import import_plugin
from pointcarlo.pipeline import ray
from pointcarlo.pipeline.cluster import local_cluster
from tests import village

FILES = [Path(f"/survey/{number:02}.laz") for number in range(20)]
PLUGIN = """
import torch
import pointcarlo as pc

@pc.models.register
class Spread(torch.nn.Linear):
    def forward(self, features, clouds):
        return super().forward(features)
"""


@pytest.fixture
def label(tmp_path, monkeypatch, capsys):
    """Labels four adjacent files, and gives the outputs' bytes, the failures and the notes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # or Ray saves one in ~/.ray
    scan = village.scan()
    for number in range(4):
        rows = scan.points[:, 0].clip(0, 39) // 10 == number
        village.write(Path(f"in/{number}.laz"), village.subset(scan, rows))

    village.model().save("model")

    def label(options):
        with pytest.raises(SystemExit):
            main(f"predict in --model model --device cpu --json {options}".split())
        printed = capsys.readouterr()
        result = json.loads(printed.out or '{"results": [], "failed": []}')
        outputs = {each["input"]: Path(each["output"]).read_bytes() for each in result["results"]}
        return outputs, result["failed"], printed.err

    return label


def workers():
    return [p for p in psutil.Process().children(recursive=True) if "ray::_Worker" in p.name()]


@pytest.mark.skipif(sys.platform != "linux", reason="finds Ray's processes by their names")
def test_ray_stays_on_loopback_and_redoes_the_files_of_a_killed_worker(label, monkeypatch):
    pytest.importorskip("ray")
    Path("in/bad.laz").write_bytes(Path("in/0.laz").read_bytes()[:-500])
    *expected, _ = label("--out alone")
    assert [len(each) for each in expected] == [4, 1]
    # Once its file is gone, the workers have no way to import it.
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("spread_net.py").write_text(PLUGIN)
    import_plugin("spread_net.py")
    Path("spread_net.py").unlink()
    pc.train("segment", "in/0.laz", out="own", **village.QUICK | {"network": "Spread", "steps": 1})
    monkeypatch.setattr(ray, "_CORES_PER_WORKER", 1)
    killed, ended = [], threading.Event()

    def kill_the_first_worker_that_labels():
        while not killed and not ended.is_set():
            for worker in workers():
                if not killed and worker.cmdline()[0].endswith(".label"):
                    os.kill(worker.pid, signal.SIGKILL)
                    killed.append(worker)
            time.sleep(0.02)

    with local_cluster(cores=2):
        processes = psutil.Process().children(recursive=True)
        addresses = {a.ip for p in processes for c in p.net_connections() for a in c[3:5] if a}
        assert all(ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)
        assert addresses
        assert not any("dashboard.py" in " ".join(p.cmdline()[:3]) for p in processes)

        killer = threading.Thread(target=kill_the_first_worker_that_labels)
        killer.start()
        try:
            *results, notes = label("--out spread --ray local")
        finally:
            ended.set()
            killer.join()
        own = label("--model own --out own-spread --shard 1/4 --ray local")[:2]
        if not torch.cuda.is_available():
            with pytest.raises(ValueError, match="has no GPU"):
                pc.predict_files("in", out="none", model="model", device="cuda", ray="local")
    assert own == label("--model own --out own-alone --shard 1/4")[:2]
    assert len(own[0]) == 1
    assert results == expected
    assert "Ray workers: 2" in notes
    assert "a Ray worker was lost" in notes
    assert "3.laz: no coordinate system" in notes
    assert not list(Path("spread").glob("*.part"))


def test_workers_fit_the_nodes():
    nodes = [{}, {"CPU": 2.0}, {"CPU": 10.0}, {"CPU": 16.0, "GPU": 2.0}]
    assert [ray.plan_workers(node, "cpu") for node in nodes] == [(0, 0), (1, 2), (2, 5), (4, 4)]
    assert [ray.plan_workers(node, "cuda")[0] for node in nodes] == [0, 0, 0, 2]
    assert ray.plan_workers(nodes[3], "cuda") == (2, 8)


def test_what_ray_cannot_do_is_refused(label, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setattr("psutil.process_iter", lambda _: [])
    with socket.create_server(("127.0.0.1", 0)) as head:
        assert (
            "must run on a node" in label(f"--out out --ray 127.0.0.1:{head.getsockname()[1]}")[2]
        )
    assert "HOST:PORT" in label("--out out --ray 8")[2]
    monkeypatch.setattr("ray.init", None)
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    assert "cannot keep Ray" in label("--out out --ray local")[2]


class Cluster:
    """Stands in for Ray, with a clock of its own. Each node has room for one worker."""

    def __init__(self, monkeypatch):
        self.ray, self.now = pytest.importorskip("ray"), 0
        self.spans, self.faults, self.labelled_on = {}, {}, Counter()
        for name in ("nodes", "wait", "get"):
            monkeypatch.setattr(self.ray, name, getattr(self, name))
        for name, value in {"put": id, "kill": id, "remote": lambda _: self}.items():
            monkeypatch.setattr(self.ray, name, value)
        monkeypatch.setattr(ray, "time", self)
        monkeypatch.setattr(ray, "_packed", id)

    def add(self, name, joins=0, leaves=math.inf, fault=None):
        """A `fault` is "start", "label", "busy" or a file that kills its worker."""
        self.spans[name], self.faults[name] = (joins, leaves), fault

    def run(self, files=FILES):
        together = SimpleNamespace(together=lambda file: [file])
        job = SimpleNamespace(todo=files, files=together, result=lambda outcome: outcome.error)
        return list(ray._Dispatcher(job, SimpleNamespace(device="cuda")).run())

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def nodes(self):
        return [
            {"NodeID": name.encode().hex().ljust(56, "0"), "NodeManagerHostname": name}
            | {"Alive": self.now < leaves, "Resources": {"GPU": 1}}
            for name, (joins, leaves) in self.spans.items()
            if joins <= self.now
        ]

    def options(self, scheduling_strategy, **_):
        name = bytes.fromhex(scheduling_strategy.node_id).strip(b"\0").decode()
        fault, leaves = self.faults[name], self.spans[name][1]

        def call(seconds, result, fails):
            fails = fails or self.now + seconds > leaves
            return min(self.now + seconds, leaves), name, fails, result

        def start(*_):
            return call(math.inf if fault == "busy" else 10, None, fault == "start")

        def label(files, turn):
            fails = fault in ("label", *files)
            return call(1 if fails else 30 * len(files), (tuple(files), ()), fails)

        methods = {"start": start, "label": label}
        worker = SimpleNamespace(**{k: SimpleNamespace(remote=v) for k, v in methods.items()})
        return SimpleNamespace(remote=lambda: worker)

    def wait(self, calls, timeout):
        first = min(calls)
        self.now = max(self.now, min(first[0], self.now + timeout))
        return [first] * (first[0] <= self.now), []

    def get(self, call):
        _, name, fails, result = call
        if fails:
            raise self.ray.exceptions.RayError("a faulty GPU")
        self.labelled_on[name] += len(result[0]) if result else 0
        return result


@pytest.fixture
def cluster(monkeypatch):
    return Cluster(monkeypatch)


@pytest.mark.parametrize("fault", ["start", "label", "busy"])
@pytest.mark.parametrize("files", [FILES, FILES[:1]])
def test_one_bad_node_does_not_end_the_job_or_fail_a_file(cluster, fault, files):
    cluster.add("bad", fault=fault)
    cluster.add("good")
    assert sorted(cluster.run(files)) == files


def test_nodes_that_join_later_are_used_even_after_all_others_have_left(cluster):
    cluster.add("first", leaves=300)
    cluster.add("second", joins=50, leaves=300)
    cluster.add("third", joins=700)
    assert sorted(cluster.run()) == FILES
    assert len(+cluster.labelled_on) == 3


def test_a_file_that_kills_its_workers_fails_alone(cluster):
    cluster.add("only", fault=FILES[0])
    results = cluster.run()
    assert sorted(each for each in results if isinstance(each, Path)) == FILES[1:]
    assert [str(each) for each in results if each not in FILES] == [
        "3 workers died on it: a faulty GPU"
    ]


@pytest.mark.parametrize(
    ("node", "message"),
    [({"leaves": 50}, "no node to work on for 10 minutes"), ({"fault": "start"}, "node only: a f")],
)
def test_a_job_without_a_usable_node_ends_with_the_cause(cluster, node, message):
    cluster.add("only", **node)
    with pytest.raises(OSError, match=message):
        cluster.run()
