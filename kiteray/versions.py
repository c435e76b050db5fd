"""The versions that a result depends on, read without importing the libraries."""

import platform
from functools import cache
from importlib.metadata import version

import kiteray

LIBRARIES = ("ray", "torch", "torchvision", "timm", "transformers", "numpy", "pillow", "pyarrow")


@cache
def versions() -> dict[str, str]:
    installed = {name: version(name) for name in LIBRARIES}
    return {"kiteray": kiteray.__version__, "python": platform.python_version(), **installed}
