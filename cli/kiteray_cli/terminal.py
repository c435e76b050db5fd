"""Plans, warnings and progress on standard error; results on standard output."""

import sys
import time
from pathlib import Path
from typing import Any, Self

from kiteray.progress import Observer

SECONDS_BETWEEN_LINES = 10
BAR_WIDTH = 30


class Terminal(Observer):
    """A bar that redraws itself on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._interactive = sys.stderr.isatty()
        self._stage, self._started, self._shown = "", 0.0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write("\n" if self._interactive and self._stage else "")

    def plan(self, topic: str, text: str) -> None:
        from kiteray.report.text import paragraph

        self._write(paragraph(text, f"{topic:10}") + "\n")

    def warn(self, text: str) -> None:
        self.plan("Warning", text)

    def progress(self, stage: str, done: float, total: float) -> None:
        now = time.monotonic()
        if stage != self._stage or not done:
            self._stage, self._started = stage, now
            self._shown = 0 if self._interactive else now
        if total <= 0 or now - self._shown < (0.1 if self._interactive else SECONDS_BETWEEN_LINES):
            return
        self._shown, share = now, min(1, done / total)
        minutes, seconds = divmod(round((now - self._started) * (1 - share) / share) if share else 0, 60)
        left = f", about {minutes}:{seconds:02} left" if 0 < share < 1 else ""
        bar = f"{'━' * round(share * BAR_WIDTH):·<{BAR_WIDTH}} " if self._interactive else ""
        self._write(f"{stage:10}{bar}{share:.0%}{left}" + ("" if self._interactive else "\n"))

    def _write(self, text: str) -> None:
        print(("\r\x1b[K" if self._interactive else "") + text, end="", file=sys.stderr, flush=True)


def check_output(output: Path | None, *inputs: object) -> None:
    from kiteray.report import files

    if output:
        files.check_output(output, inputs=inputs)


def show(result: Any, as_json: bool, output: Path | None = None) -> None:
    from kiteray.report.files import save_result

    print(result.model_dump_json(indent=2) if as_json else result)
    if output:
        save_result(result, output)
