"""What all plots share."""

import io
import threading
import warnings
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure

from kiteray.text import escape_controls

# Okabe and Ito's palette, which the colour-blind can tell apart. Shapes repeat what colours say.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
SHAPES = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "X": "✖"}
BLUE, ORANGE, GREY = *COLOURS[:2], "#B0B0B0"
PANEL = (3.0, 2.5)  # inches: narrow enough that a phone need not shrink a plot's text
STYLE = {
    "text.parse_math": False,  # a class may be called $x$
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "svg.fonttype": "none",
    "svg.hashsalt": "kiteray",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}

_style_in_use = threading.Lock()  # matplotlib's style is global, and the service draws in threads


class Mark(NamedTuple):
    """How a plot draws one series. Its legend is in the page, where a long name can wrap."""

    colour: str
    marker: str

    @property
    def glyph(self) -> str:
        return SHAPES[self.marker]


class Plot(NamedTuple):
    """A drawn plot, with the text that stands for it."""

    url: str
    description: str


@contextmanager
def drawing(width: float, height: float) -> Iterator[Figure]:
    """Give a figure in kiteray's style, and put matplotlib's settings back when the block ends."""
    with _style_in_use, mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        yield Figure(figsize=(width, height), layout="constrained")


def as_url(figure: Figure) -> str:
    """Encode a figure as an SVG in a `data:` URL."""
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"


def shortened(name: str, most: int = 32) -> str:
    """Fit a name on one short line, by leaving out its middle."""
    line = " ".join(escape_controls(name).splitlines())
    return line if len(line) <= most else f"{line[: most // 2]}…{line[1 - most // 2 :]}"
