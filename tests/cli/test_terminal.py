"""The plan and the progress on standard error."""

import io
import re
import sys

import pytest

from kiteray import progress
from kiteray_cli.terminal import Terminal

HOSTILE = "[bold]:smile:\x1b[2J"


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def screen(monkeypatch):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "KITERAY_DEBUG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    return Screen()


def test_a_terminal_gets_a_bar_that_is_cleared_and_names_stay_text(screen, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", screen)
    with Terminal() as terminal:
        terminal.progress("Nothing", 0, 0)
        terminal.progress("Measuring", 1, 1)
        terminal.progress("Extracting", 0, 8)
        terminal.progress("Extracting", 1, 4)
        terminal.warn(HOSTILE)
        print("chatter")
    print("result")
    shown = screen.getvalue()
    assert re.search(r"Extracting.*━.*25%", shown) and "Nothing" not in shown
    assert r"Warning   [bold]:smile:\x1b[2J" in shown and "\x1b[2J" not in shown
    assert shown.endswith("\x1b[2K") and "\x1b[?25h" in shown  # the line is erased, and the cursor is back
    assert capsys.readouterr().out == "result\n" and "chatter" in shown


def test_a_log_gets_a_plain_line_now_and_then(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with Terminal() as terminal:
        terminal.plan("Target", HOSTILE)
        for second in range(16):
            monkeypatch.setattr(progress.time, "monotonic", lambda second=second: second)
            terminal.progress("Scoring", second, 100)
    assert capsys.readouterr() == ("", "Target    [bold]:smile:\\x1b[2J\nScoring   10%, about 1:30 left\n")


def test_no_bar_draws_over_the_debugging_log(screen, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("KITERAY_DEBUG", "1")
    with Terminal() as terminal:
        terminal.progress("Scoring", 1, 2)
        terminal.plan("Model", "one")
    assert screen.getvalue() == "Model     one\n"
