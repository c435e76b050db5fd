import subprocess
import sys

import pytest
from typer.main import get_command

from kiteray_cli.main import app
from samples import kiteray_command

LOGGING_COMMAND = """
import logging, os, kiteray
from kiteray_cli.main import main

def evaluate(*arguments):
    logging.getLogger("kiteray").debug("it failed", exc_info=ValueError("a name \\x1b[2J"))
    raise kiteray.ModelError(f"KITERAY_DEBUG is {os.environ.get('KITERAY_DEBUG')}")

kiteray.evaluate = evaluate
main()
"""


def test_every_command_takes_debug():
    def commands(group):
        for command in group.commands.values():
            yield from commands(command) if hasattr(command, "commands") else [command]

    assert all(any("--debug" in option.opts for option in command.params) for command in commands(get_command(app)))


@pytest.mark.parametrize(("before", "after"), [(["--debug"], []), ([], ["--debug"])], ids=["before", "after"])
def test_an_error_shows_its_cause_with_the_same_status(before, after, tmp_path):
    result = kiteray_command(*before, "models", "--zoo", "absent.txt", *after, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert "FileNotFoundError" in result.stderr and "direct cause" in result.stderr
    assert result.stderr.splitlines()[-1].startswith("Error: cannot read the zoo file")


def test_the_library_is_told_and_its_log_is_shown_once():
    def run(*flags):
        command = [sys.executable, "-c", LOGGING_COMMAND, *flags, "evaluate", "--truth", "truth.csv", *flags]
        return subprocess.run(command, capture_output=True, text=True)

    plain, debugged = run(), run("--debug")
    assert (plain.returncode, plain.stderr) == (1, "Error: KITERAY_DEBUG is None\n")
    assert debugged.returncode == 1 and debugged.stderr.endswith("Error: KITERAY_DEBUG is 1\n")
    assert debugged.stderr.count("DEBUG it failed\nValueError: a name \\x1b[2J") == 1


def test_help_imports_nothing_heavy():
    imports = kiteray_command("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in names and not names & {"numpy", "pydantic", "ray", "torch", "rich.progress"}
