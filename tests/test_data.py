import numpy as np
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
