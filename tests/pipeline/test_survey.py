import copy
import errno
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import laspy
import numpy as np
import pytest
import torch
from pyproj import CRS

import pointcarlo as pc
from pointcarlo.cli import main
from pointcarlo.io.formats.las import source
from pointcarlo.pipeline.paths import claimed
from pointcarlo.pipeline.steps import tiled_network
from pointcarlo.survey import disk_array, groups, store
from tests import village
from tests.io import samples

LAMBERT = CRS("EPSG:2154")


@cache
def strip():
    """Longer than two margins and their reach, either side of zero, with points on cell edges."""
    scan = village.strip(24)
    scan.points = scan.points.round(2) - [128, 12, 0]
    scan.points[:200, 0] = 32 * np.round(scan.points[:200, 0] / 32)
    return scan


@cache
def uncut():
    return pc.predict(strip(), model=village.model(), keep="none")


def write(name, rows=slice(None), crs=LAMBERT):
    part = village.subset(strip(), rows)
    part.crs = crs
    return village.write(Path("in", name), part)


def write_thirds():
    third = np.digitize(strip().points[:, 0], [-40, 40])
    return [write(f"{name}.laz", third == number) for number, name in enumerate("abc")]


def field(path, name="classification"):
    return pc.io.read(path).fields[name]


