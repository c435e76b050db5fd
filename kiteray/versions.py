"""The versions that a result depends on, read without importing the libraries."""

import platform
from contextlib import suppress
from functools import cache

__version__ = "0.2.0.dev0"
LIBRARIES = ("ray", "torch", "torchvision", "timm", "transformers", "open_clip_torch", "numpy", "pillow", "pyarrow")


@cache
def versions() -> dict[str, str]:
    from importlib import metadata  # it would double the time of `import kiteray`

    installed = {}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # open_clip is an extra, and work in process needs no Ray
            installed[name] = metadata.version(name)
    return {"kiteray": __version__, "python": platform.python_version(), **installed}
