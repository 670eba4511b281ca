import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests import village
from tests.cluster.hosts import ADDRESSES

STEPS = 10
OPTIONS = f"--steps {STEPS} --spacing 0.8 --batch-points 2000 --augment none --device cpu"


@pytest.fixture(autouse=True)
def _files(network):
    village.write(Path("data/village.laz"))
    shutil.copy(Path(__file__).with_name("gated.py"), ".")


def elastic(host):
    """Starts torchrun so that a host which joins makes the others restart, and so resume."""
    return host.python(
        "-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --max-restarts 3 "
        f"--rdzv-backend c10d --rdzv-id run --rdzv-endpoint {ADDRESSES['anna']}:29400 "
        f"--local-addr {host.address} --rdzv-conf is_host={host.name == 'anna'} -m pointcarlo "
        f"--plugin gated.py train segment data --out elastic --resume --network Gated {OPTIONS}"
    )


def by_rank(hosts, arguments):
    """Starts torchrun with fixed ranks, as a Slurm job does."""
    return [
        host.python(
            f"-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --node-rank {rank} "
            f"--master-addr anna -m pointcarlo --plugin gated.py train segment {OPTIONS} "
            + arguments.format(host=host.name)
        )
        for rank, host in enumerate(hosts)
    ]


def weights(run, commands):
    for command in commands:
        assert "Gloo is still running" not in command.output()
    return load_file(f"{run}/last.safetensors")


def test_two_hosts_train_the_default_network(network):
    hosts = network.boot("anna"), network.boot("bert")
    weights("run", by_rank(hosts, "data --out run --width 8"))
    history = json.loads(Path("run/run.json").read_text())["history"]
    assert history[-1]["steps"] == STEPS
    assert history[-1]["points"] > 1.5 * STEPS * 2000
    assert history[-1]["loss"] < history[0]["loss"]


def test_a_run_resumes_to_the_same_weights_after_a_host_is_lost(network, gate, monkeypatch):
    anna, bert = hosts = network.boot("anna"), network.boot("bert")
    unbroken = weights("whole", by_rank(hosts, "data --out whole --network Gated"))

    # The processes of one host are killed, and the job is started again.
    halfway = gate("bert", "step5")
    first, second = by_rank(hosts, "data --out run --network Gated")
    halfway.wait(first, second)
    bert.kill()
    halfway.open()
    assert "error: lost contact with another process" in first.failure()
    bert = network.boot("bert")
    commands = by_rank((anna, bert), "data --out run --resume --network Gated")
    torch.testing.assert_close(weights("run", commands), unbroken, rtol=0, atol=0)
    assert "resuming after step 4" in commands[0].errors()

    # One host loses its power, so that the other is not told, and a third takes its place.
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    halfway = gate("bert", "step7")
    first, second = elastic(anna), elastic(bert)
    halfway.wait(first, second)
    bert.cut_off()
    bert.kill()
    third = elastic(network.boot("cleo"))
    torch.testing.assert_close(weights("elastic", [first, third]), unbroken, rtol=0, atol=0)
    assert "resuming after step 6" in first.errors()


def test_hosts_that_see_other_data_are_refused(network):
    village.write(Path("anna/village.laz"))
    village.write(Path("bert/village.laz"), village.scan(2))
    hosts = network.boot("anna"), network.boot("bert")
    for command in by_rank(hosts, "{host} --out run --network Gated"):
        assert "do not have the same data" in command.failure()


def test_a_run_folder_that_is_not_shared_is_refused(network):
    hosts = network.boot("anna"), network.boot("bert")
    for command in by_rank(hosts, "data --out /var/tmp/run --network Gated"):
        assert "a folder that all of them share" in command.failure()
