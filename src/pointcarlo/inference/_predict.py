"""Labelling one file or scan."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointcarlo.checkpoint import Model
from pointcarlo.data._files import Columns, Source
from pointcarlo.inference._device import Device
from pointcarlo.inference._segment import Progress, Segmenter
from pointcarlo.io import FileError, Scan
from pointcarlo.io._errors import PathName
from pointcarlo.io._labels import check_label_output, write_labels


@dataclass(frozen=True, eq=False)
class Prediction:
    """One entry per input point, in input order.

    Attributes:
        labels: int32 class codes.
        labelled: False for points without a finite position, whose label is -1.
    """

    labels: np.ndarray
    labelled: np.ndarray


def predict(
    source: PathName | Scan,
    *,
    model: Model | PathName,
    out: PathName | None = None,
    field: str = "classification",
    overwrite: bool = False,
    tile_size: float | None = None,
    columns: Columns = None,
    device: Device = None,
    progress: Progress | None = None,
) -> Prediction:
    """Label every point of a file or a scan.

    Args:
        model: A model, its file or its run folder.
        out: Where to write a copy of the source file, with the labels in `field`.
        overwrite: Whether an existing `out` is replaced. The source never is.
        tile_size: The longest side of a tile in metres. By default, the point count decides.
        columns: Column names for a file without a header, as in `io.read`.
        device: "cpu", "cuda" or "cuda:N". The default is the GPU where there is one.
        progress: Called now and then with the fraction done and a line of text.
    """
    segmenter = Segmenter(model, device, tile_size)
    if out is None:
        return _predict(segmenter, Source(source, columns), progress)
    if isinstance(source, Scan):
        raise TypeError("out needs a file as the source; io.write saves a scan")

    check_label_output(source, out, field=field, codes=segmenter.description.codes)
    if Path(out).exists() and not overwrite:
        raise FileError(out, "it exists already; choose another name, or --overwrite it")
    opened = Source(source, columns)
    result = _predict(segmenter, opened, progress)
    notes = write_labels(
        source, out, result.labels, field=field, labelled=result.labelled, columns=columns
    )
    for note in notes:
        opened.note(note)
    return result


def _predict(segmenter: Segmenter, source: Source, progress: Progress | None) -> Prediction:
    labels = np.full(len(source.finite), -1, np.int32)
    labels[source.finite] = segmenter.label(source, progress)
    return Prediction(labels, source.finite)
