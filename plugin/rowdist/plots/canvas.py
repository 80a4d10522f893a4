"""The figure class, style, colors and label formatting that all plots share."""

import io
import re
import textwrap
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from rich.cells import cell_len, set_cell_size

from rowdist.formatting.values import escape_unprintable, format_value

TEXT_COLOR = "#1c2430"
MUTED_TEXT_COLOR = "#5b6675"
AXIS_COLOR = "#dde2e9"
PRIMARY_COLOR = "#2f6fb3"
HIGHLIGHT_COLOR = "#c8452f"
CLUSTER_COLORS = [
    "#2f6fb3", "#e08a1e", "#2a9d78", "#c8508f", "#7b5fc4",
    "#8c6239", "#2aa5c9", "#8f9c1f", "#d0503c", "#34455c",
]  # fmt: skip
OTHER_CLUSTER_COLOR = "#929ba8"  # for the clusters beyond `CLUSTER_COLORS`
# Figure widths in inches. Both remain legible when scaled to a phone's screen.
NARROW_WIDTH = 3.9
FULL_WIDTH = 5.0
MAX_LABEL_WIDTH = 18  # character cells; an East Asian wide character takes two

_STYLE: Any = {
    "text.parse_math": False,  # a value such as "$5 to $10" is not mathtext
    "svg.fonttype": "none",  # use the browser's fonts, which cover more scripts than matplotlib's
    "font.size": 9,
    "text.color": TEXT_COLOR,
    "axes.edgecolor": AXIS_COLOR,
    "axes.labelcolor": MUTED_TEXT_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "grid.color": "#edf0f4",
    "xtick.color": AXIS_COLOR,
    "ytick.color": AXIS_COLOR,
    "xtick.labelcolor": MUTED_TEXT_COLOR,
    "ytick.labelcolor": MUTED_TEXT_COLOR,
}


@contextmanager
def apply_style() -> Iterator[None]:
    """Override the user's rcParams with rowdist's style, within the context."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


class Plot(Figure):
    """A Figure with a title and a caption, which a notebook displays without pyplot."""

    title: str
    caption: str

    def draw(self, renderer: RendererBase) -> None:
        with apply_style():  # matplotlib creates ticks lazily, at draw time
            super().draw(renderer)

    def svg(self) -> str:
        """Render the plot as an <svg> element to embed in an HTML page.

        The element ids are deterministic. They have a prefix derived from the title and the
        caption, so that they do not collide with those of another plot on the page.
        """
        buffer = io.StringIO()
        empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        with apply_style(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            self.savefig(buffer, format="svg", dpi=220, metadata=empty_metadata)
        markup = re.sub(r'<g id="[^"]*"', "<g", buffer.getvalue())
        checksum = zlib.crc32(f"{self.title} {self.caption}".encode())
        for i, random_id in enumerate(re.findall(r'<[^>]* id="([^"]+)"', markup)):
            markup = markup.replace(random_id, f"p{checksum:x}-{i}")
        return markup[markup.index("<svg") :]

    def remove_titles(self) -> "Plot":
        """Hide the title and the caption, for a page that renders them itself. Return `self`."""
        for text in self.texts:
            text.set(visible=False, in_layout=False)
        self.set_figheight(self.get_figheight() - _compute_titles_height(self))
        return self

    def _repr_svg_(self) -> str:
        return self.svg()


def create_plot(title: str, caption: str, width: float, height: float) -> tuple[Plot, Axes]:
    """Create an empty plot, `width` inches wide, with `height` inches between title and caption."""
    plot = Plot(layout="constrained")
    plot.title, plot.caption = title, caption
    # An inch holds about 9 characters of the title, or 15 of the caption.
    plot.suptitle(format_label(title, int(9 * width)), x=0.01, ha="left", size=11, weight="bold")
    wrapped_caption = textwrap.fill(caption, int(15 * width))
    plot.supxlabel(wrapped_caption, x=0.01, ha="left", size=8, color=MUTED_TEXT_COLOR)
    plot.set_size_inches(width, height + _compute_titles_height(plot))
    return plot, plot.add_subplot()


def _compute_titles_height(plot: Plot) -> float:
    """Compute the combined height of the title and the caption, in inches."""
    return 0.45 + 0.135 * plot.get_supxlabel().count("\n")


def format_label(value: object, max_width: int = MAX_LABEL_WIDTH) -> str:
    """Format `value` in at most `max_width` character cells.

    The middle of a long label is elided, because long names often differ only in their suffix.
    """
    text = escape_unprintable(value) if isinstance(value, str) and value else format_value(value)
    if cell_len(text) <= max_width:
        return text
    suffix_width = max_width // 3
    prefix = set_cell_size(text, max_width - suffix_width - 1).rstrip()
    suffix = set_cell_size(text[::-1], suffix_width).rstrip()[::-1]
    return f"{prefix}…{suffix}"


def get_cluster_color(label: int) -> str:
    return CLUSTER_COLORS[label] if label < len(CLUSTER_COLORS) else OTHER_CLUSTER_COLOR


def remove_frame(axes: Axes) -> None:
    """Hide the spines and tick marks of `axes`, keeping the tick labels."""
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelcolor=TEXT_COLOR)
