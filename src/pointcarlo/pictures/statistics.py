"""Summarises any number of points or values in bounded memory."""

import numpy as np

_SAMPLE_ROWS = 200_000
MOST_IN_LEGEND = 20


class Sample:
    """Keeps every n-th row that is added. It doubles n whenever it has too many rows."""

    def __init__(self) -> None:
        self.count, self._step, self._parts = 0, 1, list[np.ndarray]()

    def add(self, rows: np.ndarray) -> None:
        self._parts.append(rows[-self.count % self._step :: self._step].copy())
        self.count += len(rows)
        while self.count > 2 * _SAMPLE_ROWS * self._step:
            self._parts, self._step = [self.rows[::2].copy()], 2 * self._step

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate(self._parts)


class ValueSummary:
    """Collects what a legend or a colour bar needs to know about the values of a field.

    Attributes:
        codes: The distinct values in order, if they are classes, and None if they are not. They
            are classes if `are_classes` says so, or if they are text or a few whole numbers.
        counts: How often each of the `codes` occurs.
        sample: A sample of the finite values, if they are numbers.
    """

    def __init__(self, *parts: np.ndarray, are_classes: bool = False) -> None:
        self.count, self.sample, self._are_classes = 0, Sample(), are_classes
        self.low, self.high = np.inf, -np.inf
        self.codes: np.ndarray | None = None
        self.counts = np.empty(0, int)
        for values in parts:
            self.add(values)

    def add(self, values: np.ndarray) -> None:
        is_first, kind = not self.count, values.dtype.kind
        self.count += len(values)
        are_classes = self._are_classes or kind not in "iuf"
        if (are_classes or kind != "f") and (is_first or self.codes is not None):
            self._count_codes(values)
        if self.codes is not None and not are_classes:
            self.codes = None if kind == "f" or len(self.codes) > MOST_IN_LEGEND else self.codes
        if not are_classes and len(known := values[np.isfinite(values)]):
            self.sample.add(known)
            self.low, self.high = min(self.low, known.min()), max(self.high, known.max())

    def _count_codes(self, values: np.ndarray) -> None:
        codes, counts = np.unique(values, return_counts=True)
        if self.codes is not None:
            codes, places = np.unique(np.concatenate([self.codes, codes]), return_inverse=True)
            counts = np.bincount(places, np.concatenate([self.counts, counts])).astype(int)
        self.codes, self.counts = codes, counts
