"""The finished picture: drawn clouds with their titles, key and scale bar."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pointcarlo.io.atomic import replacing
from pointcarlo.pictures.colours import Colouring
from pointcarlo.pictures.raster import Raster
from pointcarlo.terminal import printable

_INCHES = 9  # of a panel's longest side, so that text keeps its proportion at any size
_GAP = 0.15
_LONGEST_TEXT = 70
# On top of the defaults, not the user's matplotlibrc: names must never be read as formulas.
_STYLE = {
    "text.parse_math": False,
    "font.size": 11,
    "legend.frameon": False,
    "legend.handleheight": 1.1,
}


def write_picture(
    path: Path, raster: Raster, panels: Sequence[Colouring], *, unit: str, caption: str
) -> None:
    """Write a PNG of one cloud in each colouring, side by side, with the last one's key."""
    images = [raster.paint(panel.colours) for panel in panels]
    dpi = max(images[0].shape) / _INCHES
    height, width = (pixels / dpi for pixels in images[0].shape[:2])
    with (
        style.context(["default", _STYLE]),
        warnings.catch_warnings(),
        replacing(path) as temporary,
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # names may be in any script
        # Positions are in inches, and the page grows round whatever is drawn.
        figure = Figure(figsize=(1, 1), dpi=dpi)
        for number, (panel, image) in enumerate(zip(panels, images, strict=True)):
            axes = figure.add_axes((number * (width + _GAP), 0, width, height))
            axes.imshow(image, interpolation="none", extent=(0, width, 0, height))
            axes.set_title(_plain(panel.title), loc="left", x=0.1 / width, size=14)
            axes.set_axis_off()
        _draw_key(figure, panels[-1], len(panels) * (width + _GAP), height)
        _draw_scale_bar(figure.axes[0], raster.pixel_length * dpi, unit)
        figure.text(0.1, -0.6, _plain(caption, 200), color="0.4", size=10)
        figure.savefig(temporary, format="png", bbox_inches="tight", pad_inches=0.2)


def _draw_key(figure: Figure, colouring: Colouring, left: float, top: float) -> None:
    if colouring.bar is not None:
        length = min(top - 0.3, 4)
        top -= length + 0.15
        bar = figure.colorbar(colouring.bar, figure.add_axes((left, top, 0.2, length)))
        bar.outline.set_visible(False)
        bar.ax.ticklabel_format(useOffset=False, scilimits=(-5, 10))
    if colouring.legend:
        patches = [Patch(color=colour) for _, colour in colouring.legend]
        texts = [_plain(text) for text, _ in colouring.legend]
        corner = (left - 0.15, top)
        figure.legend(patches, texts, loc="upper left", bbox_to_anchor=corner, handlelength=1)


def _draw_scale_bar(axes: Axes, length_per_inch: float, unit: str) -> None:
    longest = 2 * length_per_inch
    power = 10.0 ** math.floor(math.log10(longest))
    length = next(step * power for step in (5, 2, 1) if step * power <= longest or step == 1)
    end = 0.1 + length / length_per_inch
    bar = Line2D([0.1, end], [-0.2, -0.2], lw=3, color="0.15", solid_capstyle="butt", clip_on=False)
    axes.add_line(bar)
    axes.text(end + 0.1, -0.2, f"{length:g} {unit}", va="center")


def _plain(text: str, longest: int = _LONGEST_TEXT) -> str:
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 :]}"
