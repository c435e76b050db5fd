"""Clearing up after an embedded Ray.

As a script it reads the ids of Ray's processes, and acts once its input closes, as it does when its parent is killed.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def clear(folders: list[str], processes: list[psutil.Process]) -> None:
    """Kill Ray's processes and remove its folders. Left alone, its agents take a minute to notice that it has gone."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=0.5)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    watched = []  # a Process knows its start time, so an id that is reused is not mistaken for it
    for line in sys.stdin:
        with suppress(psutil.Error):
            watched.append(psutil.Process(int(line)))
    clear(sys.argv[1:], watched)
