"""The thread pool for decoding and comparing images in the calling process."""

import os
from concurrent.futures import ThreadPoolExecutor

MOST_THREADS = 8


def image_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1))
