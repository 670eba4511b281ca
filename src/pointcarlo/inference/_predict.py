"""Applying a model to one file or scan."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from operator import index
from pathlib import Path

import numpy as np
import torch

from pointcarlo.checkpoint import AERIAL, Model, load
from pointcarlo.data._catalogue import folders_above
from pointcarlo.data._files import Columns, Source
from pointcarlo.data._shapes import SPARE_POINTS, ShapeReader, in_unit_box
from pointcarlo.inference._blocks import label_store
from pointcarlo.inference._device import Device
from pointcarlo.inference._segment import Progress, Segmenter
from pointcarlo.inference._shapes import ShapeRunner
from pointcarlo.inference._store import Reading, Store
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
        confidence: For "segment": the float32 probability that the model gives to each label,
            and 0 where it did not choose one.
        normals: For "normals": float32 unit vectors [N, 3], and NaN where not `labelled`.
        probabilities: For "classify": each class's probability by name, the likeliest first.
    """

    labelled: np.ndarray
    labels: np.ndarray | None = None
    confidence: np.ndarray | None = None
    normals: np.ndarray | None = None
    probabilities: dict[str, float] | None = None


def predict(
    source: PathName | Scan,
    *,
    model: Model | PathName = AERIAL,
    out: PathName | None = None,
    field: str | None = None,
    confidence: str | None = None,
    keep: Iterable[int] = (),
    overwrite: bool = False,
    category: str | None = None,
    units: str | None = None,
    tile_size: float | None = None,
    columns: Columns = None,
    device: Device = None,
    progress: Progress | None = None,
) -> Prediction:
    """Give every point of a file or a scan a label or a normal, or the whole of it a class.

    Args:
        model: A model, its file, its run folder, or "aerial", which comes with the package.
        out: Where to write a copy of the source file, with the labels or the normals.
        field: The field that receives labels: by default "classification", or "label" for parts.
        confidence: For "segment": a field of `out` that receives each label's probability.
        keep: For "segment": points that have one of these classes keep it.
        overwrite: Whether an existing `out` is replaced. The source never is.
        category: For "parts": the kind of shape. By default, a folder round the file names it.
        units: For "segment": "m", "cm", "mm", "ft" or "us-ft", or a horizontal and a vertical
            one as in "ft,m". By default, the coordinate system's, or else metres.
        tile_size: For "segment": the longest side of a tile in metres. By default, the point
            count decides.
        columns: Column names for a file without a header, as in `io.read`.
        device: "cpu", "cuda" or "cuda:N". The default is the GPU where there is one.
        progress: Called now and then with the fraction done and a line of text.
    """
    model = model if isinstance(model, Model) else load(model)
    keep = tuple(sorted({index(code) for code in keep}))
    for_scenes = {"confidence": confidence, "keep": keep or None, "units": units}
    check_options(
        model.task, out=out, field=field, category=category, tile_size=tile_size, **for_scenes
    )
    field = field or ("label" if model.task == "parts" else "classification")
    category = _category_of(source, model, category)
    if out is not None:
        _check_output(source, Path(out), model, field, confidence, overwrite)
    elif confidence is not None:
        raise ValueError("confidence names a field of out, which is not given")

    if model.task == "segment":
        segmenter = Segmenter(model, device, tile_size)
        reading = Reading(model._description, columns, units, keep)
        store = Store(source if isinstance(source, Scan) else Path(source), reading)
        _note(store.name, store.notes)
        labels = label_store(segmenter, store, with_confidence=True, progress=progress)
        result = Prediction(
            labelled=labels.labelled,
            labels=np.where(labels.labelled, labels.codes, np.int32(-1)),
            confidence=np.asarray(labels.confidence, np.float32),
        )
        further, codes = labels.named_confidence(confidence), [*model.classes, *store.kept_codes]
    else:
        opened = Source(source, columns)
        result = _predict_shape(ShapeRunner(model, device), opened, category, progress)
        further, codes = None, [*model.classes]

    if out is None or isinstance(source, Scan):
        return result
    if result.labels is not None:
        notes = write_labels(
            source,
            out,
            result.labels,
            field=field,
            labelled=result.labelled,
            codes=codes,
            confidence=further,
            columns=columns,
        )
    else:
        normals = dict(zip(NORMALS, np.asarray(result.normals).T, strict=True))
        opened.scan.fields.update(normals)
        notes = write_with_notes(out, opened.scan)
    _note(source, notes)
    return result


def _note(source: PathName, notes: Iterable[str]) -> None:
    for note in notes:
        logging.getLogger("pointcarlo").info("%s: %s", source, note)


def check_options(task: str, **given: object) -> None:
    tasks = {
        "out": ("segment", "parts", "normals"),
        "field": ("segment", "parts"),
        "category": ("parts",),
    }
    for name, value in given.items():
        if value is not None and task not in tasks.get(name, ("segment",)):
            raise ValueError(f"{name} does not apply to this model, whose task is {task}")


def _check_output(
    source: PathName | Scan,
    out: Path,
    model: Model,
    field: str,
    confidence: str | None,
    overwrite: bool,
) -> None:
    if isinstance(source, Scan):
        raise TypeError("out needs a file as the source; io.write saves a scan")
    if model.task != "normals":
        codes = model.classes
        _note(
            source, check_label_output(source, out, field=field, codes=codes, confidence=confidence)
        )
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
