import json
import tomllib

import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.cli import main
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


@pytest.mark.parametrize("role", ["label_field", "inputs"])
def test_a_field_whose_detail_float32_loses_is_named(tmp_path, caplog, role):
    scan = village.subset(with_values(1), slice(1500))
    detail = np.linspace(0, 1, 1500)
    scan.fields |= {"fine": 1e3 + detail, "coarse": 3e8 + 100 * detail, "lost": 3e8 + detail}
    data = village.write(tmp_path / "a.laz", scan)

    def train(name):
        options = village.QUICK | {"levels": 1, "steps": 1, "label_field": "mass", role: name}
        pc.train("regress", data, out=tmp_path / name, **options)

    train("fine")
    assert "float32" not in caplog.text
    train("coarse")
    assert "field 'coarse' varies by" in caplog.text
    assert "steps of 32; subtract an offset" in caplog.text
    with pytest.raises(ValueError, match=r"'lost' is .* to the 7 digits of float32"):
        train("lost")
