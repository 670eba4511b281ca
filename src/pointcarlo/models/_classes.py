"""Class codes: which ones a model predicts, and how a file's codes are merged and ignored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import index

import numpy as np

_ASPRS_NAMES = {
    0: "never classified",
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    9: "water",
    10: "rail",
    11: "road surface",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
    18: "high noise",
}


@dataclass(frozen=True)
class Relabelling:
    """Codes to leave out, and (code, new code) pairs. Both name codes as they are before it."""

    merge: tuple[tuple[int, int], ...] = ()
    ignore: tuple[int, ...] = ()

    @classmethod
    def of(cls, merge: Mapping[int, int] | None, ignore: Iterable[int]) -> "Relabelling":
        moves = {index(old): index(new) for old, new in (merge or {}).items() if old != new}
        ignored = sorted({index(code) for code in ignore})
        for old, new in moves.items():
            if new in moves:
                raise ValueError(
                    f"class {old} is merged into {new}, and {new} into {moves[new]}: "
                    "merge each straight into its final class"
                )
            if both := {old, new}.intersection(ignored):
                raise ValueError(f"class {min(both)} is both merged and ignored: choose one")
        return cls(tuple(sorted(moves.items())), tuple(ignored))

    def merged(self, codes: np.ndarray) -> np.ndarray:
        result = codes.astype(np.int64)
        for old, new in self.merge:
            result[codes == old] = new
        return result

    def kept(self, codes: np.ndarray) -> np.ndarray:
        return ~np.isin(codes, self.ignore)


AS_THEY_ARE = Relabelling()


def class_name(code: int, label_field: str, relabelling: Relabelling) -> str:
    """The standard name of a LAS class. Codes in other fields have no agreed meaning."""
    if label_field != "classification":
        return ""
    members = {code, *(old for old, new in relabelling.merge if new == code)}
    if len(members) > 1 and members <= {3, 4, 5}:
        return "vegetation"
    return _ASPRS_NAMES.get(code, "")
