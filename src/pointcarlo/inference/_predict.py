"""Applying a model to one file or scan."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pointcarlo.checkpoint import Model, load
from pointcarlo.data._catalogue import folders_above
from pointcarlo.data._files import Columns, Source
from pointcarlo.data._shapes import SPARE_POINTS, ShapeReader, in_unit_box
from pointcarlo.inference._device import Device
from pointcarlo.inference._segment import Progress, Segmenter
from pointcarlo.inference._shapes import ShapeRunner
from pointcarlo.io import FileError, Scan
from pointcarlo.io._errors import PathName
from pointcarlo.io._fields import NORMALS
from pointcarlo.io._formats import output_format_of, write_with_notes
from pointcarlo.io._labels import check_label_output, write_labels

_DISTANCES_AT_ONCE = 2**24


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction:
    """Arrays have one row per input point, in input order. What a task does not give is None.

    Attributes:
        labelled: False for points without a finite position.
        labels: For "segment" and "parts": int32 class codes, and -1 where not `labelled`.
        normals: For "normals": float32 unit vectors [N, 3], and NaN where not `labelled`.
        probabilities: For "classify": each class's probability by name, the likeliest first.
    """

    labelled: np.ndarray
    labels: np.ndarray | None = None
    normals: np.ndarray | None = None
    probabilities: dict[str, float] | None = None


def predict(
    source: PathName | Scan,
    *,
    model: Model | PathName,
    out: PathName | None = None,
    field: str | None = None,
    overwrite: bool = False,
    category: str | None = None,
    tile_size: float | None = None,
    columns: Columns = None,
    device: Device = None,
    progress: Progress | None = None,
) -> Prediction:
    """Give every point of a file or a scan a label or a normal, or the whole of it a class.

    Args:
        model: A model, its file or its run folder.
        out: Where to write a copy of the source file, with the labels or the normals.
        field: The field that receives labels: by default "classification", or "label" for parts.
        overwrite: Whether an existing `out` is replaced. The source never is.
        category: For "parts": the kind of shape. By default, a folder round the file names it.
        tile_size: For "segment": the longest side of a tile in metres. By default, the point
            count decides.
        columns: Column names for a file without a header, as in `io.read`.
        device: "cpu", "cuda" or "cuda:N". The default is the GPU where there is one.
        progress: Called now and then with the fraction done and a line of text.
    """
    model = model if isinstance(model, Model) else load(model)
    check_options(model.task, out=out, field=field, category=category, tile_size=tile_size)
    field = field or ("label" if model.task == "parts" else "classification")
    category = _category_of(source, model, category)
    if out is not None:
        _check_output(source, Path(out), model, field, overwrite)

    opened = Source(source, columns)
    if model.task == "segment":
        labels = Segmenter(model, device, tile_size).label(opened, progress)
        result = Prediction(labelled=opened.finite, labels=_in_place(labels, opened, -1))
    else:
        result = _predict_shape(ShapeRunner(model, device), opened, category, progress)

    if out is None or isinstance(source, Scan):
        return result
    if result.labels is not None:
        notes = write_labels(
            source, out, result.labels, field=field, labelled=result.labelled, columns=columns
        )
    else:
        normals = dict(zip(NORMALS, np.asarray(result.normals).T, strict=True))
        opened.scan.fields.update(normals)
        notes = write_with_notes(out, opened.scan)
    for note in notes:
        opened.note(note)
    return result


def check_options(task: str, **given: object) -> None:
    tasks = {
        "out": ("segment", "parts", "normals"),
        "field": ("segment", "parts"),
        "category": ("parts",),
        "tile_size": ("segment",),
    }
    for name, value in given.items():
        if value is not None and task not in tasks[name]:
            raise ValueError(f"{name} does not apply to this model, whose task is {task}")


def _check_output(
    source: PathName | Scan, out: Path, model: Model, field: str, overwrite: bool
) -> None:
    if isinstance(source, Scan):
        raise TypeError("out needs a file as the source; io.write saves a scan")
    if model.task != "normals":
        check_label_output(source, out, field=field, codes=tuple(model.classes))
    else:
        output_format_of(out)
        if out.exists() and out.samefile(source):
            raise FileError(out, "it is the input, which is never overwritten")
    if out.exists() and not overwrite:
        raise FileError(out, "it exists already; choose another name, or --overwrite it")


def _category_of(source: PathName | Scan, model: Model, given: str | None) -> str:
    known = list(model.parts)
    if not known or (len(known) == 1 and given is None):
        return "".join(known)
    hints = (
        [given] if given is not None else [] if isinstance(source, Scan) else folders_above(source)
    )
    for hint in hints:
        if hint in known:
            return hint
    raise ValueError(f"--category must name the kind of shape, one of: {', '.join(known)}")


def _predict_shape(
    runner: ShapeRunner, source: Source, category: str, progress: Progress | None
) -> Prediction:
    trained = runner.description
    reader = ShapeReader(
        SPARE_POINTS * trained.shapes.points,
        is_limited=trained.task == "classify",
        fields=trained.inputs.defaults,
        needs_normals=trained.shapes.takes_normals,
    )
    shape = reader.read(source, category)
    (result,) = runner.results([shape], progress)
    answer = Prediction(labelled=source.finite)
    if trained.task == "classify":
        ranked = np.argsort(-result, kind="stable")
        return replace(answer, probabilities={trained.names[i]: float(result[i]) for i in ranked})
    if source.faces() is not None:
        result = result[_nearest(in_unit_box(source.scan.points[source.finite]), shape.points)]
    if trained.task == "parts":
        return replace(answer, labels=_in_place(result, source, -1))
    return replace(answer, normals=_in_place(result, source, np.nan))


def _nearest(vertices: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Each vertex's closest sample of the surface, whose result it takes."""
    surface = torch.from_numpy(samples)
    blocks = torch.from_numpy(vertices).float().split(max(1, _DISTANCES_AT_ONCE // len(samples)))
    return torch.cat([torch.cdist(block, surface).argmin(dim=1) for block in blocks]).numpy()


def _in_place(values: np.ndarray, source: Source, missing: float) -> np.ndarray:
    whole = np.full((len(source.finite), *values.shape[1:]), missing, values.dtype)
    whole[source.finite] = values
    return whole
