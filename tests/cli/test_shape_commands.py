import json
import statistics
from pathlib import Path

import pytest

import pointcarlo as pc
from pointcarlo.cli import main
from pointcarlo.shapes.protocols import PROTOCOLS
from tests import figures

pytestmark = pytest.mark.usefixtures("one_validation")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command that must succeed, in a folder that holds data/ and a model for each task."""
    monkeypatch.chdir(tmp_path)
    figures.write_folder(Path("data"))
    for task in ("classify", "parts", "normals"):
        figures.model(task).save(task)

    def run(command):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command.split())
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("task", "label", "key", "scale"),
    [
        ("classify", "accuracy", "accuracy", 100),
        ("parts", "all", "instance_iou", 100),
        ("normals", "mean angle", "mean_angle", 1),
    ],
)
def test_scores_are_printed_whole_and_for_each_protocol(run, task, label, key, scale):
    scores = pc.evaluate("data", model=task)
    (line,) = (x for x in run(f"evaluate data --model {task}").splitlines() if x.startswith(label))
    assert line.split()[-1] == f"{scale * getattr(scores, key):.1f}"

    lines = run(f"evaluate data --model {task} --protocols").splitlines()
    assert tuple(line.split()[0] for line in lines[1:]) == PROTOCOLS
    occluded = pc.evaluate("data", model=task, protocol="occlusion")
    assert f"{scale * getattr(occluded, key):.1f}" in lines[-1].split()


def test_protocols_that_need_normals_are_left_out_without_them(run):
    pc.io.write("bare/ball/a.ply", pc.io.Scan(figures.scan("ball").points))
    scores = json.loads(run("evaluate bare --model classify --protocols --json"))
    assert list(scores) == ["uniform", "split", "gradient"]


def test_a_classifier_prints_each_files_class(run):
    lines = run("predict data/box/test data/ball/test/4.ply --model classify").splitlines()
    assert [line.split()[1] for line in lines] == ["box", "box", "ball"]


def test_compare_tabulates_its_runs_and_reuses_them(run):
    command = "compare normals data --out runs --weightings mc,average --seeds 2 --steps 1"
    table = json.loads(run(f"{command} --width 2 --json"))["weightings"]
    cell = table["mc"]["lambert"]
    assert tuple(table["average"]) == PROTOCOLS
    assert cell["mean"] == pytest.approx(statistics.mean(cell["seeds"]))
    assert cell["deviation"] == pytest.approx(statistics.stdev(cell["seeds"]))
    assert pc.load("runs/average-1").network.trunk.convs["c1"].weighting == "average"
    assert "thinning = 0.0" in Path("runs/mc-0/options.toml").read_text()

    checkpoint = Path("runs/mc-0/checkpoint.safetensors")
    written = checkpoint.stat().st_mtime_ns
    assert f"{cell['mean']:.1f} ({cell['deviation']:.1f})" in run(command).splitlines()[2]
    assert checkpoint.stat().st_mtime_ns == written
