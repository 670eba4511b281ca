"""Training and labelling with more levels than the default."""

import tomllib

import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.training.augment import DEEP_KINDS
from pointcarlo.training.simulate import simulate_scan
from tests import village
from tests.figures import same_weights

pytestmark = pytest.mark.usefixtures("one_validation")
OPTIONS = village.QUICK | {"levels": 6, "width": 16, "heights": "none", "optimizer": "muon"}


def test_a_deep_run_gets_landforms_and_resumes_to_the_same_weights(tmp_path, monkeypatch):
    data = village.write(tmp_path / "a.laz", simulate_scan(1, side=40))
    options = OPTIONS | {"class_weights": "2=0.5, 6=3", "arguments": {"upright": True}}
    whole = pc.train("segment", data, out=tmp_path / "whole", **options)
    saved = tomllib.loads((tmp_path / "whole/options.toml").read_text())
    assert saved["augment"] == [
        k for k in DEEP_KINDS if k not in ("water", "bridges", "wires", "clutter")
    ]
    assert saved["class_weights"] == {"2": 0.5, "6": 3}
    assert len(whole.network.spacings) == 6
    assert (whole._config.scenes.margin, whole._config.scenes.context) == (32, 128)

    def stop(fraction, text):
        if text.startswith("step 2"):
            raise KeyboardInterrupt

    monkeypatch.setattr("pointcarlo.training.loop._SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        pc.train("segment", data, out=tmp_path / "cut", progress=stop, **options)
    assert same_weights(
        whole, pc.train("segment", data, out=tmp_path / "cut", resume=True, device="cpu")
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"class_weights": {9: 2}}, "class_weights names 9, which is not among"),
        ({"class_weights": "2=much"}, "codes and weights such as 7=4,9=2"),
        ({"class_weights": "2=-1"}, "class_weights must be a number from"),
        ({"augment": "halls"}, "halls needs points of class 2 and 6"),
    ],
)
def test_unfit_weights_and_kinds_are_refused_before_anything_is_written(tmp_path, given, message):
    with pytest.raises(ValueError, match=message):
        pc.train(
            "segment", village.write(tmp_path / "a.laz"), out=tmp_path / "run", **OPTIONS | given
        )
    assert not (tmp_path / "run").exists()


def test_crops_run_on_into_adjacent_files_only_for_a_deep_network(tmp_path):
    scan = village.scan()
    is_west = scan.points[:, 0] < np.median(scan.points[:, 0])
    scan.fields["classification"] = np.where(is_west, 20, 21).astype(np.uint8)
    for name, rows in (("west", is_west), ("east", ~is_west)):
        village.write(tmp_path / f"{name}.laz", village.subset(scan, rows))
    for levels in (4, 5):
        crops = pc.data.SceneCrops(tmp_path, spacing=0.8, levels=levels, batch_points=4000)[0]
        first = crops.targets[(crops.clouds.batch == 0) & (crops.targets >= 0)]
        assert len(first.unique()) == levels - 3
