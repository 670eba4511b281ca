"""Small simulated scans, and one model trained on them, for tests of the whole pipeline."""

import copy
from functools import cache

import numpy as np
import pytest

import pointcarlo as pc
from pointcarlo.training import crops
from pointcarlo.training.simulate import simulate_scan
from tests import trained

QUICK = {"spacing": 0.8, "width": 8, "steps": 2, "batch_points": 2000, "device": "cpu"}
_simulated = cache(simulate_scan)


def scan(seed=1, side=40.0):
    """Ground is 2, vegetation 5, and buildings have a code outside the standard's: 64."""
    simulated = copy.deepcopy(_simulated(seed, side))
    codes = simulated.fields["classification"]
    codes[codes == 6] = 64
    return simulated


def strip(width):
    """240 m long, from a small scan and its mirror image, which is quicker than a large scan."""
    whole = scan(3, side=80)
    part = subset(whole, np.flatnonzero(whole.points[:, 1] < width)[::2])
    joined = subset(part, np.tile(np.arange(len(part)), 3))
    x = part.points[:, 0]
    joined.points[:, 0] = np.r_[x, 160 - x, 160 + x]
    return joined


def subset(whole, rows):
    return pc.io.Scan(whole.points[rows], {name: v[rows] for name, v in whole.fields.items()})


def write(path, contents=None):
    pc.io.write(path, scan() if contents is None else contents)
    return path


@trained.once
def model():
    return train()


def train(**given):
    """Trained on small, dense crops with little augmentation but slopes, so that few steps do."""
    options = QUICK | {"width": 16, "steps": 45, "batch_points": 5000, "learning_rate": 0.02}
    options["augment"] = "turn,stretch,terrain,jitter,missing-fields"
    options["ground"] = "plain"  # in one pass, with the network's own labels
    options |= {"merge": {3: 5, 4: 5}, "ignore": [7], **given}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crops, "_MIN_RADIUS", 20)
        return trained.train(
            "segment", lambda folder: write(folder / "village.laz", scan(0, side=100)), **options
        )
