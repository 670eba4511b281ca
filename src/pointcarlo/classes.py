"""Class codes: their standard names, their syntax in flags, and merging and ignoring them.

NumPy is imported where it is used, since `--help` comes through here.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import index
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

Sets = Mapping[int, Iterable[int]]

LABEL_FIELDS = ("classification", "label")
# `predict` gives this to a point that it did not label, and so do many data sets.
UNLABELLED = -1
UNCLASSIFIED, GROUND, VEGETATION, BUILDING, LOW_NOISE = 1, 2, 5, 6, 7
WATER, WIRE, TOWER, BRIDGE, HIGH_NOISE = 9, 14, 15, 17, 18
_MAX_CODES_IN_RANGE = 65_536

STANDARD_NAMES = {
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
    """Says which codes are ignored, and which are merged, as (code, new code) pairs.

    `either` has (code, codes) pairs for labels that mean "one of these classes". All three name
    the codes as the files have them.
    """

    merge: tuple[tuple[int, int], ...] = ()
    ignore: tuple[int, ...] = ()
    either: tuple[tuple[int, tuple[int, ...]], ...] = ()

    @classmethod
    def of(
        cls, merge: Mapping[int, int] | None, ignore: Iterable[int], either: Sets | None = None
    ) -> Relabelling:
        """Refuses lists that can be read in two ways."""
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
        sets = {
            index(code): tuple(sorted({*map(index, each)})) for code, each in (either or {}).items()
        }
        for code, members in sets.items():
            if code in moves or code in ignored:
                raise ValueError(
                    f"code {code} stands for several classes, so it cannot be merged or ignored"
                )
            if not members or (sets.keys() - {code}).intersection(members):
                raise ValueError(
                    f"code {code} must stand for at least one class, and for no code that "
                    "itself stands for several"
                )
        return cls(tuple(sorted(moves.items())), tuple(ignored), tuple(sorted(sets.items())))

    def replaced(
        self,
        merge: Mapping[int, int] | None,
        ignore: Iterable[int] | None,
        either: Sets | None = None,
    ) -> Relabelling:
        """Replaces each list that is given, and removes its codes from the other lists."""
        named = {*(ignore or ()), *(merge or ()), *(either or ())}
        targets = named | {*(merge or {}).values()}
        if merge is None:
            merge = {old: new for old, new in self.merge if old not in targets}
        if ignore is None:
            ignore = [code for code in self.ignore if code not in targets]
        if either is None:
            either = {code: members for code, members in self.either if code not in named}
        return Relabelling.of(merge, ignore, either)

    def then(self, further: Relabelling) -> Relabelling:
        """Returns this relabelling followed by `further`, whose sets take precedence."""
        later, sets = dict(further.merge), dict(further.either)
        merge = later | {old: later.get(new, new) for old, new in self.merge if old not in sets}
        ignore = {old for old, new in self.merge if new in further.ignore}
        ignore = ignore.union(self.ignore, further.ignore) - sets.keys()
        sets = {code: each for code, each in self.either if code not in later} | sets
        return Relabelling(
            tuple(sorted(merge.items())), tuple(sorted(ignore)), tuple(sorted(sets.items()))
        )

    def sets(self) -> dict[int, list[int]]:
        """Returns each set's classes, as they are after merging."""
        moves = dict(self.merge)
        return {code: sorted({moves.get(c, c) for c in members}) for code, members in self.either}

    def merged(self, codes: np.ndarray) -> np.ndarray:
        result = codes.astype("int64")
        for old, new in self.merge:
            result[codes == old] = new
        return result

    def kept(self, codes: np.ndarray) -> np.ndarray:
        import numpy as np

        return ~np.isin(codes, self.ignore)

    def standard_name(self, code: int) -> str:
        """Returns the name of a LAS class, allowing for what is merged into it."""
        members = {code, *(old for old, new in self.merge if new == code)}
        if len(members) > 1 and members <= {3, 4, 5}:
            return "vegetation"
        return STANDARD_NAMES.get(code, "")


AS_THEY_ARE = Relabelling()


def parse_codes(texts: Iterable[str]) -> list[int]:
    """Parses `0,64-66` into [0, 64, 65, 66]."""
    codes: list[int] = []
    for item in (item for text in texts for item in text.split(",")):
        match = re.fullmatch(r"\s*(-?\d{1,9})(?:-(\d{1,9}))?\s*", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= _MAX_CODES_IN_RANGE:
            raise ValueError(f"{item!r} is not a class code or a range such as 64-67")
        codes += span
    return codes


def parse_merges(texts: Iterable[str]) -> dict[int, int]:
    """Parses `3,4=5` into {3: 5, 4: 5}."""
    merges: dict[int, int] = {}
    for text in texts:
        old, _, new = text.partition("=")
        if not re.fullmatch(r"\s*-?\d{1,9}\s*", new):
            raise ValueError(f"{text!r} is not of the form 3,4=5")
        for code in parse_codes([old]):
            if merges.setdefault(code, int(new)) != int(new):
                raise ValueError(f"class {code} is merged twice")
    return merges


def parse_sets(texts: Iterable[str]) -> dict[int, list[int]]:
    """Parses `100=1,5,6` into {100: [1, 5, 6]}."""
    sets: dict[int, list[int]] = {}
    for text in texts:
        code, equals, members = text.partition("=")
        if not equals or not re.fullmatch(r"\s*-?\d{1,9}\s*", code):
            raise ValueError(f"{text!r} is not of the form 100=1,5,6")
        if int(code) in sets:
            raise ValueError(f"code {int(code)} is given two meanings")
        sets[int(code)] = parse_codes([members])
    return sets
