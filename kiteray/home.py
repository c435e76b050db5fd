"""Where state lives: under KITERAY_HOME, or in the user's data and cache folders."""

import os
from pathlib import Path

from platformdirs import user_cache_path, user_data_path


def data_folder() -> Path:
    home = os.environ.get("KITERAY_HOME")
    return Path(home).expanduser() if home else user_data_path("kiteray")


def cache_folder() -> Path:
    return data_folder() / "cache" if os.environ.get("KITERAY_HOME") else user_cache_path("kiteray")
