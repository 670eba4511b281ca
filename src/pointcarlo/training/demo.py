"""The whole job on simulated scans: train on one, then label, score and draw another."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointcarlo import io
from pointcarlo.classes import VEGETATION, Relabelling
from pointcarlo.device import Device
from pointcarlo.pictures.canvas import Projection, draw
from pointcarlo.pictures.colours import by_class, standard_styles
from pointcarlo.pictures.depth_buffer import Camera
from pointcarlo.pictures.page import write_picture
from pointcarlo.pictures.statistics import ValueSummary
from pointcarlo.pipeline.predict import predict
from pointcarlo.progress import Progress
from pointcarlo.tasks.scores import ConfusionMatrix, Scores
from pointcarlo.tasks.segment import TASK
from pointcarlo.training.simulate import simulate_scan
from pointcarlo.training.train import train

_MERGE = {3: VEGETATION, 4: VEGETATION}
_STYLES = standard_styles(Relabelling.of(_MERGE, ()))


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
            TASK.name,
            files.training,
            out=run,
            merge=_MERGE,
            units="m",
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
    result = predict(
        files.truth, model=model, out=files.labelled, overwrite=True, units="m", device=device
    )
    labels = result.labels
    assert labels is not None
    projection, panels = Projection(Camera(tilt=45, turn=20), metres=np.ones(3)), []
    for title, codes in {"True classes": truth, "Predicted classes": labels}.items():
        colouring = by_class(title, ValueSummary(codes, are_classes=True), _STYLES)
        panels.append(draw(scan.points, codes, colouring, projection, size=900))
    caption = f"A simulated scan of {len(scan):,} points that the model has not seen"
    write_picture(files.picture, panels, caption)
    matrix = ConfusionMatrix()
    matrix.add(truth, labels)
    return matrix.scores(model.classes.__getitem__), files
