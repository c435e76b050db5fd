"""Opening stored runs."""

import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from kiteray.errors import InputError
from kiteray.location import Location
from kiteray.progress import Observer
from kiteray.ranking import Ranking
from kiteray.store.runs import Runs, read_run


def load_run(run: str | os.PathLike[str]) -> Ranking:
    """A stored run by its id, a part of that, or `latest`; or a run that was saved as a JSON file."""
    return _load(Location.of(run) if Path(run).suffix == ".json" and Path(run).is_file() else Runs().find(str(run)))


def stored_runs(observer: Observer) -> Iterator[Ranking]:
    """Newest first. One that cannot be opened is reported, and left as it is."""
    runs = Runs()
    for run_id in runs.ids():
        try:
            yield _load(runs.root / f"{run_id}.json")
        except InputError as error:
            observer.warn(str(error))


def _load(location: Location) -> Ranking:
    try:
        return Ranking.model_validate(read_run(location))
    except ValidationError:
        raise InputError(f"{location} is damaged, or not a kiteray run") from None
