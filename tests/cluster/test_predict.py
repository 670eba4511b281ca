import json
import shutil
from pathlib import Path

import pytest

import pointcarlo as pc
from pointcarlo.models.registry import import_plugin
from tests import village
from tests.cluster.hosts import ADDRESSES, wait_until

HERE = Path(__file__).parent
HEAD = f"{ADDRESSES['anna']}:6379"
FILES = 8


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """Holds pairs of adjacent files, a plugin's model, and what one process makes of them."""
    folder, scan = tmp_path_factory.mktemp("survey"), village.scan()
    for number in range(FILES):
        half = village.subset(scan, (scan.points[:, 0] > 20) == number % 2)
        half.points[:, 1] += 20_000 * (number // 2)
        village.write(folder / f"in/{number}.laz", half)
    import_plugin(str(HERE / "gated.py"))
    options = village.QUICK | {"network": "Gated", "steps": 1}
    model = pc.train("segment", folder / "in/0.laz", out=folder / "own", **options)
    pc.predict_files(folder / "in", out=folder / "alone", model=model, device="cpu")
    return folder


def start_ray(host, cores=1):
    role = "--head --include-dashboard false --no-monitor"
    host.python(
        f"{HERE}/ray_start.py start {role if host.name == 'anna' else f'--address {HEAD}'} "
        f'--node-ip-address {host.address} --num-cpus {cores} --resources {{"TPU":0}} '
        "--object-store-memory 100000000 --include-log-monitor false --disable-usage-stats"
    ).output()
    return host


def predict(host, survey, out="out"):
    """The plugin lies in a folder that the other hosts do not see."""
    shutil.copy(HERE / "gated.py", f"/proc/{host.pid}/root/var/tmp")
    return host.python(
        f"-m pointcarlo --plugin /var/tmp/gated.py predict {survey}/in --model {survey}/own "
        f"--out {out} --ray {HEAD} --device cpu --json"
    )


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).glob("*.laz")}


def check_finished(job, survey):
    """The outputs are those of one process, a rerun would skip them, and nothing else is left."""
    assert len(json.loads(job.output())["results"]) == FILES
    assert contents("out") == contents(survey / "alone")
    rerun = pc.predict_files(survey / "in", out="out", model=survey / "own", device="cpu")
    assert [result.skipped for result in rerun] == [True] * FILES
    assert not list(Path("out").rglob("*.part"))


def test_two_hosts_give_the_bytes_of_one_process(network, gate, survey):
    anna = start_ray(network.boot("anna"))
    start_ray(network.boot("bert"))
    gates = [gate(name, "labelling") for name in ("anna", "bert")]
    job = predict(anna, survey)
    for each in gates:
        each.wait(job)
    for each in gates:
        each.open()
    check_finished(job, survey)

    shipped = f"-m pointcarlo predict {survey}/in --device cpu --out"
    anna.python(f"{shipped} alone").output()
    anna.python(f"{shipped} spread --ray {HEAD}").output()
    assert len(contents("alone")) == FILES
    assert contents("spread") == contents("alone")


def test_a_host_that_joins_later_gets_files(network, gate, survey):
    anna = start_ray(network.boot("anna"))
    busy, late = gate("anna", "labelling"), gate("bert", "labelling")
    job = predict(anna, survey)
    busy.wait(job)
    start_ray(network.boot("bert"))
    late.wait(job)
    busy.open()
    late.open()
    check_finished(job, survey)


def test_the_only_working_host_is_killed_while_it_writes_and_another_joins(network, gate, survey):
    anna, bert = start_ray(network.boot("anna"), cores=0), start_ray(network.boot("bert"))
    writing = gate("bert", "writing")
    job = predict(anna, survey)
    writing.wait(job)
    bert.kill()
    assert not contents("out")
    wait_until(lambda: "waiting for one to join" in job.errors(), job)
    start_ray(network.boot("cleo"))
    check_finished(job, survey)


@pytest.mark.parametrize("place", ["labelling", "writing"])
def test_a_host_is_cut_off_and_comes_back_while_another_writes(network, gate, survey, place):
    """The host that is cut off still reaches the disk, and holds its locks."""
    anna, bert = start_ray(network.boot("anna"), cores=0), start_ray(network.boot("bert"))
    first, second = gate("bert", place), gate("cleo", "writing")
    job = predict(anna, survey)
    first.wait(job)
    bert.cut_off()
    wait_until(lambda: "was lost" in job.errors(), job)
    start_ray(network.boot("cleo"))
    second.wait(job)
    first.open()
    wait_until(lambda: Path("out/1.laz").exists(), job)  # its next file, which nobody has taken
    bert.reconnect()
    assert "0.laz" not in contents("out")
    assert contents("out").items() <= contents(survey / "alone").items()
    second.open()
    check_finished(job, survey)


def test_a_folder_that_is_not_shared_and_a_host_outside_the_cluster_are_named(network, survey):
    anna = start_ray(network.boot("anna"), cores=0)
    start_ray(network.boot("bert"))
    assert "does not see /var/tmp/out" in predict(anna, survey, "/var/tmp/out").failure()
    assert "must run on a node" in predict(network.boot("cleo"), survey).failure()
