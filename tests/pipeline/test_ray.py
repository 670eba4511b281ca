import json
import math
import os
import secrets
import signal
import sys
import threading
import time
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import pointcarlo as pc
from pointcarlo.cli import main
from pointcarlo.models.registry import import_plugin
from pointcarlo.pipeline import ray
from pointcarlo.pipeline.cluster import local_cluster
from tests import village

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
    assert own == label("--model own --out own-alone --shard 1/4")[:2]
    assert len(own[0]) == 1
    assert results == expected
    assert "Ray workers: 2" in notes
    assert "a Ray worker was lost" in notes
    assert "3.laz: no coordinate system" in notes
    assert not list(Path("spread").glob("*.part"))


@pytest.mark.parametrize(
    ("device", "expected"), [(None, (6, 8, 1)), ("cuda", (6, 8, 1)), ("cpu", (22, 4, 0))]
)
def test_workers_fit_the_nodes(device, expected):
    nodes = [{}, {"CPU": 10.0}, {"CPU": 16.0, "GPU": 2.0}, {"CPU": 64.0, "GPU": 4.0}]
    assert ray.plan_workers(nodes, device) == expected


def test_what_ray_cannot_do_is_refused(label, monkeypatch):
    pytest.importorskip("ray")
    with pytest.raises(ValueError, match="has no GPU"):
        ray.plan_workers([{"CPU": 2.0}], "cuda")
    assert "HOST:PORT" in label("--out out --ray 8")[2]
    monkeypatch.setattr("ray.init", None)
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    assert "cannot keep Ray" in label("--out out --ray local")[2]


@pytest.mark.parametrize("fault", ["start", "label"])
def test_one_bad_node_does_not_end_the_job_or_fail_a_file(monkeypatch, fault):
    """No cluster runs here. As Ray does, this stand-in puts a new worker in a free place."""
    library = pytest.importorskip("ray")
    free, clock, failure = ["good", "bad"], [0], library.exceptions.RayError("a faulty GPU")

    class Call:
        def __init__(self, seconds, result):
            self.end, self.result = clock[0] + seconds, result

    def new_worker():
        place = [free.pop(0)] if free else []
        failing = fault if place == ["bad"] else None

        def start(*_):
            return Call(
                10 if place else math.inf, failure if failing == "start" else "".join(place)
            )

        def label(files):
            return Call(1, failure) if failing == "label" else Call(30 * len(files), (files, []))

        remote = {"start": start, "label": label}
        return SimpleNamespace(
            place=place, **{k: SimpleNamespace(remote=v) for k, v in remote.items()}
        )

    def wait(calls):
        first = min(calls, key=lambda call: call.end)
        clock[0] = first.end
        return [first], []

    def get(call):
        if call.result is failure:
            raise failure
        return call.result

    def kill(worker):
        free.extend(worker.place)
        worker.place.clear()

    for name, value in {"put": id, "wait": wait, "get": get, "kill": kill}.items():
        monkeypatch.setattr(library, name, value)
    monkeypatch.setattr(ray, "_packed", id)
    files = [Path(f"/survey/{number}.laz") for number in range(20)]
    job = SimpleNamespace(outputs={}, files=SimpleNamespace(together=lambda file: [file]))
    results = ray._dispatch(SimpleNamespace(remote=new_worker), 2, job, files, "cuda")
    assert sorted(results) == sorted(files)
