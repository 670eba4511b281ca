from dataclasses import replace

import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.catalogue.source import Source
from pointcarlo.shapes.reader import ShapeReader
from pointcarlo.tasks import task_named
from tests import figures, village


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return figures.write_folder(tmp_path_factory.mktemp("shapes"))


def shape(category, labels):
    scan = pc.io.Scan(np.zeros((len(labels), 3)), {"label": labels})
    return ShapeReader(9, label_fields=("label",)).read(Source(scan), category)


def test_each_task_is_learnt(data):
    assert pc.evaluate(data, model=figures.model("classify")).recall == {0: 1, 1: 1}
    assert pc.evaluate(data, model=figures.model("parts")).accuracy > 0.9
    assert pc.evaluate(data, model=figures.model("normals")).mean_angle < 25


def test_part_scores_by_hand():
    truth = [shape("ball", [1, 1, 2, 2]), shape("ball", [1, 1]), shape("box", [1, 64, np.nan])]
    predicted = [np.array([1, 1, 1, 2]), np.array([1, 1]), np.array([1, 1, 1])]
    scores = task_named("parts").score(figures.model("parts")._config, truth, predicted)
    assert scores.shape_iou["ball"].tolist() == pytest.approx([(2 / 3 + 1 / 2) / 2, 1])
    assert scores.instance_iou == pytest.approx((7 / 12 + 1 + 1 / 4) / 3)
    assert scores.accuracy == pytest.approx((5 / 6 + 1 / 2) / 2)


def test_angles_by_hand():
    up = np.float32([[0, 0, 1], [0, 0, 1], [0, 0, 1], [0, 0, 0]])
    predicted = np.float32([[0, 0, 1], [1, 0, 0], [0, 0, -1], [1, 0, 0]])
    scores = task_named("normals").score(
        None, [shape("", [0] * 4)._replace(normals=up)], [predicted]
    )
    assert (scores.mean_angle, scores.mean_unsigned_angle) == pytest.approx((90, 30))


def test_a_protocol_scores_the_points_that_its_seed_keeps(data, tmp_path):
    def count(protocol, seed=0):
        scores = pc.evaluate(data, model=figures.model("parts"), protocol=protocol, seed=seed)
        return sum(scores.categories["ball"].counts.values())

    assert count("uniform") == 260 + 300 > count("split") == count("split") != count("split", 1)
    scene = village.write(tmp_path / "a.laz")
    whole, thinned = (
        pc.evaluate(scene, model=village.model(), protocol=name) for name in ("uniform", "gradient")
    )
    assert 0 < thinned.confusion.sum() < whole.confusion.sum()
    assert thinned.accuracy > 0.9


def test_every_point_of_a_large_shape_gets_its_part_in_any_unit(tmp_path):
    scan = figures.scan("box", size=1000)
    moved = replace(scan, points=scan.points * 1000 + 6e6)
    moved.points[5] = np.nan
    source = village.write(tmp_path / "box" / "test" / "a.ply", moved)
    labels = pc.predict(source, model=figures.model("parts"), out=tmp_path / "out.ply").labels
    assert labels[5] == -1
    assert set(labels) == {-1, 1, 64}
    assert np.mean(labels == scan.fields["label"]) > 0.9
    written = pc.io.read(tmp_path / "out.ply").fields["label"]
    np.testing.assert_array_equal(np.delete(written, 5), np.delete(labels, 5))


def test_normals_are_written_beside_the_other_fields(tmp_path):
    scan = figures.scan("ball")
    source = village.write(tmp_path / "a.ply", replace(scan, fields={"kept": np.arange(200)}))
    normals = pc.predict(source, model=figures.model("normals"), out=tmp_path / "b.ply").normals
    fields = pc.io.read(tmp_path / "b.ply").fields
    np.testing.assert_array_equal(np.stack([fields[f"n{axis}"] for axis in "xyz"], 1), normals)
    np.testing.assert_array_equal(fields["kept"], np.arange(200))
    assert (normals * scan.points).sum(axis=1).mean() > 0.9
    with pytest.raises(ValueError, match="never overwritten"):
        pc.predict(source, model=figures.model("normals"), out=source, overwrite=True)


def test_a_mesh_is_classified_and_its_vertices_are_labelled():
    probabilities = pc.predict(figures.CUBE, model=figures.model("classify")).probabilities
    assert list(probabilities) == ["box", "ball"]
    assert sum(probabilities.values()) == pytest.approx(1)
    labels = pc.predict(figures.CUBE, model=figures.model("parts"), category="box").labels
    assert labels.tolist() == 4 * [1] + 4 * [64]


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("parts", {}, "one of: ball, box"),
        ("parts", {"category": "cup"}, "one of: ball, box"),
        ("classify", {"out": "a.ply"}, "out does not apply"),
        ("normals", {"tile_size": 3}, "tile_size does not apply"),
    ],
)
def test_a_mistake_in_predicting_is_named(task, options, cause):
    with pytest.raises(ValueError, match=cause):
        pc.predict(figures.scan("ball"), model=figures.model(task), **options)


def test_a_mistake_in_scoring_is_named(tmp_path):
    village.write(tmp_path / "cup" / "a.ply", figures.scan("ball"))
    with pytest.raises(ValueError, match=r"a\.ply: its folder makes it a 'cup'"):
        pc.evaluate(tmp_path, model=figures.model("classify"))
    with pytest.raises(ValueError, match="ignore is for segment"):
        pc.evaluate(tmp_path, model=figures.model("parts"), ignore=[1])
    with pytest.raises(ValueError, match="one of uniform"):
        pc.evaluate(tmp_path, model=figures.model("parts"), protocol="even")
