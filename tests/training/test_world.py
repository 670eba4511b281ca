import json
import os
import socket
import subprocess
import sys
import weakref
from types import SimpleNamespace

import pytest
import torch

import pointcarlo as pc
from pointcarlo.training.job import default_workers
from pointcarlo.training.world import World, interface_for_gloo, joined_world
from tests import figures, village

# A user's own network, and then the real command, which also leaves each process's weights and
# batch size after every step.
WATCHED = """
import json, os, pathlib, torch
import pointcarlo as pc
from pointcarlo.cli import main
from pointcarlo.training import loop
from pointcarlo.training import run_folder

real_step, steps = loop.train_step, []

def step(network, optimizer, batch, *arguments, **options):
    loss = real_step(network, optimizer, batch, *arguments, **options)
    steps.append([len(batch.points), [weight.tolist() for weight in network.parameters()]])
    pathlib.Path(f"rank{os.environ['RANK']}.json").write_text(json.dumps(steps))
    return loss

@pc.models.register
class Own(torch.nn.Module):
    def __init__(self, in_channels, num_classes):
        super().__init__()
        self.lazy, self.unused = torch.nn.LazyLinear(num_classes), torch.nn.Linear(1, 1)

    def forward(self, features, clouds):
        return self.lazy(features)

run_folder.draw_curves = run_folder.draw_confusion = lambda *_: None
torch.distributed.init_process_group("gloo")
pc.train("normals", "data", out="own", network="Own", steps=2, batch_points=500, device="cpu")
try:
    other = sorted(pathlib.Path("data").rglob("*.*"))[int(os.environ["RANK"]) :]
    pc.train("normals", other, out="unequal", network="Own", device="cpu")
except ValueError as error:
    pathlib.Path(f"refusal{os.environ['RANK']}").write_text(str(error))
loop.train_step = step
main()
"""


def test_two_processes_train_one_model_on_clouds_of_unequal_size(tmp_path):
    figures.write_folder(tmp_path / "data", test=0)
    (tmp_path / "watched.py").write_text(WATCHED)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} "
        "--local-addr 127.0.0.1 watched.py train parts data --out run --steps 3 --minutes 9 "
        "--width 4 --batch-points 500 --device cpu --json"
    )
    loopback = socket.if_indextoname(1)
    paths = os.pathsep.join(path for path in sys.path if path)
    result = subprocess.run(
        [sys.executable, *command.split()],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["model"].endswith("model.safetensors")
    assert result.stderr.count("device: cpu") == 1
    assert json.loads((tmp_path / "own/run.json").read_text())["history"][-1]["points"] > 1000
    for rank in (0, 1):
        assert "do not have the same data" in (tmp_path / f"refusal{rank}").read_text()
    assert not (tmp_path / "unequal").exists()

    (sizes, weights), (other_sizes, other_weights) = (
        zip(*json.loads((tmp_path / f"rank{rank}.json").read_text()), strict=True)
        for rank in (0, 1)
    )
    assert sizes != other_sizes
    assert weights == other_weights
    assert weights[0] != weights[-1]
    saved = pc.load(tmp_path / "run" / "last.safetensors").network
    assert [weight.tolist() for weight in saved.parameters()] == weights[-1]
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["history"][-1]["points"] == sum(sizes) + sum(other_sizes)


@pytest.mark.parametrize(("cores", "here", "size", "expected"), [(64, 8, 32, 7), (4, 1, 1, 2)])
def test_loaders_follow_the_cores_that_this_node_allows(monkeypatch, cores, here, size, expected):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(here))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    assert default_workers(World(torch.device("cuda"), 0, size)) == expected


@pytest.mark.parametrize(
    ("here", "own_address", "expected"),
    [(1, "127.0.1.1", "eth0"), (1, "192.0.2.9", None), (2, "127.0.1.1", None)],
)
def test_gloo_does_not_listen_on_loopback_for_other_machines(
    monkeypatch, here, own_address, expected
):
    addresses = {"lo": "127.0.0.1", "eth0": "192.0.2.1", "eth1": "192.0.2.9"}
    found = {k: [SimpleNamespace(family=socket.AF_INET, address=v)] for k, v in addresses.items()}
    monkeypatch.setattr("psutil.net_if_addrs", lambda: found)
    monkeypatch.setattr(socket, "gethostbyname", lambda _: own_address)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(here))
    assert interface_for_gloo() == expected


def test_a_lost_process_is_named_and_the_network_is_freed_before_the_group(monkeypatch):
    for name, value in {"MASTER_ADDR": "127.0.0.1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    for name in ("init_process_group", "get_rank", "get_world_size"):
        monkeypatch.setattr(torch.distributed, name, lambda *_: 0)
    networks, left = weakref.WeakSet(), []
    monkeypatch.setattr(
        torch.distributed, "destroy_process_group", lambda: left.append(len(networks))
    )

    def step(network):
        networks.add(network)
        raise RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer")

    with pytest.raises(ConnectionError, match="--resume"), joined_world(torch.device("cpu")):
        step(torch.nn.Identity())
    assert left == [0]


def test_a_script_without_a_guard_trains_with_spawned_loaders(tmp_path):
    village.write(tmp_path / "a.laz")
    options = village.QUICK | {"levels": 1, "workers": 1, "augment": "none"}
    (tmp_path / "script.py").write_text(
        "import pointcarlo as pc\n"
        "from pointcarlo.training import loader, run_folder\n"
        "loader._START_METHOD = 'spawn'\n"
        "run_folder.draw_curves = run_folder.draw_confusion = lambda *_: None\n"
        f"print('once', pc.train('segment', 'a.laz', out='run', **{options}).task)\n"
    )
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, timeout=300)
    assert printed.split() == [b"once", b"segment"]
