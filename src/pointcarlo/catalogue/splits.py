"""Decides which files of a data set are for training, validation and testing."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pointcarlo.catalogue.entry import SPLIT_OF_NAME, SPLITS, TEST, TRAIN, VALIDATION, Entry
from pointcarlo.catalogue.inputs import InputFile, files_at, locate
from pointcarlo.catalogue.scannet import scannet_entries
from pointcarlo.catalogue.shape_sets import modelnet_entries, shapenet_entries
from pointcarlo.catalogue.source import Paths
from pointcarlo.io.errors import PathName
from pointcarlo.progress import log

_HELD_OUT_SHARE = 0.1


def entries_in(paths: Paths) -> list[Entry]:
    """Returns an entry for each file, once. A published data set is read by its own lists."""
    entries, others = [], []
    for location in locate(paths):
        if (published := _published_entries(location.path)) is None:
            others.append(location)
        else:
            entries += published
    entries += map(_entry_of, files_at(others))
    if not entries:
        raise ValueError("no files were given, or the data set's lists name none")
    return list({entry.path.resolve(): entry for entry in entries}.values())


def folders_above(path: PathName) -> list[str]:
    """Returns the names of a file's parent folders, nearest first, without those of splits."""
    parents = Path(os.path.abspath(path)).parents  # noqa: PTH100 (resolve() would follow links)
    return [folder.name for folder in parents if folder.name.lower() not in SPLIT_OF_NAME]


def _published_entries(path: Path) -> list[Entry] | None:
    for read_lists in (modelnet_entries, shapenet_entries, scannet_entries):
        if path.is_dir() and (entries := read_lists(path)) is not None:
            return entries
    return None


def _entry_of(file: InputFile) -> Entry:
    """The folders below the root give the file's split and its category."""
    folders = file.folders
    splits = [SPLIT_OF_NAME[name.lower()] for name in folders if name.lower() in SPLIT_OF_NAME]
    categories = [name for name in folders if name.lower() not in SPLIT_OF_NAME]
    if file.is_named or not categories:
        categories = folders_above(file.path)
    return Entry(file.path, categories[0], splits[0] if splits else None)


def entries_to_train_on(data: Paths, validation: Paths | None) -> tuple[list[Entry], list[Entry]]:
    """Returns the training and the validation files. The test split is in neither."""
    entries = entries_in(data)
    if tests := sum(entry.split == TEST for entry in entries):
        log.info(f"the {tests:,} files of the test split are left for `evaluate`")
    if validation is None:
        held_out = [entry for entry in entries if entry.split == VALIDATION]
    else:
        held_out = entries_in(validation)
    taken = {entry.path.resolve() for entry in held_out}
    training = [e for e in entries if e.split in (TRAIN, None) and e.path.resolve() not in taken]
    if not training:
        raise ValueError("every file is for validation or testing, so none is left to train on")
    return training, held_out


def entries_to_score(data: Paths, split: str | None) -> list[Entry]:
    """Returns a split. The default is the test split, else validation, else every file."""
    if split not in (*SPLITS, "all", None):
        raise ValueError(f"split must be one of {', '.join(SPLITS)} and all, not {split!r}")
    entries = entries_in(data)
    present = {entry.split for entry in entries}
    split = split or next((name for name in (TEST, VALIDATION) if name in present), "all")
    if split == "all":
        return entries
    if split not in present:
        raise ValueError(f"the data has no {split} split; --split all scores every file")
    chosen = [entry for entry in entries if entry.split == split]
    log.info(f"scoring the {len(chosen):,} files of the {split} split")
    return chosen


def hold_out_shapes(entries: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Holds out a tenth of each category. No seed changes the choice, so runs can be compared."""
    groups = defaultdict(list)
    for number, entry in enumerate(entries):
        groups[entry.category].append(number)
    rng, held_out = np.random.default_rng(0), set()
    for members in groups.values():
        count = min(len(members) - 1, max(1, round(_HELD_OUT_SHARE * len(members))))
        held_out.update(rng.permutation(members)[:count].tolist())
    if not held_out:
        raise ValueError(
            "no category has two shapes, so none can be held out for validation; add shapes, or "
            "name validation files"
        )
    training = [entry for number, entry in enumerate(entries) if number not in held_out]
    return training, [entries[number] for number in sorted(held_out)]
