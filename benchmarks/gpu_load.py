"""Sampling how busy the first GPU is, as `nvidia-smi` reports it."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

COMMAND = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]


@contextmanager
def gpu_load() -> Iterator[list[int]]:
    """Give a list that holds, once the block has ended, the percentage for each tenth of a second, if any."""
    samples: list[int] = []
    if not shutil.which(COMMAND[0]):
        yield samples
        return
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(COMMAND, stdout=log) as watcher:
            try:
                yield samples
            finally:
                watcher.terminate()
        log.seek(0)
        samples += map(int, filter(bytes.isdigit, log.read().splitlines()))  # a card may not report its load
