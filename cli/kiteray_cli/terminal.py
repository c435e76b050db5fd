"""Plans, warnings and progress on standard error; results on standard output."""

import sys
from pathlib import Path
from typing import Any, Self

from kiteray.progress import Observer, Pace

BAR_WIDTH = 30


class Terminal(Observer):
    """A bar that redraws itself on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._interactive = sys.stderr.isatty()
        self._pace = Pace()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write("")  # clears the bar

    def plan(self, topic: str, text: str) -> None:
        from kiteray.text import paragraph

        self._write(paragraph(text, f"{topic:10}") + "\n")

    def warn(self, text: str) -> None:
        self.plan("Warning", text)

    def progress(self, stage: str, done: float, total: float) -> None:
        pace = self._pace
        pace.update(stage, done, total)
        if not self._interactive and pace.is_due():
            self._write(f"{stage:9} {pace}\n")
        elif self._interactive and total > 0 and (pace.share in (0, 1) or pace.is_due(0.1)):
            self._write(f"{stage:9} {'━' * round(pace.share * BAR_WIDTH):·<{BAR_WIDTH}} {pace}")

    def _write(self, text: str) -> None:
        print(("\r\x1b[K" if self._interactive else "") + text, end="", file=sys.stderr, flush=True)


def check_output(output: Path | None, *inputs: object) -> None:
    from kiteray.report import files

    if output:
        files.check_output(output, inputs=inputs)


def check_ranking_output(output: Path | None, *inputs: object) -> None:
    from kiteray.report import files

    if output:
        files.check_output(output, files.RANKING_SUFFIXES, inputs)


def show(result: Any, as_json: bool, output: Path | None = None) -> None:
    from kiteray.report.files import save_result

    print(result.model_dump_json(indent=2) if as_json else result)
    if output:
        save_result(result, output)
