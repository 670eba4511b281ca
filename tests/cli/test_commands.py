import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import pointcarlo as pc
from pointcarlo.cli import main
from tests import village

pytestmark = pytest.mark.usefixtures("one_validation")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds data/a.laz and model.safetensors."""
    monkeypatch.chdir(tmp_path)
    village.write(Path("data/a.laz"))
    village.model().save("model.safetensors")

    def run(command):
        with pytest.raises(SystemExit) as stopped:
            main(command.split())
        printed = capsys.readouterr()
        return stopped.value.code, printed.out, printed.err.splitlines()

    return run


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "pointcarlo", "train", "segment", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--merge" in result.stdout
    assert "typer" in result.stderr
    assert "torch" not in result.stderr


def test_a_process_with_triton_ends_quietly():
    pytest.importorskip("triton")
    code = "import triton; from pointcarlo.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, check=True)
    assert result.stderr == b""


def test_train_predict_and_evaluate(run):
    status, out, notes = run(
        "train segment data --out run --steps 2 --width 8 --batch-points 2000 --inputs= "
        "--merge 60-64=6 --ignore 0,7 --device cpu --json"
    )
    assert status == 0
    assert notes[0].startswith("device: cpu")
    assert pc.load(json.loads(out)["model"]).classes.keys() == {2, 5, 6}

    status, out, _ = run("predict data/a.laz --model run --keep none --out [b].laz")
    count = len(pc.io.read("[b].laz"))
    lines = out.splitlines()
    assert (status, lines[0]) == (0, f"[b].laz: {count:,} of {count:,} points labelled")
    assert lines[-1].split() == ["all", f"{count:,}", "0"]

    status, out, _ = run("evaluate [b].laz --model run --json")
    assert (status, json.loads(out)["mean_iou"]) == (0, 1)


def test_aerial_is_the_default_model(run):
    assert run("predict data --keep none --out labelled")[0] == 0
    labels = pc.io.read("labelled/a.laz").fields["classification"]
    np.testing.assert_array_equal(labels, pc.predict("data/a.laz", keep="none").labels)
    assert set(labels) <= {1, 2, 5, 6, 7, 17}
    assert json.loads(run("evaluate data --json")[1])["accuracy"] == pc.evaluate("data").accuracy
    assert pc.evaluate("data").recall[2] > 0.7

    Path("model.safetensors").rename("aerial")
    run("predict data --model ./aerial --keep none --out own")
    assert 64 in pc.io.read("own/a.laz").fields["classification"]


def test_evaluate_prints_the_named_classes(run):
    _, out, _ = run("evaluate data --model model.safetensors --classes 2,5")
    scores = pc.evaluate("data", model=village.model(), classes=[2, 5])
    assert [line.split()[:4] for line in out.splitlines()[1:4]] == [
        ["2", "ground", f"{scores.counts[2]:,}", f"{100 * scores.iou[2]:.1f}"],
        ["5", "vegetation", f"{scores.counts[5]:,}", f"{100 * scores.iou[5]:.1f}"],
        ["mean", "IoU", f"{100 * scores.mean_iou:.1f}"],
    ]


def test_evaluate_says_what_it_left_out(run):
    counts = np.bincount(village.scan().fields["classification"])
    last = run("evaluate data --model model.safetensors --classes 2")[1].splitlines()[-1]
    each = f"{counts[5]:,} of class 5; {counts[64]:,} of class 64"
    assert last == f"left out: {counts[5:].sum():,} points ({each})"


def test_patterns_and_lists_are_expanded_unless_a_file_has_that_name(run):
    for name in ("data/deep/b.laz", "[d]ata/a.laz"):
        village.write(Path(name), village.subset(village.scan(), slice(50)))
    Path("data/list.txt").write_text('\ufeff"data/a.laz"\r\n\r\n deep/b.laz \r\n')

    def files(text):
        return [Path(each["file"]).as_posix() for each in json.loads(run(f"info {text} --json")[1])]

    assert files("data/**/*.laz") == files("@data/list.txt") == ["data/a.laz", "data/deep/b.laz"]
    assert files("[d]ata/a.laz") == files("[d]ata/*.laz") == ["[d]ata/a.laz"]
    assert "no such file" in run("predict none/*.laz --out out")[2][-1]
    assert run("predict data/d*/*.laz --model model.safetensors --out out")[1].startswith("out")


def test_one_bad_file_does_not_stop_the_rest(run):
    Path("data/0-cut.laz").write_bytes(Path("data/a.laz").read_bytes()[:-2000])
    status, out, notes = run("predict data --model model.safetensors --out labelled --json")
    assert status == 1
    assert notes[-1].startswith(f"error: {Path('data/0-cut.laz')}")
    assert sorted(path.name for path in Path("labelled").iterdir()) == [".pointcarlo", "a.laz"]
    assert {key: len(files) for key, files in json.loads(out).items()} == {
        "results": 1,
        "failed": 1,
    }


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train segment data", "--out"),
        ("train segment data --out data", "neither empty nor a run"),
        ("train segment data --out data/a.laz/run", "a.laz"),
        ("train segment missing --out run", "missing: no such file"),
        ("train segment data --out run --merge 3,4", "3,4=5"),
        ("train segment data --out run --merge 3=4 --merge 3=5", "merged twice"),
        ("train segment data --out run --ignore 9-1", "'9-1'"),
        ("train segment data --out run --steps many", "--steps"),
        ("train segment data --out run --plugin nets.py", "goes before the command"),
        ("evaluate data --model data/a.laz", "not a model"),
        ("evaluate data --model model.safetensors --device gpu", "cpu, cuda"),
        ("predict data/a.laz --model model.safetensors --out data/a.laz", "never overwritten"),
        ("predict data --model model.safetensors --out data", "never overwritten"),
        ("predict data --model model.safetensors --out new --shard 0/2", "from 1 to N"),
        ("predict data --model model.safetensors --out new --units yd", "us-ft"),
        ("evaluate data --model model.safetensors --units m,m,m", "us-ft"),
    ],
)
def test_a_mistake_gets_one_line(run, command, cause):
    status, out, notes = run(command)
    assert status != 0
    assert out == ""
    assert [line for line in notes if line.startswith("error: ")] == notes[-1:]
    assert cause in notes[-1]
    result = json.loads(run(f"{command} --json")[1])
    assert notes[-1] == "error: " + (result.get("failed") or [result])[0]["error"]


def test_the_demo_replaces_only_its_own_files(run):
    Path("pointcarlo-demo").mkdir()
    for name in ("model.safetensors", "demo-labelled.laz", "demo-model.safetensors"):
        Path("pointcarlo-demo", name).write_text("from before")
    status, out, _ = run("demo --steps 1 --json")
    result = json.loads(out)
    assert status == 0
    assert Path("pointcarlo-demo/model.safetensors").read_text() == "from before"
    assert pc.load(result["files"]["model"]).classes.keys() == {2, 5, 6}
    points = sum(row["count"] for row in result["classes"])
    assert len(pc.io.read(result["files"]["labelled"])) == points
    assert imread(result["files"]["picture"]).std() > 0.1


def test_the_demos_survey_is_its_truth_without_the_classes(run):
    status, out, _ = run("demo --survey --json")
    files, codes = json.loads(out)["files"], set()
    assert (status, len(files["survey"])) == (0, 4)
    for paths in zip(files["survey"], files["truth"], strict=True):
        raw, truth = map(pc.io.read, paths)
        np.testing.assert_array_equal(raw.points, truth.points)
        assert raw.crs.is_projected
        assert not raw.fields["classification"].any()
        codes |= set(truth.fields["classification"])
    assert codes == {2, 5, 6, 7, 18}


def test_a_table_without_a_header_trains_and_is_labelled_with_its_nan_rows(run):
    scan = village.scan()
    table = np.column_stack([scan.fields["classification"], scan.points])
    table[3, 1:] = np.nan
    np.savetxt("table.txt", table, fmt="%g")
    columns = "--columns kind,x,y,z"
    quick = "--steps 1 --width 8 --batch-points 2000"
    assert run(f"train segment table.txt {columns} --label-field kind --out run {quick}")[0] == 0

    _, out, _ = run(f"evaluate table.txt {columns} --model run --json")
    assert sum(row["count"] for row in json.loads(out)["classes"]) == len(scan) - 1

    _, out, _ = run(f"predict table.txt {columns} --model run --field guess --out t.ply --json")
    assert json.loads(out)["results"][0]["labelled"] == len(scan) - 1
    written = pc.io.read("t.ply")
    assert np.isnan(written.points[3]).all()
    assert set(np.delete(written.fields["guess"], 3)) <= {2, 5, 64}
    np.testing.assert_array_equal(written.fields["kind"], table[:, 0])
