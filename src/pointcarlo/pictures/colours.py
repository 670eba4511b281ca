"""Chooses a colour for each value, and makes the key that explains it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import (
    Colormap,
    LinearSegmentedColormap,
    ListedColormap,
    Normalize,
    to_hex,
    to_rgba_array,
)

from pointcarlo.classes import Relabelling
from pointcarlo.pictures.statistics import MOST_IN_LEGEND, ValueSummary

# These are the name and the colour of each class whose meaning is known.
Styles = Mapping[int, tuple[str, str]]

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
RAMP = ListedColormap(colormaps["viridis"](np.linspace(0.2, 1, 256)))
# A hillshade has pale colours, which leave room for both light and shadow.
RELIEF = LinearSegmentedColormap.from_list("relief", ["#8fb3a4", "#b4c096", "#cdbd98", "#c9b0a6"])
_MISTAKES = ("#e6194b", "#2f6fe4", "#ff9f0a", "#a234c9", "#00b3a4", "#8a5a2b")
_RIGHT, _OTHER_MISTAKES, _MISSING = "#dcdcdc", "#222222", "#9aa3b2"
_IGNORED = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Colouring:
    """A way to colour values, with its key: a `legend` of (text, colour), or a colour `bar`.

    `paint` takes N values and returns uint8 [N, 3].
    """

    title: str
    paint: Callable[[np.ndarray], np.ndarray]
    legend: Sequence[tuple[str, str]] = ()
    bar: ScalarMappable | None = None


def standard_styles(relabelling: Relabelling) -> dict[int, tuple[str, str]]:
    """Returns the name and the colour of each LAS class."""
    return {code: (relabelling.standard_name(code), c) for code, c in _STANDARD_COLOURS.items()}


def by_class(title: str, summary: ValueSummary, styles: Styles) -> Colouring:
    """Gives each class a colour, and lists the commonest ones."""
    assert summary.codes is not None
    codes, counts = summary.codes.tolist(), summary.counts
    palette = _palette(codes, styles)
    listed = np.sort(np.argsort(-counts, kind="stable")[:MOST_IN_LEGEND])
    legend = [
        (_with_share(_name(codes[i], styles), counts[i], summary.count), palette[i]) for i in listed
    ]
    if unlisted := len(codes) - len(listed):
        legend.append((f"and {unlisted:,} rarer ones", "none"))
    return Colouring(title, _painter(summary.codes, palette), legend)


def by_value(title: str, summary: ValueSummary, ramp: Colormap = RAMP) -> Colouring:
    """Colours along a bar that spans the middle 99%, so that wild values do not stretch it."""
    if not summary.sample.count:
        raise ValueError(f"every value of {title!r} is NaN or infinite")
    low, high = map(float, np.percentile(summary.sample.rows, [0.5, 99.5], method="nearest"))
    if low == high:
        low, high = float(summary.low), float(summary.high)
    if low == high:
        low, high = low - max(0.5, abs(low) / 100), high + max(0.5, abs(high) / 100)
    levels = _levels([*(to_hex(ramp(step)) for step in range(ramp.N)), _MISSING])

    def paint(values: np.ndarray) -> np.ndarray:
        steps = ((values.astype(np.float64) - low) * (ramp.N / (high - low))).clip(0, ramp.N - 1)
        return levels.take(np.where(np.isfinite(values), steps, ramp.N).astype(int), axis=0)

    missing = summary.count - summary.sample.count
    legend = [(_with_share("no value", missing, summary.count), _MISSING)] if missing else []
    return Colouring(title, paint, legend, ScalarMappable(Normalize(low, high), ramp))


def rgb_levels(channels: Sequence[np.ndarray]) -> np.ndarray:
    levels = [np.rint(np.nan_to_num(channel) * 255).astype(np.uint8) for channel in channels]
    return np.column_stack(levels)


def class_pairs(codes: np.ndarray, truth: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Packs each point's given and true class into one number, which `by_error` colours."""
    return np.where(scored, (truth.astype(np.int64) << 32) + (codes + 2**31), _IGNORED)


def by_error(title: str, summary: ValueSummary, styles: Styles) -> Colouring:
    """Makes right points grey, and gives a colour to each of the commonest kinds of mistake."""
    assert summary.codes is not None
    pairs, counts = summary.codes, summary.counts
    truth, given, is_scored = pairs >> 32, (pairs & (2**32 - 1)) - 2**31, pairs != _IGNORED
    if not (total := counts[is_scored].sum()):
        raise ValueError("--ignore leaves no point to compare")
    wrong = np.flatnonzero(is_scored & (truth != given))
    wrong = wrong[np.argsort(-counts[wrong], kind="stable")]
    palette = [_RIGHT if scored else _MISSING for scored in is_scored]
    legend = [(_with_share("right", total - counts[wrong].sum(), total), _RIGHT)]
    for rank, kind in enumerate(wrong):
        palette[kind] = _MISTAKES[rank] if rank < len(_MISTAKES) else _OTHER_MISTAKES
    for kind in wrong[: len(_MISTAKES)]:
        text = f"{_name(truth[kind].item(), styles)} as {_name(given[kind].item(), styles)}"
        legend.append((_with_share(text, counts[kind], total), palette[kind]))
    if others := counts[wrong[len(_MISTAKES) :]].sum():
        legend.append((_with_share("other errors", others, total), _OTHER_MISTAKES))
    if total < summary.count:
        legend.append(("ignored", _MISSING))
    return Colouring(title, _painter(pairs, palette), legend)


def _palette(codes: list, styles: Styles) -> list[str]:
    if not styles and all(isinstance(code, int) and 0 <= code < len(_DISTINCT) for code in codes):
        return [_DISTINCT[code] for code in codes]  # They are the same in every picture.
    # The first ten colours look too much like those of the standard's classes.
    spare = cycle(_DISTINCT[10:] if styles else _DISTINCT)
    return [styles[code][1] if code in styles else next(spare) for code in codes]


def _name(code: object, styles: Mapping) -> str:
    return f"{code} {styles[code][0]}" if code in styles else str(code)


def _with_share(text: str, count: int, total: int) -> str:
    share = count / total
    shown = "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
    return f"{text} ({shown})"


def _painter(codes: np.ndarray, palette: Sequence[str]) -> Callable[[np.ndarray], np.ndarray]:
    levels = _levels(palette)
    return lambda values: levels.take(np.searchsorted(codes, values), axis=0)


def _levels(palette: Sequence[str]) -> np.ndarray:
    return np.rint(to_rgba_array(palette)[:, :3] * 255).astype(np.uint8)
