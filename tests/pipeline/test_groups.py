"""Many small adjacent files."""

from pathlib import Path

import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.io.formats.las import chunks
from pointcarlo.pipeline.paths import claimed
from pointcarlo.pipeline.steps import tiled_network
from pointcarlo.survey import groups
from tests import village
from tests.io.test_codec_pool import running
from tests.pipeline.test_survey import field, outputs, strip, tiles, write  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*LAS stores coordinates as integers")
FILES = 12


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """The rows of the strip that each file has."""
    monkeypatch.chdir(tmp_path)
    numbers = ((strip().points[:, 0] + 128) // 20).clip(0, FILES - 1)
    parts = {f"{number:02}.laz": numbers == number for number in range(FILES)}
    for name, rows in parts.items():
        write(name, rows)
    yield parts
    assert not running()


def label(out="out", **options):
    results = pc.predict_files(
        "in", out=out, model=village.model(), device="cpu", keep="none", **options
    )
    return {result.input.name: result.error for result in results if result.error}


def joined(parts, name):
    values = np.zeros(len(strip()))
    for file, rows in parts.items():
        values[rows] = field(Path("out", file), name)
    return values


@pytest.mark.parametrize("share", [1, 0.6])
def test_they_get_the_labels_and_heights_of_one_file(share, parts, tiles, monkeypatch):  # noqa: F811
    whole = pc.predict(strip(), model=village.model(), height=True, keep="none", device="cpu")
    monkeypatch.setattr(groups, "_GROUP_POINTS", share * len(strip()))
    tiles.clear()
    assert not label(height="above", confidence="trust")
    assert tiles == [len(strip())] if share == 1 else len(tiles) == 2
    assert np.mean(joined(parts, "classification") == whole.labels) >= 0.999
    np.testing.assert_allclose(joined(parts, "trust"), whole.confidence, atol=0.02)
    assert np.mean(abs(joined(parts, "above") - whole.height) < 0.01) > 0.99


def test_shards_and_reruns_give_the_same_bytes(parts, monkeypatch):
    monkeypatch.setattr(groups, "_GROUP_POINTS", 0.7 * len(strip()))
    label("whole", confidence="trust")
    label(shard=(2, 3), confidence="trust")
    assert len(outputs()) == FILES // 3
    label(confidence="trust")
    assert outputs() == outputs("whole")


def test_a_damaged_one_fails_alone_and_its_neighbours_tell(parts, caplog, monkeypatch):
    monkeypatch.setattr(chunks, "_POINTS_THAT_TEST_THE_HEADER", 1)
    damaged = Path("in/05.laz")
    data = damaged.read_bytes()
    damaged.write_bytes(data[:-1500] + bytes([255]) * 1400 + data[-100:])
    with caplog.at_level("INFO", "pointcarlo"):
        assert label().keys() == {"05.laz"}
    assert len(outputs()) == FILES - 1
    assert f"{Path('in/04.laz')}: it is labelled without an adjacent file: {damaged}" in caplog.text


def test_outputs_that_exist_or_that_another_run_is_writing_are_refused(parts):
    with claimed(Path("out/03.laz")):
        Path("out/07.laz").write_text("mine")
        errors = label()
    assert errors.keys() == {"03.laz", "07.laz"}
    assert "another run is writing it" in errors["03.laz"]
    assert outputs()["07.laz"] == b"mine"
    assert len(outputs()) == FILES - 1


def test_a_group_that_fails_is_labelled_file_by_file(parts, monkeypatch):
    expected, run = (
        pc.predict(strip(), model=village.model(), keep="none"),
        tiled_network.TiledNetwork.run_tile,
    )

    def in_little_memory(self, points, *others):
        if len(points) == len(strip()):
            raise MemoryError
        return run(self, points, *others)

    monkeypatch.setattr(tiled_network.TiledNetwork, "run_tile", in_little_memory)
    assert not label(confidence="trust")
    np.testing.assert_allclose(joined(parts, "trust"), expected.confidence, atol=0.02)


def test_they_are_scored_as_a_group_and_each_gets_its_own_scores(parts, tiles):  # noqa: F811
    scores = pc.evaluate("in", model=village.model(), per_file=True, device="cpu")
    assert tiles == [len(strip())]
    sizes = {file.name: each.confusion.sum() for file, each in scores.files.items()}
    assert sizes == {name: rows.sum() for name, rows in parts.items()}


def test_files_that_a_twin_run_has_finished_meanwhile_are_skipped(parts):
    twin = []

    def start_twin(_):
        twin.extend([] if twin else [label()])

    assert not label(on_result=start_twin)
    assert all("another run is writing it" in error for error in twin[0].values())
    assert len(outputs()) == FILES
