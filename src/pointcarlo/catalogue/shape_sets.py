"""Reads the folders of ModelNet and ShapeNetPart, as they are published."""

import json
from pathlib import Path

from pointcarlo.catalogue.entry import (
    SPLIT_OF_NAME,
    TEST,
    TRAIN,
    Conventions,
    Entry,
    listed_file,
    read_lines,
    read_text,
)
from pointcarlo.io.errors import FileError, wrap_errors

_MODELNET = Conventions(columns="x,y,z,nx,ny,nz")
_SHAPENET = Conventions(columns="x,y,z,nx,ny,nz,label")


def modelnet_entries(folder: Path) -> list[Entry] | None:
    """Reads the resampled release. It has lists for 10 and for 40 classes, and 40 is preferred."""
    for name in ("modelnet40", "modelnet10"):
        if (folder / f"{name}_shape_names.txt").is_file():
            break
    else:
        return None
    entries = []
    for split in (TRAIN, TEST):
        listing = folder / f"{name}_{split}.txt"
        for shape in read_lines(listing):
            category = shape.rpartition("_")[0]
            path = listed_file(folder / category / f"{shape}.txt", listing)
            entries.append(Entry(path, category, split, _MODELNET))
    return entries


def shapenet_entries(folder: Path) -> list[Entry] | None:
    table = folder / "synsetoffset2category.txt"
    if not table.is_file():
        return None
    with wrap_errors(table, "each line must hold a category's name and then its folder"):
        pairs = [line.rsplit(maxsplit=1) for line in read_lines(table)]
        categories = {synset: name for name, synset in pairs}
    entries = []
    for split in ("train", "val", "test"):
        listing = folder / "train_test_split" / f"shuffled_{split}_file_list.json"
        with wrap_errors(listing, "it is not a JSON list of shape_data/<synset>/<id>"):
            shapes = [item.split("/")[-2:] for item in json.loads(read_text(listing))]
            for synset, shape in shapes:
                if synset not in categories:
                    raise FileError(table, f"it does not name the category of folder {synset}")
                path = listed_file(folder / synset / f"{shape}.txt", listing)
                entries.append(Entry(path, categories[synset], SPLIT_OF_NAME[split], _SHAPENET))
    return entries
