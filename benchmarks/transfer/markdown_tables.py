"""Tables as the manual writes them."""

from collections.abc import Iterable, Sequence


def show(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    print(lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:], "", sep="\n")
