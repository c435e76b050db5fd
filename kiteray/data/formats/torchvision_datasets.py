"""torchvision's data sets by name: `torchvision:CIFAR10`, or `torchvision:CIFAR10@folder` if it is there."""

import inspect
import sys
import threading
from contextlib import redirect_stdout
from typing import Any

from kiteray.data.formats.in_memory import list_dataset
from kiteray.data.listing import Listing, split_name
from kiteray.errors import InputError, one_line, unknown
from kiteray.settings import TargetSettings
from kiteray.store.home import scratch_folder

PREFIX = "torchvision:"
_STDOUT_LOCK = threading.Lock()  # two redirections that overlapped would not put stdout back


def list_named(target: str, settings: TargetSettings) -> Listing:
    from torchvision import datasets

    name, _, folder = target.removeprefix(PREFIX).partition("@")
    known = {known.casefold(): known for known in datasets.__all__}
    if name.casefold() not in known:
        raise unknown("torchvision data set", name, known.values())
    kind = getattr(datasets, known[name.casefold()])
    accepted = inspect.signature(kind).parameters
    split = split_name(settings.split or "train")
    options: dict[str, Any] = {"download": not folder} if "download" in accepted else {}
    if "train" in accepted:
        if split not in ("train", "test"):
            raise InputError(f"{target} comes one split at a time; give --split train or --split test", "split")
        options["train"] = split == "train"
    elif "split" in accepted and settings.split:
        options["split"] = settings.split
    try:
        with _STDOUT_LOCK, redirect_stdout(sys.stderr):
            dataset = kind(folder or scratch_folder() / "datasets", **options)
    except Exception as error:  # each data set fails in its own way
        raise InputError(f"cannot load {target}: {one_line(error)}") from error
    listing = list_dataset(dataset, settings)
    listing.entries = [entry._replace(split=split) for entry in listing.entries]
    return listing
