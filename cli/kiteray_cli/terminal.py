"""Plans, warnings and progress on standard error; results on standard output."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Self

from kiteray.progress import Observer, Pace
from kiteray_cli.debug import is_debugging


class Terminal(Observer):
    """Shows progress as a bar on a terminal, and as a line now and then where standard error is a log."""

    def __init__(self, bar: bool = True) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        console = Console(stderr=True, force_terminal=sys.stderr.isatty())
        self._bar = Progress(
            TextColumn("{task.description:9}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(compact=True),
            console=console,
            transient=True,
            redirect_stdout=False,  # rich would send it to this console, and it is for results alone
            redirect_stderr=False,
            speed_estimate_period=600,  # a large model can take minutes between two steps
            disable=not bar or is_debugging() or not console.is_interactive,  # a bar would draw over the log's lines
        )
        self._task, self._pace = self._bar.add_task("", visible=False), Pace()
        self._last_text = ""
        self._printing = redirect_stdout(sys.stderr)  # a model or a library may print while it works

    def __enter__(self) -> Self:
        self._printing.__enter__()
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.live.stop()
        self._printing.__exit__(None, None, None)

    def plan(self, topic: str, text: str) -> None:
        from kiteray.text import paragraph

        shown = "the trial above" if topic == "Leader" and text == self._last_text else text
        self._bar.console.out(paragraph(shown, f"{topic:9} "), highlight=False)
        self._last_text = text

    def warn(self, text: str) -> None:
        self.plan("Warning", text)

    def progress(self, stage: str, done: float, total: float) -> None:
        if self._bar.disable:
            self._pace.update(stage, done, total)
            if self._pace.is_due():
                self._bar.console.out(f"{stage:9} {self._pace}", highlight=False)
        elif total > 0:
            if not done or stage != self._bar.tasks[0].description:
                self._bar.reset(self._task, total=1, description=stage, visible=True)
            self._bar.update(self._task, completed=done / total)  # a share, since a new total would reset the estimate


def check_output(output: Path | None, *inputs: object) -> None:
    """Refuse, before any work, a path where a result's table cannot be written, or that is one of `inputs`."""
    from kiteray.store import outputs

    if output:
        outputs.check_output(output, inputs=inputs)


def check_ranking_output(output: Path | None, *inputs: object) -> None:
    """Do as `check_output` does, but allow an HTML report too."""
    from kiteray.store import outputs

    if output:
        outputs.check_output(output, outputs.RANKING_SUFFIXES, inputs)


def show(result: Any, as_json: bool, output: Path | None = None) -> None:
    """Print a result as text or JSON, and write it to `output` too."""
    from kiteray.store.outputs import save_result

    print(result.model_dump_json(indent=2) if as_json else result)
    if output:
        save_result(result, output)
