"""Pillow's pixel limit, raised to kiteray's own while a file is read."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from kiteray.data.limits import MAX_PIXELS


class _PillowLimit:
    """Pillow's limit is global, so the first thread to enter raises it, and the last one puts it back."""

    def __init__(self) -> None:
        self._lock, self._threads, self._callers_limit = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    @contextmanager
    def raised(self) -> Iterator[None]:
        with self._lock:
            if not self._threads:
                self._callers_limit = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self._callers_limit and max(self._callers_limit, MAX_PIXELS)
            self._threads += 1
        try:
            yield
        finally:
            with self._lock:
                self._threads -= 1
                if not self._threads:
                    Image.MAX_IMAGE_PIXELS = self._callers_limit


pillow_limit_raised = _PillowLimit().raised
