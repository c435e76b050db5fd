"""Clearing up after an embedded Ray.

As a script it reads the ids of Ray's processes, and acts once its input closes, as it does when its parent is killed.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def clear(folder: str, processes: list[psutil.Process]) -> None:
    """Left alone, workers take a moment to notice that Ray has gone, and its agents a minute."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=0.5)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    watched = []  # a Process knows its start time, so an id that is reused is not mistaken for it
    for line in sys.stdin:
        with suppress(psutil.Error):
            watched.append(psutil.Process(int(line)))
    clear(sys.argv[1], watched)
