"""Records of runs: one JSON document each, named for the run."""

import json
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import BaseModel

from kiteray.errors import InputError, abbreviate, did_you_mean, require_format
from kiteray.store.home import data_folder
from kiteray.store.location import Location

FORMAT = 1
Document = TypeVar("Document", bound=BaseModel)


class DamagedRecord(InputError):
    """A stored document cannot be read."""


def new_run_id() -> str:
    """A unique id for a run. Ids sort by time."""
    moment = datetime.now(UTC)
    return f"{moment:%Y%m%d-%H%M%S}-{moment.microsecond * 256 // 10**6:02x}{secrets.token_hex(2)}"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def match_run(name: str, newest_first: Sequence[str]) -> str:
    """The id of the run that `name` means: an id, a part that no other id has, or `latest`."""
    matches = newest_first[:1] if name == "latest" else [run_id for run_id in newest_first if name in run_id]
    if len(matches) > 1:
        raise InputError(f"{name!r} matches several runs: {abbreviate(matches)}")
    if not matches:
        hint = did_you_mean(name, newest_first, 0.9) or "; see `kiteray runs list`"
        raise InputError(f"there is no run {name!r}{hint}")
    return matches[0]


class Records:
    """A folder of JSON documents in the home folder, one for each run."""

    def __init__(self, folder: str = "runs", format: int = FORMAT) -> None:
        self._root, self._format = data_folder() / folder, format

    def location(self, run_id: str) -> Location:
        return self._root / f"{run_id}.json"

    def save(self, document: dict[str, Any], indent: int | None = 2) -> None:
        self.location(document["run_id"]).write(json.dumps(document, indent=indent).encode())

    def ids(self) -> list[str]:
        """The ids of the stored documents, newest first."""
        names = (info.base_name for info in self._root.files() if info.extension == "json")
        return sorted((name.removesuffix(".json") for name in names), reverse=True)

    def read(self, location: Location, kind: type[Document]) -> Document:
        try:
            document = json.loads(location.read())
            require_format(location, document["format"], self._format)
            return kind.model_validate(document)
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise DamagedRecord(f"{location} is damaged, or not a kiteray run") from error
