import numpy as np
import pytest
import torch

import pointcarlo as pc
from tests import village


def test_crops_are_the_same_in_any_process_and_feed_a_network(tmp_path, real_device):
    data = village.write(tmp_path / "a.laz")
    crops = pc.data.SceneCrops(data, spacing=0.8, batch_points=3000, ignore=[5])
    assert (crops.classes, len(crops)) == ([2, 64], -(-len(village.scan()) // 3000))
    loader = torch.utils.data.DataLoader(
        crops, None, num_workers=1, pin_memory=real_device.type == "cuda"
    )
    for here, there in zip(crops, loader, strict=True):
        assert torch.equal(here.clouds.points, there.clouds.points)
        assert torch.equal(here.targets, there.targets)
    batch = crops[10**9].to(real_device, non_blocking=True)
    assert set(batch.targets.tolist()) == {-100, 0, 1}
    network = pc.models.UNet(crops.in_channels, 2, width=2).to(real_device)
    assert network(batch.features, batch.clouds).shape == (len(batch.targets), 2)


def test_a_set_has_no_target_but_its_allowed_classes(tmp_path):
    scan = village.scan()
    scan.fields["classification"][scan.fields["classification"] != 2] = 100
    options = {"spacing": 0.8, "batch_points": 3000, "either": {100: [5, 6]}, "augment": False}
    crops = pc.data.SceneCrops(village.write(tmp_path / "a.laz", scan), **options)
    rows = np.unique(torch.cat([crops[0].targets[:, None], crops[0].allowed], dim=1), axis=0)
    assert (crops.classes, rows.tolist()) == ([2, 5, 6], [[-100, 0, 1, 1], [0, 1, 0, 0]])


def test_unlabelled_files_give_crops_that_carry_further_fields_unchanged(tmp_path):
    scan = village.scan()
    ids = 2**40 + np.arange(len(scan))
    fields = {"instance": ids, "time": 3e8 + np.arange(len(scan)) / 7}
    village.write(tmp_path / "raw/a.npz", pc.io.Scan(scan.points, fields))
    options = {"spacing": 0.8, "batch_points": 3000, "fields": "instance,time"}
    crops = pc.data.SceneCrops(tmp_path / "raw", augment=False, **options)
    batch = crops[0].to("cpu")
    rows = batch.fields["instance"].numpy() - 2**40
    np.testing.assert_array_equal(batch.fields["time"], fields["time"][rows])
    first = (batch.clouds.batch == 0).numpy()
    assert (
        np.ptp(scan.points[rows[first]] - batch.clouds.points[first].numpy(), axis=0).max() < 1e-4
    )
    assert (crops.classes, set(batch.targets.tolist())) == ([], {-100})

    # Beside a labelled file, both give crops, and no simulated point gets another's id.
    scan.fields |= {name: -values for name, values in fields.items()}
    village.write(tmp_path / "raw/b.npz", pc.io.Scan(scan.points + 500, scan.fields))
    batches = [pc.data.SceneCrops(tmp_path / "raw", **options)[n] for n in range(4)]
    ids, targets = (
        torch.cat(each)
        for each in zip(*((b.fields["instance"], b.targets) for b in batches), strict=True)
    )
    assert set(targets[ids > 0].tolist()) == {-100}
    known = (ids < 0) & (targets >= 0)
    truth = scan.fields["classification"][-ids[known] - 2**40]
    np.testing.assert_array_equal(np.take([2, 5, 64], targets[known]), truth)
    assert known.any()


@pytest.mark.usefixtures("one_validation")
@pytest.mark.parametrize("labelled", [True, False])
def test_a_network_from_ones_own_loop_becomes_a_model(tmp_path, labelled):
    scan = village.subset(village.scan(), slice(None, None, 3))
    data = village.write(tmp_path / "a.laz", scan)
    source = data if labelled else village.write(tmp_path / "raw.laz", pc.io.Scan(scan.points))
    crops = pc.data.SceneCrops(source, spacing=0.8, batch_points=2000)
    arguments = {"width": 4, "spacings": [0.8, 1.6]}
    network = pc.models.UNet(crops.in_channels, 3 if labelled else 7, **arguments)
    for wrong, cause in [({"width": 6}, "weights do not fit"), ({"spacings": [1, 3]}, "differ")]:
        with pytest.raises(ValueError, match=cause):
            crops.as_model(network, **arguments | wrong)
    crops.as_model(pc.nn.Graphed(network), **arguments).save(tmp_path / "model")
    assert network.training
    if labelled:
        result = pc.predict(data, model=tmp_path / "model", embeddings=True, keep="none")
        best = network.head[-1](torch.from_numpy(result.embeddings)).argmax(dim=1)
        assert np.mean(np.take(crops.classes, best) == result.labels) > 0.999
    else:
        with pytest.raises(ValueError, match="no classes yet"):
            pc.predict(data, model=tmp_path / "model")
    frozen = {"steps": 1, "learning_rate": 1e-12, "batch_points": 1000, "device": "cpu"}
    tuned = pc.train("segment", data, out=tmp_path / "run", start_from=tmp_path / "model", **frozen)
    assert list(tuned.classes) == [2, 5, 64]
    torch.testing.assert_close(*(next(n.parameters()) for n in (tuned.network, network)))
