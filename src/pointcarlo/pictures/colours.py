"""A colour for each point, and the key that explains it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_hex, to_rgba_array

from pointcarlo.classes import Relabelling

MOST_IN_LEGEND = 20
_STANDARD_COLOURS = {
    0: "#dedede",
    1: "#a3a8b0",
    2: "#dfcda5",
    3: "#b9d97c",
    4: "#7cbf62",
    5: "#37965a",
    6: "#e2583e",
    7: "#d63ec4",
    9: "#4a97db",
    10: "#7a5548",
    11: "#6b7078",
    13: "#f7e463",
    14: "#f5b820",
    15: "#3f51b5",
    16: "#26c6da",
    17: "#9670c9",
    18: "#ff8ad8",
}
# Colours are light, so that shading shows on them.
_DISTINCT = (
    *("#b8b0ab", "#5b9be0", "#f7a03c", "#4fc2b0", "#e8605f"),
    *("#b283d6", "#f0d84f", "#6ab04c", "#b07d5b", "#ff9fc7"),
    *("#aed4f5", "#c2559b", "#c9b8f0", "#00a5c4", "#ffd1a1"),
    *("#8f9a2e", "#6a6fd1", "#a8ecd0", "#7d8a94", "#ffb0a3"),
)
_RAMP = ListedColormap(colormaps["viridis"](np.linspace(0.2, 1, 256)))
_MISTAKES = ("#e6194b", "#2f6fe4", "#ff9f0a", "#a234c9", "#00b3a4", "#8a5a2b")
_RIGHT, _OTHER_MISTAKES, _MISSING = "#dcdcdc", "#222222", "#9aa3b2"
_MOST_TO_RANK = 200_000


@dataclass(frozen=True)
class Colouring:
    """`colours` is uint8 [N, 3]. The key is a `legend` of (text, colour), or a colour `bar`."""

    title: str
    colours: np.ndarray
    legend: Sequence[tuple[str, str]] = ()
    bar: ScalarMappable | None = None


def standard_styles(relabelling: Relabelling) -> dict[int, tuple[str, str]]:
    """The name and the colour of each LAS class."""
    return {code: (relabelling.standard_name(code), c) for code, c in _STANDARD_COLOURS.items()}


def by_class(title: str, codes: np.ndarray, styles: Mapping[int, tuple[str, str]]) -> Colouring:
    """`styles` has the name and the colour of the codes whose meaning is known."""
    present, counts = np.unique(codes, return_counts=True)
    palette = _palette(present.tolist(), styles)
    listed = np.sort(np.argsort(-counts, kind="stable")[:MOST_IN_LEGEND])
    legend = [
        (_with_share(_name(present[i].item(), styles), counts[i], len(codes)), palette[i])
        for i in listed
    ]
    if unlisted := len(present) - len(listed):
        legend.append((f"and {unlisted:,} rarer ones", "none"))
    return Colouring(title, _look_up(palette, np.searchsorted(present, codes)), legend)


def by_value(title: str, values: np.ndarray) -> Colouring:
    """The bar leaves out the lowest and highest 0.5%, which a few wild values would else own."""
    is_known = np.isfinite(values)
    known = values[is_known]
    if not len(known):
        raise ValueError(f"every value of {title!r} is NaN or infinite")
    sample = known[:: len(known) // _MOST_TO_RANK + 1]
    low, high = map(float, np.percentile(sample, [0.5, 99.5], method="nearest"))
    if low == high:
        low, high = float(known.min()), float(known.max())
    if low == high:
        low, high = low - max(0.5, abs(low) / 100), high + max(0.5, abs(high) / 100)
    steps = ((values.astype(np.float64) - low) * (_RAMP.N / (high - low))).clip(0, _RAMP.N - 1)
    palette = [*(to_hex(_RAMP(step)) for step in range(_RAMP.N)), _MISSING]
    colours = _look_up(palette, np.where(is_known, steps, _RAMP.N).astype(int))
    missing = len(values) - len(known)
    legend = [(_with_share("no value", missing, len(values)), _MISSING)] if missing else []
    return Colouring(title, colours, legend, ScalarMappable(Normalize(low, high), _RAMP))


def by_rgb(channels: Sequence[np.ndarray]) -> Colouring:
    levels = [np.rint(np.nan_to_num(channel) * 255).astype(np.uint8) for channel in channels]
    return Colouring("colour", np.column_stack(levels))


def by_error(
    codes: np.ndarray, truth: np.ndarray, scored: np.ndarray, styles: Mapping[int, tuple[str, str]]
) -> Colouring:
    """Grey where `codes` are right, and a colour for each of the commonest kinds of mistake."""
    if not (total := int(scored.sum())):
        raise ValueError("--ignore leaves no point to compare")
    wrong = np.flatnonzero(scored & (codes != truth))
    true_codes, true_ranks = np.unique(truth[wrong], return_inverse=True)
    given_codes, given_ranks = np.unique(codes[wrong], return_inverse=True)
    kinds = true_ranks * len(given_codes) + given_ranks
    present, counts = np.unique(kinds, return_counts=True)

    palette = [_MISSING, _RIGHT, _OTHER_MISTAKES, *_MISTAKES]
    shades = scored.astype(int)
    shades[wrong] = palette.index(_OTHER_MISTAKES)
    legend = [(_with_share("right", total - len(wrong), total), _RIGHT)]
    commonest = np.argsort(-counts, kind="stable")[: len(_MISTAKES)]
    for kind, count, colour in zip(present[commonest], counts[commonest], _MISTAKES, strict=False):
        true, given = true_codes[kind // len(given_codes)], given_codes[kind % len(given_codes)]
        text = f"{_name(true.item(), styles)} as {_name(given.item(), styles)}"
        legend.append((_with_share(text, count, total), colour))
        shades[wrong[kinds == kind]] = palette.index(colour)
    if others := len(wrong) - counts[commonest].sum():
        legend.append((_with_share("other errors", others, total), _OTHER_MISTAKES))
    if total < len(codes):
        legend.append(("ignored", _MISSING))
    return Colouring("errors", _look_up(palette, shades), legend)


def _palette(codes: list, styles: Mapping[int, tuple[str, str]]) -> list[str]:
    if not styles and all(isinstance(code, int) and 0 <= code < len(_DISTINCT) for code in codes):
        return [_DISTINCT[code] for code in codes]  # the same in every picture of a data set
    # Beside the standard's classes, the first ten would look like some of them.
    spare = cycle(_DISTINCT[10:] if styles else _DISTINCT)
    return [styles[code][1] if code in styles else next(spare) for code in codes]


def _name(code: object, styles: Mapping) -> str:
    return f"{code} {styles[code][0]}" if code in styles else str(code)


def _with_share(text: str, count: int, total: int) -> str:
    share = count / total
    shown = "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
    return f"{text} ({shown})"


def _look_up(palette: Sequence[str], shades: np.ndarray) -> np.ndarray:
    return np.rint(to_rgba_array(palette)[:, :3] * 255).astype(np.uint8).take(shades, axis=0)
