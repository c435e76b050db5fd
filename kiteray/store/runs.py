"""Run records: one JSON document for each run."""

import json
import secrets
from datetime import UTC, datetime
from typing import Any

from kiteray.errors import InputError, did_you_mean, some
from kiteray.home import data_folder
from kiteray.location import Location

FORMAT = 1


def new_run_id() -> str:
    """Sorts by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


class Runs:
    def __init__(self) -> None:
        self.root = Location.of(data_folder()) / "runs"

    def save(self, document: dict[str, Any]) -> None:
        (self.root / f"{document['run_id']}.json").write(json.dumps(document, indent=2).encode())

    def ids(self) -> list[str]:
        """Newest first."""
        files = [info for info in self.root.files() if info.extension == "json"]
        files.sort(key=lambda info: (info.base_name[:15], info.mtime_ns), reverse=True)
        return [info.base_name.removesuffix(".json") for info in files]

    def find(self, name: str) -> Location:
        """`name` is a run's id, a part of it that no other has, or `latest`."""
        ids = self.ids()
        matches = ids[:1] if name == "latest" else [run_id for run_id in ids if name in run_id]
        if len(matches) > 1:
            raise InputError(f"{name!r} matches several runs: {some(matches)}")
        if not matches:
            raise InputError(f"there is no run {name!r}{did_you_mean(name, ids, 0.9) or '; see `kiteray runs list`'}")
        return self.root / f"{matches[0]}.json"


def read_run(location: Location) -> dict[str, Any]:
    try:
        document = json.loads(location.read())
        newer = document["format"] > FORMAT
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{location} is damaged, or not a kiteray run") from None
    if newer:
        raise InputError(f"{location} has format {document['format']}, which needs a newer kiteray")
    return document
