import json
import tomllib

import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.cli import main
from pointcarlo.tasks import task_named
from tests import village

pytestmark = pytest.mark.usefixtures("one_validation")


def with_values(seed):
    """In a large unit, far from zero, with gaps."""
    scan = village.scan(seed)
    values = 1e6 + 300.0 * (scan.fields["classification"] != 2)
    values[::5] = np.nan
    return pc.io.Scan(scan.points, scan.fields | {"mass": values})


def test_values_are_learnt_written_and_scored_in_their_own_unit(tmp_path, capsys):
    data, other = (village.write(tmp_path / f"{seed}.laz", with_values(seed)) for seed in (1, 2))
    options = village.QUICK | {"steps": 50, "learning_rate": 0.02, "levels": 1}
    model = pc.train("regress", data, out=tmp_path / "run", label_field="mass", **options)
    saved = tomllib.loads((tmp_path / "run/options.toml").read_text())
    assert saved["augment"] == ["thinning", "turn", "jitter", "missing-fields"]

    values = pc.predict(other, model=tmp_path / "run").values
    pc.predict_files(other, out=tmp_path / "out", model=model)
    written = pc.io.read(tmp_path / "out/2.laz").fields
    np.testing.assert_array_equal(written["predicted_mass"], values)
    np.testing.assert_array_equal(
        written["classification"], village.scan(2).fields["classification"]
    )

    errors, scores = values - written["mass"], pc.evaluate(other, model=model)
    assert scores.mae == pytest.approx(np.nanmean(np.abs(errors)))
    assert scores.rmse**2 == pytest.approx(np.nanmean(errors**2))
    assert 0.5 < scores.r2 == pytest.approx(1 - scores.rmse**2 / np.nanvar(written["mass"]))
    for flags in (["--per-file"], ["--json"]):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["evaluate", str(other), "--model", str(tmp_path / "run"), *flags])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["rmse"] == scores.rmse

    frozen = {"steps": 1, "learning_rate": 1e-12, "batch_points": 2000, "device": "cpu"}
    tuned = pc.train(
        "regress", other, out=tmp_path / "tuned", start_from=tmp_path / "run", **frozen
    )
    assert pc.evaluate(other, model=tuned).r2 > 0.5
    with pytest.raises(ValueError, match="keep does not apply"):
        pc.predict(other, model=model, keep=[7])


@pytest.mark.parametrize(("target", "other"), [("height", "r"), ("r", "Elevation")])
def test_a_field_may_be_named_as_a_coordinate_or_a_colour_could_be(tmp_path, target, other):
    scan = village.subset(village.scan(), slice(1500))
    scan.fields |= {target: scan.points[:, 2] - 100, other: scan.points[:, 0] % 3}
    data, options = village.write(tmp_path / "a.laz", scan), village.QUICK | {"levels": 1}
    model = pc.train(
        "regress", data, out=tmp_path / "run", label_field=target, inputs=other, **options
    )
    assert pc.evaluate(data, model=model).count == 1500
    pc.predict(data, model=model, out=tmp_path / "b.laz")
    assert f"predicted_{target}" in pc.io.read(tmp_path / "b.laz").fields


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "--label-field must name"),
        ({"label_field": "intensity"}, "the same for every"),
        ({"label_field": "mass", "ignore": [0]}, "ignore does not apply"),
        ({"label_field": "mass", "augment": "houses"}, "houses needs classes"),
        ({"label_field": "mass", "inputs": "mass"}, "cannot be an input"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, cause):
    data = village.write(tmp_path / "a.laz", with_values(1))
    with pytest.raises(ValueError, match=cause):
        pc.train("regress", data, out=tmp_path / "run", **village.QUICK | options)


def test_values_and_inputs_with_a_large_offset_keep_their_detail(tmp_path):
    """Near 3e8, as GPS times are, float32 has steps of 32."""
    scan = village.subset(village.scan(), slice(1500))
    detail = np.random.default_rng(0).random(1500)
    scan.fields |= {"time": 3e8 + detail, "later": 4e8 + 2 * detail}
    data, options = village.write(tmp_path / "a.laz", scan), village.QUICK | {"levels": 1}
    options |= {"steps": 40, "learning_rate": 0.03, "label_field": "later", "inputs": "time"}
    pc.train("regress", data, out=tmp_path / "run", **options)
    values = pc.predict(data, model=tmp_path / "run", out=tmp_path / "b.laz").values
    assert np.abs(values - scan.fields["later"]).mean() < 0.25
    np.testing.assert_array_equal(pc.io.read(tmp_path / "b.laz").fields["predicted_later"], values)
    assert pc.evaluate(data, model=tmp_path / "run").r2 > 0.7


@pytest.mark.parametrize("mark", [-9999, 65535, np.finfo(np.float32).min])
def test_a_mark_for_no_data_is_neither_learnt_nor_scored(tmp_path, mark):
    scan, models = village.subset(village.scan(), slice(1500)), []
    heights = (scan.points[:, 2] - 100).astype(np.float32)
    for name, gap in {"nan": np.nan, "marked": mark}.items():
        scan.fields["h"] = np.where(np.arange(1500) % 50, heights, np.float32(gap))
        data, options = village.write(tmp_path / f"{name}.laz", scan), village.QUICK | {"levels": 1}
        models.append(pc.train("regress", data, out=tmp_path / name, label_field="h", **options))
    assert models[0]._config.settings == models[1]._config.settings
    assert pc.evaluate(data, model=models[1]).count == 1470
    targets = task_named("regress").encode(models[1]._config, scan.fields["h"].astype(float))
    np.testing.assert_array_equal(np.isnan(targets), np.arange(1500) % 50 == 0)


@pytest.mark.parametrize("suffix", [".laz", ".ply"])
def test_withheld_points_keep_their_values(tmp_path, suffix):
    scan = village.subset(village.scan(), slice(1500))
    scan.fields |= {"h": np.float32(scan.points[:, 2]), "withheld": np.uint8(np.arange(1500) < 9)}
    data, options = village.write(tmp_path / f"a{suffix}", scan), village.QUICK | {"levels": 1}
    model = pc.train("regress", data, out=tmp_path / "run", label_field="h", **options)
    for name, expected in {"h": scan.fields["h"][:9], "new": np.nan}.items():
        values = pc.predict(data, model=model, out=tmp_path / f"{name}{suffix}", field=name).values
        written = pc.io.read(tmp_path / f"{name}{suffix}").fields[name]
        np.testing.assert_array_equal(written[:9], expected)
        np.testing.assert_array_equal(written[9:], values[9:])
