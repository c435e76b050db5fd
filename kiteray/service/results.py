"""Stored runs and errors as the service shows them: without the server's paths, or the words of its libraries."""

from functools import lru_cache
from pathlib import PurePath

from pyarrow import fs

from kiteray.errors import InputError, KiterayError, one_line
from kiteray.pipeline.run import Ranking
from kiteray.report.snippets import move_winner
from kiteray.service.config import ServiceConfig
from kiteray.service.schemas import Refusal, RunFindings
from kiteray.store.home import data_folder
from kiteray.store.location import Location
from kiteray.store.runs import Records

PATH_SETTINGS = ("labels", "image_root")
UNEXPECTED = "the service met an unexpected error; its operator will find the cause in the log"

ResultStamp = tuple[int | None, int | None]


class Results:
    """Reads finished runs, and reads one again when a later `verify` has changed it."""

    def __init__(self) -> None:
        self._records = Records()
        self._ranking = lru_cache(64)(self._read)
        self._outcome = lru_cache(10_000)(self._summarise)
        self._report = lru_cache(16)(self._render)

    def ranking(self, run_id: str) -> Ranking:
        return self._ranking(run_id, self._stamp(run_id))

    def report(self, run_id: str, thumbnails: bool) -> str:
        return self._report(run_id, self._stamp(run_id), thumbnails)

    def outcome(self, run_id: str) -> RunFindings | None:
        """Summarise a run for its row. One whose result is gone has no outcome."""
        try:
            return self._outcome(run_id, self._stamp(run_id))
        except Refusal:
            return None

    def winner(self, run_id: str) -> Location:
        """Locate a run's trained model. No file outside the store's `winners` is ever handed out."""
        if not (verification := self.ranking(run_id).verification):
            raise Refusal(409, "run_id", "this run trained no model; send it again with the command select")
        file = (data_folder() / "winners").as_boundary() / verification.saved
        if not (file.name.startswith(run_id) and file.is_in_bounds and file.info().type == fs.FileType.File):
            raise Refusal(410, "run_id", "this run's winner is not in the service's store")
        return file

    def _stamp(self, run_id: str) -> ResultStamp:
        info = self._records.location(run_id).info()
        return info.mtime_ns, info.size

    def _read(self, run_id: str, _: ResultStamp) -> Ranking:
        try:
            return _without_paths(self._records.read(self._records.location(run_id), Ranking))
        except InputError:
            raise Refusal(410, "run_id", "this run's result is no longer in the store") from None

    def _render(self, run_id: str, stamp: ResultStamp, thumbnails: bool) -> str:
        return self._ranking(run_id, stamp).to_html(thumbnails)

    def _summarise(self, run_id: str, stamp: ResultStamp) -> RunFindings:
        run = self._ranking(run_id, stamp)
        trained = run.verification
        failed = dict.fromkeys(each.model for each in (*run.failed, *(trained.failed if trained else ())))
        best = trained.results[0] if trained else run.choice
        return RunFindings(best=best.name, is_trained=trained is not None, failed=list(failed))


def _without_paths(run: Ranking) -> Ranking:
    """Name the winners by their files alone, and the target as the request did. A colleague's `verify` adds paths."""
    run.paths = {}
    for each in filter(None, (run.verification, *run.earlier_verifications)):
        move_winner(run, each, PurePath(each.saved).name)
        each.settings["address"] = None
        if each.target:
            each.target.source = run.target.source
        for name in PATH_SETTINGS:
            if each.settings.get(name) not in (None, run.settings.get(name)):
                each.settings[name] = PurePath(each.settings[name]).name
    return run


def public_message(error: BaseException, config: ServiceConfig) -> str:
    """Word an error for the sender of a request."""
    if not isinstance(error, KiterayError):
        return UNEXPECTED
    text, cause = str(error), error.__cause__
    if cause and not isinstance(cause, KiterayError):
        text = text.replace(f" ({one_line(cause)})", "").replace(f": {one_line(cause)}", "")
    return without_folders(text, config)


def without_folders(text: str, config: ServiceConfig) -> str:
    """Take the paths of the home folder and the data root out of a message."""
    text = text.replace(f"{data_folder()}/", "KITERAY_HOME/")
    return text.replace(f"{config.data_root}/", "") if config.data_root else text
