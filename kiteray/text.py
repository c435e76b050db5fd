"""Plain text for a terminal. Names from users' data are shown as they are, and never act on it."""

import io
import re
import textwrap
from collections.abc import Iterable, Sequence

from kiteray.global_state import keeping_random_state

with keeping_random_state():  # rich draws a number when it is imported
    from rich.console import Console
    from rich.filesize import decimal
    from rich.table import Table
    from rich.text import Text

WIDTH = 80
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def paragraph(text: str, indent: str = "") -> str:
    """Wrap text to the terminal's width. Model names and paths are never broken, so that they can be copied."""
    return textwrap.fill(
        escape_controls(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_on_hyphens=False,
        break_long_words=False,
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1, gap: int = 2) -> str:
    """Lay out a table. The first `text_columns` are set left, and fold when the figures need the room."""
    grid = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False)
    for index, heading in enumerate(headings):
        is_text = index < text_columns
        grid.add_column(
            Text(escape_controls(heading)), justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(escape_controls(str(cell))) for cell in row))
    page = io.StringIO()
    Console(file=page, width=WIDTH, color_system=None, force_jupyter=False, legacy_windows=False).print(grid)
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def sections(*parts: str | Iterable[str]) -> str:
    """Join blocks of text with blank lines. A list of sentences is one block."""
    blocks = (part if isinstance(part, str) else "\n".join(map(paragraph, part)) for part in parts)
    return "\n\n".join(block for block in blocks if block)


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure(value: float | None, digits: int = 3) -> str:
    return "n/a" if value is None else f"{value:.{digits}f}"


def chance(probability: float) -> str:
    """A probability as a percentage. It is never 0% or 100%, since no sample gives certainty."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def byte_size(count: float) -> str:
    return decimal(int(count))


def duration(seconds: float) -> str:
    """A length of time in the units of `--budget`, such as `45s`, `12m` or `2.5h`."""
    if seconds < 120:
        return f"{seconds:.0f}s"
    return f"{seconds / 60:.0f}m" if seconds < 7200 else f"{round(seconds / 3600, 1):g}h"


def millions(count: float) -> str:
    """A number of parameters, such as `11.2M`."""
    return f"{count / 1e6:,.1f}M" if count >= 1e5 else f"{count / 1e3:.1f}k"
