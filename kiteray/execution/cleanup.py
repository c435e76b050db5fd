"""Clearing up after an embedded Ray, and a session's files.

As a script it reads the ids of Ray's processes, and acts once its input closes, as it does when its parent is killed.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil


@contextmanager
def watching(folders: list[str]) -> Iterator[IO[str] | None]:
    """Run this script beside the block, and yield its input. It acts only if this process is killed meanwhile."""
    command = [sys.executable, "-P", __file__, *folders]
    watcher = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)
    try:
        yield watcher.stdin
    finally:
        watcher.kill()
        watcher.communicate()


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Make a folder that goes at the end of the block, or when this process is killed."""
    folder = tempfile.mkdtemp(prefix="session-", dir=parent)
    with watching([folder]):
        try:
            yield Path(folder)
        finally:
            clear([folder], [])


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
