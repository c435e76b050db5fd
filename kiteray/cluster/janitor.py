"""Clearing up after an embedded Ray. As a script it waits for its input to close, as it does when its parent dies."""

import os
import shutil
import sys
from contextlib import suppress

import psutil


def processes_using(folder: str) -> list[psutil.Process]:
    """Each of Ray's daemons has the folder, which is one Ray's alone, in an argument; workers are their children."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and any(f"{folder}/session_" in word for word in process.cmdline()):
                found += [process, *process.children(recursive=True)]
    return found


def clear(folder: str, processes: list[psutil.Process]) -> None:
    """Left alone, workers take a moment to notice that Ray has gone, and its agents a minute."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=0.5)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    clear(sys.argv[1], processes_using(sys.argv[1]))
