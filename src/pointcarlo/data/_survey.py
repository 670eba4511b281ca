"""Reading labelled files a piece at a time, into a store."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pointcarlo.data._batch import IGNORED
from pointcarlo.data._entry import Entry
from pointcarlo.data._files import LABEL_FIELDS, Columns, check_colour
from pointcarlo.data._scenes import MAX_CLASSES, Scene
from pointcarlo.data._stored import Store, StoredScene
from pointcarlo.io._fields import common_name
from pointcarlo.models._classes import Relabelling

_log = logging.getLogger("pointcarlo")


@dataclass
class SurveyReader:
    fields: Mapping[str, float | None]
    label_field: str | None
    """If None, the first file decides it for all."""
    relabelling: Relabelling
    decimals: int
    columns: Columns
    units: str | None
    _numbers: dict[int, int] = field(default_factory=dict, init=False)

    def read(
        self, files: Sequence[Entry], store: Store, progress: Callable[[float, str], None] | None
    ) -> tuple[list[StoredScene], tuple[int, ...]]:
        """One scene per file, and the class codes that their targets index."""
        scenes = []
        for number, file in enumerate(files):
            if progress:
                progress(number / len(files), f"reading {file.path}")
            scenes.append(store.add(self._pieces(file)))
        codes = sorted(self._numbers)
        if len(codes) < 2:
            raise self._unfit(f"only class {codes[0]}" if codes else "0 classes")
        store.targets[:] = IGNORED
        store.targets[[self._numbers[code] for code in codes]] = np.arange(len(codes))
        return scenes, tuple(codes)

    def _pieces(self, file: Entry) -> Iterator[Scene]:
        names = [*self.fields, *([self.label_field] if self.label_field else LABEL_FIELDS)]
        notes: dict[str, None] = {}
        has_values, count = np.zeros(len(self.fields), bool), 0
        wanted = {*names, *map(common_name, names)}
        for source in file.pieces(wanted, self.columns, notes.setdefault):
            self.label_field = self.label_field or source.label_field()
            codes, known = source.labels(self.label_field)
            kept = known & self.relabelling.kept(codes)
            numbers = np.full(len(codes), IGNORED)
            numbers[kept] = self._numbered(self.relabelling.merged(codes[kept]))
            values = source.unchecked_values(self.fields)
            has_values |= np.array([column.any() for column in values.T], bool)
            count += len(codes)
            yield Scene(source.metres(self.decimals, self.units), values, numbers)
        for note in notes:
            _log.info("%s: %s", file.path, note)
        if count:
            check_colour(str(file.path), self.fields, has_values)

    def _numbered(self, codes: np.ndarray) -> np.ndarray:
        """Classes are numbered as they turn up, since a later file may bring a lower code."""
        present = np.unique(codes)
        if (count := len({*self._numbers, *present.tolist()})) > MAX_CLASSES:
            raise self._unfit(f"{count:,} classes or more")
        numbers = [self._numbers.setdefault(code, len(self._numbers)) for code in present.tolist()]
        return np.array(numbers, int)[present.searchsorted(codes)]

    def _unfit(self, found: str) -> ValueError:
        return ValueError(
            f"training needs 2 to {MAX_CLASSES} classes, and field {self.label_field!r} gives "
            f"{found}; check --label-field, --merge and --ignore"
        )
