"""Silencing a library's warnings from several threads."""

import warnings
from concurrent.futures import ThreadPoolExecutor

from kiteray.global_state import ignoring_warnings, ignoring_warnings_beside_others


def test_images_can_be_read_while_ray_starts_and_no_filter_stays():
    def read():
        with ignoring_warnings("PIL"):
            return True

    before = list(warnings.filters)
    with ThreadPoolExecutor(1) as pool, ignoring_warnings_beside_others("ray"):
        assert pool.submit(read).result(timeout=30)
    assert warnings.filters == before
