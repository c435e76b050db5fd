"""Where state lives: under KITERAY_HOME, which may be in a bucket, or in the user's data and cache folders."""

import os
from pathlib import Path

from platformdirs import user_cache_path, user_data_path

from kiteray.store.location import Location


def data_folder() -> Location:
    return Location.of(os.environ.get("KITERAY_HOME") or user_data_path("kiteray"))


def cache_folder() -> Location:
    return data_folder() / "cache" if os.environ.get("KITERAY_HOME") else Location.of(user_cache_path("kiteray"))


def scratch_folder() -> Path:
    """A folder on this machine's disk. The system's temporary folder is avoided, as it is often in memory."""
    cache = cache_folder()
    folder = Path(cache.path) if cache.is_local else user_cache_path("kiteray")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
