"""How a target would be read, and what else could be chosen, before any run is queued."""

import shlex
from contextlib import suppress
from typing import Any

from pyarrow import fs

from kiteray.data.labels.recognisers.reading import NeedsChoice
from kiteray.data.labels.survey import Survey
from kiteray.data.sources.archives import ARCHIVE_SUFFIXES, list_archive
from kiteray.data.sources.folders import list_folder
from kiteray.data.target import Target
from kiteray.errors import InputError
from kiteray.service.config import ServiceConfig
from kiteray.service.results import public_message, without_folders
from kiteray.service.schemas import Choice, Inspection, LabelSheet
from kiteray.settings import TargetSettings
from kiteray.store.location import Location

MOST_COLUMNS = 200


def inspect_target(location: Location, settings: TargetSettings, config: ServiceConfig) -> Inspection:
    """List a target without decoding its images. One that cannot be read as asked still gives its sheets."""
    found = Inspection(sheets=_sheets(location))
    try:
        target = Target(location, settings)
        found.splits = sorted({entry.split for entry in target.listing.entries if entry.split})
        found.target = target.summary(0)
        found.headline, found.metrics = found.target.headline(), [metric.name for metric in target.task.metrics]
    except NeedsChoice as error:
        found.problem = without_folders(error.problem, config)
        found.choices = [
            Choice(description=what, settings=chosen)
            for what, command in error.choices
            if (chosen := _settings_of(command, str(location)))
        ]
    except InputError as error:
        found.problem = public_message(error, config)
    return found


def _sheets(location: Location) -> list[LabelSheet]:
    """List the sheets in a folder or an archive that name its images."""
    with suppress(InputError, OSError):  # the reading of the target reports these
        is_folder = location.info().type == fs.FileType.Directory
        if is_folder or location.name.lower().endswith(ARCHIVE_SUFFIXES):
            tree = list_folder(location) if is_folder else list_archive(location)
            return [
                LabelSheet(
                    path=sheet.path,
                    columns=[name for name in sheet.table.columns if name != sheet.image_column][:MOST_COLUMNS],
                )
                for sheet in Survey(tree, str(location), TargetSettings(), is_folder).sheets
            ]
    return []


def _settings_of(command: str, source: str) -> dict[str, Any]:
    """Turn the options of a suggested `kiteray inspect --target SOURCE` into a request's settings."""
    words, settings = shlex.split(command)[4:], dict[str, Any]()
    for flag, value in zip(words[::2], words[1::2], strict=True):
        name = flag.removeprefix("--").replace("-", "_")
        if name == "label_column":
            settings.setdefault(name, []).append(value)
        else:
            settings[name] = value.removeprefix(f"{source}/") if name == "labels" else value
    return settings
