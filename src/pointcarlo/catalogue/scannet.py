"""Reads ScanNet's rooms, as they are downloaded or as MCCNN's converter leaves them."""

import csv
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from pointcarlo import io
from pointcarlo.catalogue.entry import (
    SPLIT_OF_NAME,
    Conventions,
    Entry,
    listed_file,
    read_lines,
    read_text,
)
from pointcarlo.io.errors import wrap_errors
from pointcarlo.io.fields import COLOURS, NORMALS
from pointcarlo.progress import log

_NAMES = (
    "wall,floor,chair,table,desk,bed,bookshelf,sofa,sink,bathtub,toilet,curtain,counter,door,"
    "window,shower curtain,refrigerator,picture,cabinet,otherfurniture"
)
_CLASSES = dict(enumerate(_NAMES.split(","), start=1))
_CODES = {name: code for code, name in _CLASSES.items()}
_CODES["refridgerator"] = _CODES["refrigerator"]  # The label tables spell it so.
# Each table has the annotators' words in the column given here, and their classes in `_KIND`.
_LABEL_TABLES = {
    "scannetv2-labels.combined.tsv": "raw_category",
    "scannet-labels.combined.tsv": "category",
}
_KIND = "nyu40class"
_MESH, _POSITIONS = "_vh_clean_2.ply", "_pos.npy"
_SEGMENTS, _GROUPS = "_vh_clean_2.0.010000.segs.json", ".aggregation.json"
_ROOMS = Conventions(class_names=_CLASSES, spacing=0.05, indoors=True)


def scannet_entries(folder: Path) -> list[Entry] | None:
    if (folder / "rooms.txt").is_file() and any(folder.glob(f"*{_POSITIONS}")):
        conventions, listing = _ROOMS._replace(read=_read_converted), folder / "rooms.txt"
        rooms = {
            room: listed_file(folder / f"{room}{_POSITIONS}", listing)
            for room in read_lines(listing)
        }
    elif meshes := sorted(folder.glob(f"scans/*/*{_MESH}")):
        conventions = _ROOMS._replace(read=partial(_read_downloaded, _codes_of_words(folder)))
        rooms = {mesh.name.removesuffix(_MESH): mesh for mesh in meshes}
    else:
        return None
    splits = {
        room: SPLIT_OF_NAME[split]
        for split in ("train", "val", "test")
        for listing in sorted(folder.glob(f"scannet*_{split}.txt"))
        for room in read_lines(listing)
    }
    if splits:
        rooms = {room: path for room, path in rooms.items() if room in splits}
    return [
        Entry(path, folder.name, splits.get(room), conventions, _sidecars(path, room))
        for room, path in rooms.items()
    ]


def _sidecars(path: Path, room: str) -> tuple[Path, ...]:
    ends = (_SEGMENTS, _GROUPS, "_labels.npy", "_colors.npy", "_normals.npy")
    return tuple(file for end in ends if (file := path.with_name(room + end)).exists())


def _codes_of_words(folder: Path) -> dict[str, int]:
    for name, word in _LABEL_TABLES.items():
        if (table := folder / name).is_file():
            lines = [line for line in read_text(table).splitlines() if line.strip()]
            with wrap_errors(table, f"it is not a tab-separated table with {word} and {_KIND}"):
                header, *rows = csv.reader(lines, delimiter="\t")
                words, kinds = map([cell.strip().lower() for cell in header].index, (word, _KIND))
                return {row[words].strip(): _CODES.get(row[kinds].strip(), 0) for row in rows}
    raise io.FileError(folder, f"ScanNet's scans need {' or '.join(_LABEL_TABLES)} beside them")


def _read_downloaded(codes_of_words: Mapping[str, int], mesh: Path) -> io.Scan:
    scan, room = io.read(mesh), mesh.name.removesuffix(_MESH)
    segments_file = mesh.with_name(room + _SEGMENTS)
    with wrap_errors(segments_file, "it does not give each vertex a segment"):
        segments = np.array(json.loads(read_text(segments_file))["segIndices"], int)
        segments = segments.reshape(len(scan))
    codes = np.zeros(len(scan), np.int32)
    groups_file = mesh.with_name(room + _GROUPS)
    with wrap_errors(groups_file, "it does not list labelled groups of segments"):
        for group in json.loads(read_text(groups_file))["segGroups"]:
            if (word := group["label"].strip()) not in codes_of_words:
                log.info("%s: the table of labels lacks %r, which is left out", groups_file, word)
            codes[np.isin(segments, np.array(group["segments"], int))] = codes_of_words.get(word, 0)
    return io.Scan(scan.points, {**scan.fields, "label": _without_unannotated(codes)})


def _read_converted(positions: Path) -> io.Scan:
    def sibling(kind: str) -> Path:
        return positions.with_name(f"{positions.name.removesuffix(_POSITIONS)}_{kind}.npy")

    scan = io.read(positions, columns="x,y,z")

    def array(kind: str, least_columns: int) -> np.ndarray:
        with wrap_errors(sibling(kind), f"it does not hold {kind} for {len(scan):,} points"):
            values = np.load(sibling(kind), mmap_mode="r", allow_pickle=False)
            if len(values) != len(scan):
                raise ValueError(f"it has {len(values):,} rows")
            return values.reshape(len(scan), -1)[:, np.arange(least_columns)].T.astype(np.float32)

    fields = {"label": _without_unannotated(array("labels", 1)[0])}
    if sibling("colors").exists():
        fields.update(zip(COLOURS, array("colors", 3) / 255, strict=True))
    if sibling("normals").exists():
        fields.update(zip(NORMALS, array("normals", 3), strict=True))
    return io.Scan(scan.points, fields)


def _without_unannotated(codes: np.ndarray) -> np.ndarray:
    return np.where(codes == 0, np.nan, codes)