def outputs(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture
def predict(capsys, tmp_path, monkeypatch):
    """Labels in/ into out/, and gives the JSON result with the status and the notes."""
    monkeypatch.chdir(tmp_path)
    village.model().save("model")

    def predict(options=""):
        keep = "" if "--keep" in options else "--keep none"
        with pytest.raises(SystemExit) as stopped:
            main(f"predict in --model model --out out --json {keep} {options}".split())
        printed = capsys.readouterr()
        result = json.loads(printed.out)
        done = [Path(each["input"]).name for each in result["results"] if not each["skipped"]]
        return result | {"status": stopped.value.code, "notes": printed.err, "done": done}

    return predict


@pytest.fixture
def tiles(monkeypatch):
    """The size of each tile that reaches the network."""
    sizes, run = [], tiled_network.TiledNetwork.run_tile

    def counting(self, points, *others):
        sizes.append(len(points))
        return run(self, points, *others)

    monkeypatch.setattr(tiled_network.TiledNetwork, "run_tile", counting)
    return sizes


@contextmanager
def files_limited_to(size):
    """Writes fail past this size, as they do on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("suffix", "crs", "slant", "are_large"),
    [(".laz", LAMBERT, 3, True), (".laz", None, 0, True), (".ply", None, 0, False)],
)
def test_a_cut_through_a_roof_leaves_no_seam(predict, suffix, crs, slant, are_large, monkeypatch):
    if are_large:
        monkeypatch.setattr(groups, "_SMALL_FILE_POINTS", 0)
    across = strip().points[:, 0] + slant * strip().points[:, 1]
    roofs = np.sort(across[strip().fields["classification"] == 64])
    is_left = across < roofs[len(roofs) // 2]
    sides = {f"left{suffix}": is_left, f"right{suffix}": ~is_left}
    for name, rows in sides.items():
        write(name, rows, crs)

    def agreement(options):
        assert predict(f"--confidence trust --overwrite {options}")["done"] == list(sides)
        same = [field(f"out/{name}") == uncut().labels[rows] for name, rows in sides.items()]
        errors = [field(f"out/{n}", "trust") - uncut().confidence[r] for n, r in sides.items()]
        return np.concatenate(same).mean(), np.abs(np.concatenate(errors)).max()

    same, error = agreement("")
    assert same >= 0.999
    assert error < 0.02 < agreement("--separate")[1]


@pytest.mark.parametrize(("first", "second"), [(LAMBERT, CRS("EPSG:32631"))])
def test_files_in_different_coordinate_systems_stay_apart(predict, tiles, first, second):
    write("a.laz", slice(0, 1000, 2), first)
    write("b.laz", slice(1, 1000, 2), second)
    assert "is labelled apart" in predict()["notes"]
    assert tiles == [500, 500]


def test_a_shuffled_file_streams_in_small_chunks_and_tiles(predict, tiles, monkeypatch):
    expected = uncut()
    order = np.random.default_rng(0).permutation(len(strip()))
    write("a.laz", order)
    limit = int(0.7 * len(order))
    monkeypatch.setattr(source, "CHUNK_BYTES", 50_000)
    monkeypatch.setattr(store, "_PART_POINTS", 1000)
    monkeypatch.setattr(disk_array, "_BYTES_KEPT_IN_MEMORY", 1)
    monkeypatch.setattr(tiled_network, "_TILE_POINTS", {"cpu": limit, "cuda": limit})
    monkeypatch.setattr(tiled_network, "_LARGE_GPU_BYTES", np.inf)
    tiles.clear()
    (result,) = predict("--confidence trust")["results"]
    assert result["labelled"] == result["points"] == len(order)
    assert max(tiles) <= limit
    assert np.mean(field("out/a.laz") == expected.labels[order]) >= 0.999
    np.testing.assert_allclose(field("out/a.laz", "trust"), expected.confidence[order], atol=0.02)


def test_a_sparse_scan_gets_tiles_of_half_as_many_points(tiles, monkeypatch):
    monkeypatch.setattr(tiled_network, "_TILE_POINTS", {"cpu": 2000})
    points = np.random.default_rng(0).uniform(0, [1000, 30, 1], (2000, 3))
    assert pc.predict(pc.io.Scan(points), model=village.model(), device="cpu").labelled.all()
    assert 500 < max(tiles) <= 1000


def test_wrong_header_bounds_lose_no_point_and_no_margin(predict):
    files = write_thirds()
    predict()
    for file in files:
        samples.patch(file, 179, "<6d", *[0.0] * 6)
    predict("--out again")
    for file in files:
        np.testing.assert_array_equal(field(f"again/{file.name}"), field(f"out/{file.name}"))
        assert set(field(f"again/{file.name}")) <= {2, 5, 64}


def test_far_returns_cost_no_more_than_their_own_points(predict, tiles):
    scan = village.scan()
    scan.points[:3, 2] += 1300
    scan.points[3, :2] += 1e6
    village.write(Path("in/a.laz"), scan)
    assert predict()["results"][0]["labelled"] == sum(tiles) == len(scan)


def test_only_the_class_changes_and_duplicates_get_a_label_each(predict):
    Path("in").mkdir()
    scaled = laspy.ExtraBytesParams("depth", "i2", scales=np.ones(1) / 2, offsets=np.ones(1))
    extended = [laspy.VLR("someone", 2, "after the points", b"\x01" * 300)]
    path = samples.las(Path("in/a.las"), count=1000, crs=LAMBERT, extended=extended, extra=[scaled])
    data = laspy.read(path)
    data.xyz = strip().points[:1000]
    data.withheld = np.zeros(1000, bool)
    data.points.array[900:] = data.points.array[:100]
    data.write(path)
    predict()
    labels = field("out/a.las")
    np.testing.assert_array_equal(labels[900:], labels[:100])
    assert set(labels) <= {2, 5, 64}
    expected, start = bytearray(path.read_bytes()), laspy.read(path).header.offset_to_point_data
    expected[start + 16 : start + 32_000 : 32] = labels.tobytes()
    assert outputs() == {"a.las": expected}


def test_what_a_file_cannot_hold_is_refused_before_the_network_runs(predict, tiles):
    Path("in").mkdir()
    samples.las(Path("in/old.las"), point_format=3)
    assert "not class 64" in predict()["failed"][0]["error"]
    assert tiles == []
    notes = predict("--field user_data")["notes"]
    assert "the values in field 'user_data' are replaced" in notes


def test_empty_files_and_nan_rows_are_counted(predict):
    write("empty.laz", slice(0))
    Path("in/gaps.csv").write_text("x,y,z\n1,2,3\nnan,nan,nan\n2,2,3\n")
    result = predict()
    assert [(each["points"], each["labelled"]) for each in result["results"]] == [(0, 0), (3, 2)]
    assert field("out/gaps.csv")[1] == 0


def test_a_damaged_file_among_its_neighbours_is_named_and_later_made_good(predict):
    damaged = write_thirds()[1]
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:-2000])
    result = predict()
    assert (result["status"], result["done"]) == (1, ["a.laz", "c.laz"])
    assert str(damaged) in result["notes"].splitlines()[-1]
    assert outputs().keys() == {"a.laz", "c.laz"}

    damaged.write_bytes(whole)
    result = predict()
    assert (result["status"], result["done"]) == (0, ["b.laz"])
    assert "the files around it have changed" in result["notes"]
    assert predict("--overwrite")["done"] == ["a.laz", "c.laz"]


def test_python_gets_a_result_for_each_file_and_a_warning_for_a_bad_one(predict, caplog):
    good, bad = write("a.laz", slice(500)), Path("in/b.laz")
    bad.write_text("no points")
    first, second = pc.predict_files([good, "in/b.laz"], out="out", model="model")
    assert first == pc.FileResult(input=good, output=Path("out/a.laz"), points=500, labelled=500)
    assert second.error.startswith(f"{bad}: ")
    assert [r.getMessage() for r in caplog.records if r.levelname == "WARNING"] == [second.error]


def test_a_short_last_chunk_is_not_taken_for_degrees(predict, monkeypatch):
    points = np.r_[strip().points[:100], [[1, 1, 0], [1.01, 1, 20]]]
    village.write(Path("in/a.las"), pc.io.Scan(points))
    monkeypatch.setattr(source, "_CHUNK_POINTS", 100)
    assert predict()["done"] == ["a.las"]


def test_a_rerun_skips_only_the_same_work(predict, tiles):
    write("a.laz", slice(500))
    first = predict()["results"]
    tiles.clear()
    assert predict()["results"] == [first[0] | {"skipped": True}]

    other = copy.deepcopy(village.model())
    next(other.network.parameters()).data += 0.01
    other.save("other")
    before = outputs()
    for options in ("--model other", "--keep 7", "--field guess", "--units ft"):
        assert "exists already" in predict(options)["failed"][0]["error"]
    assert (tiles, outputs()) == ([], before)

    write("a.laz", slice(600))
    assert predict()["status"] == 1
    assert predict("--overwrite")["done"] == ["a.laz"]
    Path("out/a.laz").write_text("edited by hand")
    assert predict()["status"] == 1


def test_outputs_inside_the_input_folder_are_not_taken_for_inputs(predict):
    write("a.laz", slice(500))
    assert predict("--out in/labelled")["done"] == ["a.laz"]
    assert [each["skipped"] for each in predict("--out in/labelled")["results"]] == [True]


def test_an_input_that_changes_meanwhile_gets_no_output(predict, monkeypatch):
    write("a.laz", slice(500))
    label = tiled_network.TiledNetwork.run

    def replacing_the_input(*arguments, **options):
        write("a.laz", slice(500, 1000))
        return label(*arguments, **options)

    monkeypatch.setattr(tiled_network.TiledNetwork, "run", replacing_the_input)
    assert "changed while" in predict()["failed"][0]["error"]
    assert outputs() == {}


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply"])
def test_a_full_disk_leaves_no_output(predict, suffix):
    write(f"a{suffix}", slice(3000))
    predict("--out first")
    with files_limited_to(5000):
        (failure,) = predict()["failed"]
    assert failure["error"].endswith(f"{Path('out', 'a' + suffix)}: file too large")
    assert outputs() == {}


def test_a_full_temporary_folder_is_named(predict, monkeypatch):
    write("a.laz", slice(3000))
    monkeypatch.setattr(disk_array, "_BYTES_KEPT_IN_MEMORY", 1)
    with files_limited_to(5000):
        assert "TMPDIR" in predict()["failed"][0]["error"]


KILLED_BEFORE_THE_SECOND_RENAME = """
import os, pathlib, signal
from pointcarlo.cli import main

replace = pathlib.Path.replace
def replace_or_die(self, target):
    if target.name == "b.laz":
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
pathlib.Path.replace = replace_or_die
main("predict in --model model --out out --keep none".split())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_and_shards_end_as_one_run_does(predict):
    write_thirds()
    predict("--out whole")
    killed = subprocess.run([sys.executable, "-c", KILLED_BEFORE_THE_SECOND_RENAME], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert [name for name in outputs() if not name.endswith(".part")] == ["a.laz"]
    assert predict()["done"] == ["b.laz", "c.laz"]
    assert outputs() == outputs("whole")

    shares = [predict(f"--out parts --shard {number}/4")["done"] for number in (4, 2, 3, 1)]
    assert shares == [["c.laz"], ["a.laz"], ["b.laz"], []]
    assert outputs("parts") == outputs("whole")


def test_an_output_that_another_run_is_writing_is_refused(predict, monkeypatch):
    source, blocks, errors = write("a.laz", slice(500)), tiled_network.TiledNetwork.run, []

    def with_a_rival(*arguments):
        monkeypatch.setattr(tiled_network.TiledNetwork, "run", blocks)
        errors.append(pc.predict_files("in", out="out", model="model", field="rival")[0].error)
        with pytest.raises(ValueError, match="another run is writing it"):
            pc.predict(source, out="out/a.laz", model="model", overwrite=True)
        return blocks(*arguments)

    monkeypatch.setattr(tiled_network.TiledNetwork, "run", with_a_rival)
    assert predict("--field first")["done"] == ["a.laz"]
    assert "another run is writing it" in errors[0]
    assert pc.io.read("out/a.laz").fields.keys() & {"first", "rival"} == {"first"}
    assert outputs().keys() == {"a.laz"}


def test_an_output_named_as_another_kind_of_file_is_refused(predict):
    write("a.laz", slice(500))
    assert "extension is not one that can be written" in predict("--out terrain.TIF")["error"]
    assert not Path("terrain.TIF").exists()
    assert predict("--out labelled.v2")["done"] == ["a.laz"]


def test_earlier_outputs_are_no_inputs_unless_their_folder_is_named(predict):
    write("deep/a.laz", slice(500))
    predict("--out in/first")
    assert predict("--out in/second")["done"] == ["a.laz"]
    assert sum(pc.evaluate("in", model="model").counts.values()) == 500
    assert sum(pc.evaluate("in/first", model="model").counts.values()) == 500


def test_a_file_that_finds_no_memory_fails_alone(predict, monkeypatch):
    write_thirds()
    run, sizes = tiled_network.TiledNetwork.run, iter([0, 2**60, 0])

    def allocating(*arguments):
        torch.empty(next(sizes), dtype=torch.uint8)
        return run(*arguments)

    monkeypatch.setattr(tiled_network.TiledNetwork, "run", allocating)
    result = predict("--separate")
    assert result["done"] == ["a.laz", "c.laz"]
    assert "not enough memory" in result["failed"][0]["error"]


def test_a_rerun_notices_separate_and_a_new_prj_file(predict):
    write("a.laz", slice(500), crs=None)
    predict()
    assert "exists already" in predict("--separate")["failed"][0]["error"]
    Path("in/a.prj").write_text(CRS(2263).to_wkt("WKT1_ESRI"))
    assert "exists already" in predict()["failed"][0]["error"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_takes_outputs_and_runs(predict, monkeypatch, code):
    pytest.importorskip("fcntl")
    source = write("a.laz", slice(2000))
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(code, "no locks")))
    with claimed(Path("out/a.laz")):  # as a job that was killed on another node leaves it
        assert predict()["done"] == ["a.laz"]
    assert pc.train("segment", source, out="run", **village.QUICK | {"levels": 1, "steps": 1})
