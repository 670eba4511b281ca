"""The whole job on simulated scans: train on one, then label, score and draw another."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from pointcarlo import io
from pointcarlo.data._simulate import BUILDING, GROUND, VEGETATION, simulate_scan
from pointcarlo.inference import Scores, predict
from pointcarlo.inference._device import Device
from pointcarlo.inference._picture import draw_classes
from pointcarlo.inference._scores import Tally
from pointcarlo.inference._segment import Progress
from pointcarlo.training._train import train

_LEGEND = {
    GROUND: ("ground", "#d8c9a3"),
    VEGETATION: ("vegetation", "#1b7837"),
    BUILDING: ("building", "#d6402b"),
}


class DemoFiles(NamedTuple):
    training: Path
    truth: Path
    model: Path
    labelled: Path
    picture: Path


def run_demo(
    folder: Path, *, steps: int, seed: int, device: Device, progress: Progress | None
) -> tuple[Scores, DemoFiles]:
    # The prefix keeps a second run from replacing anything but the first one's files.
    names = ("training.laz", "truth.laz", "model.safetensors", "labelled.laz", "labelled.png")
    files = DemoFiles(*(folder / f"demo-{name}" for name in names))
    io.write(files.training, simulate_scan(2 * seed, side=200))
    scan = simulate_scan(2 * seed + 1, side=120)
    io.write(files.truth, scan)

    with tempfile.TemporaryDirectory() as run:
        model = train(
            "segment",
            files.training,
            out=run,
            merge={3: VEGETATION, 4: VEGETATION},
            spacing=0.6,
            width=16,
            steps=steps,
            batch_points=24_000,
            learning_rate=0.01,
            seed=seed,
            device=device,
            progress=progress,
        )
    model.save(files.model)

    truth = scan.fields["classification"]
    result = predict(files.truth, model=model, out=files.labelled, overwrite=True, device=device)
    labels = result.labels
    assert labels is not None
    panels = {"Simulated classes": truth, "Predicted classes": labels}
    draw_classes(files.picture, scan.points, panels, _LEGEND)
    tally = Tally()
    tally.add(truth, labels)
    return tally.scores(model.classes.__getitem__), files
