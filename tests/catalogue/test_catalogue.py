import json
import logging

import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.catalogue.splits import (
    entries_in,
    entries_to_score,
    entries_to_train_on,
    hold_out_shapes,
)
from pointcarlo.training import loop
from tests import figures, village

pytestmark = pytest.mark.usefixtures("one_validation")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def write_table(path, kind, seed, delimiter, columns):
    scan = figures.scan(kind, seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = np.column_stack([scan.points, *scan.fields.values()])
    np.savetxt(path, table[:, :columns], "%.6f", delimiter)


def places(entries):
    return [(entry.path.stem, entry.category, entry.split) for entry in entries]


def test_folders_give_categories_and_splits(tmp_path):
    for name in ("cup/Train/a", "cup/test/deep/b", "val/mug/c", "mug/d"):
        write(tmp_path / f"{name}.ply")
    training, validation = entries_to_train_on(tmp_path, None)
    assert places(training) == [("a", "cup", "train"), ("d", "mug", None)]
    assert places(validation) == [("c", "mug", "validation")]
    assert places(entries_to_score(tmp_path, None)) == [("b", "cup", "test")]
    assert len(entries_to_score(tmp_path, "all")) == 4
    assert places(entries_to_score(tmp_path / "cup/Train", None)) == [("a", "cup", None)]
    with pytest.raises(ValueError, match="no test split"):
        entries_to_score(tmp_path / "mug", "test")


def test_a_tenth_of_each_category_is_held_out_but_never_its_only_shape(tmp_path):
    for category, count in {"one": 1, "few": 3, "many": 40}.items():
        for number in range(count):
            write(tmp_path / category / f"{number}.ply")
    training, held_out = hold_out_shapes(entries_in(tmp_path))
    assert [entry.category for entry in held_out] == ["few"] + 4 * ["many"]
    assert sorted(e.path for e in training + held_out) == sorted(tmp_path.glob("*/*"))
    with pytest.raises(ValueError, match="two shapes"):
        hold_out_shapes(entries_in(tmp_path / "one"))


def test_modelnet(tmp_path):
    data, names = tmp_path / "data", ["stand", "night_stand"]
    write(data / "modelnet40_shape_names.txt", "\n".join(names))
    for split, numbers in {"train": (1, 2), "test": (3,)}.items():
        ids = [(name, number, f"{name}_000{number}") for name in names for number in numbers]
        lines = "".join(f"{shape} \r\n\r\n" for *_, shape in ids)
        write(data / f"modelnet40_{split}.txt", "\ufeff" + lines)
        for name, number, shape in ids:
            write_table(data / name / f"{shape}.txt", "ball", number, ",", 6)
    model = pc.train("classify", data, out=tmp_path / "run", sampling="lambert", **figures.QUICK)
    assert model.classes == {0: "night_stand", 1: "stand"}
    assert pc.evaluate(data, model=model).counts == {0: 1, 1: 1}
    (data / "stand" / "stand_0003.txt").unlink()
    with pytest.raises(ValueError, match=r"modelnet40_test\.txt: it lists .*stand_0003"):
        entries_in(data)


def test_shapenet(tmp_path):
    data = tmp_path / "shape_data"
    write(data / "synsetoffset2category.txt", "Ball\t0269\nBox\t0277\n")
    for seed, split in enumerate(["train", "val", "test"]):
        listed = [f"shape_data/{synset}/{split}" for synset in ("0269", "0277")]
        write(data / f"train_test_split/shuffled_{split}_file_list.json", json.dumps(listed))
        for name, kind in zip(listed, ["ball", "box"], strict=True):
            write_table(tmp_path / f"{name}.txt", kind, seed, " ", 7)
    assert [entry.path.stem for entry in entries_to_train_on(data, None)[1]] == ["val", "val"]
    model = pc.train("parts", data, out=tmp_path / "run", network="MCSeg", **figures.QUICK)
    assert model.parts == {"Ball": [1, 2], "Box": [1, 64]}
    assert sum(pc.evaluate(data, model=model).categories["Box"].counts.values()) == 200
    write(data / "train_test_split/shuffled_val_file_list.json", "{")
    with pytest.raises(ValueError, match=r"shuffled_val_file_list\.json: it is not a JSON list"):
        entries_in(data)


def write_converted(data, room, points, codes):
    data.mkdir(exist_ok=True)
    colours = np.full((len(points), 4), 51)
    for kind, array in {"pos": points, "labels": codes, "colors": colours}.items():
        np.save(data / f"{room}_{kind}.npy", array)
    write(data / "rooms.txt", "\n".join(file.name[:-8] for file in data.glob("*_pos.npy")))


def write_downloaded(data, room, points, codes):
    folder = data / "scans" / room
    colours = dict.fromkeys(("red", "green", "blue"), np.full(len(points), 0.2))
    pc.io.write(folder / f"{room}_vh_clean_2.ply", pc.io.Scan(points, colours))
    segments = {"segIndices": (100 + codes).tolist()}
    write(folder / f"{room}_vh_clean_2.0.010000.segs.json", json.dumps(segments))
    words = {"carpet": 102, "fridge": 117, "cat": 100}
    groups = [{"label": word, "segments": [segment]} for word, segment in words.items()]
    write(folder / f"{room}.aggregation.json", json.dumps({"segGroups": groups}))
    kinds = {"raw_category": "nyu40class", "carpet": "floor", "fridge": "refridgerator"}
    rows = [f"1\t{word}\t\t\t\t\t\t{kind}\n" for word, kind in kinds.items()]
    write(data / "scannetv2-labels.combined.tsv", "".join(rows))


@pytest.mark.parametrize(
    ("write_room", "network"), [(write_converted, "UNet"), (write_downloaded, "MCSegScanNet")]
)
def test_scannet(tmp_path, write_room, network):
    data = tmp_path / "scannet"
    for seed, split in enumerate(["train", "val"]):
        scan = village.scan(seed, side=20)
        codes = np.select([scan.fields["classification"] == c for c in (2, 64)], [2, 17], 0)
        write_room(data, f"scene000{seed}_00", scan.points / 10, codes)
        write(data / f"scannet_{split}.txt", f"scene000{seed}_00\n")
    options = {"network": network, "width": 2, "steps": 1, "batch_points": 1000, "device": "cpu"}
    model = pc.train("segment", data, out=tmp_path / "run", **options)
    scores = pc.evaluate(data, model=model)
    assert model.classes == scores.classes == {2: "floor", 17: "refrigerator"}
    assert scores.counts == {2: np.sum(codes == 2), 17: np.sum(codes == 17)}
    np.testing.assert_allclose(entries_in(data)[0].open(None).scan.fields["red"], 0.2, 1e-6)


def test_scannets_table_is_read_by_its_header_and_missing_words_are_named(tmp_path, caplog):
    caplog.set_level(logging.INFO, "pointcarlo")
    write_downloaded(tmp_path, "room", np.eye(3), np.array([2, 17, 0]))
    table = tmp_path / "scannetv2-labels.combined.tsv"
    write(table, "NYU40class\traw_category\r\n  \r\nfloor \t carpet\r\nrefridgerator\tfridge")
    labels = entries_in(tmp_path)[0].open(None).scan.fields["label"]
    np.testing.assert_array_equal(labels, [2, 17, np.nan])
    assert "lacks 'cat'" in caplog.text
    write(table, "raw_category;nyu40class\ncarpet;floor")
    with pytest.raises(ValueError, match=r"combined\.tsv: it is not a tab-separated table"):
        entries_in(tmp_path)


def test_the_floor_of_a_room_stays_level_in_training(tmp_path, monkeypatch):
    def step(network, optimizer, batch, *_, **__):
        assert batch.points[:, 2].abs().max() < 0.1
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "train_step", step)
    points = np.random.default_rng(0).uniform(0, [20, 20, 0], (2000, 3))
    write_converted(tmp_path / "data", "room", points, 1 + np.arange(2000) % 2)
    with pytest.raises(KeyboardInterrupt):
        pc.train("segment", tmp_path / "data", out=tmp_path / "run", spacing=0.2, device="cpu")
