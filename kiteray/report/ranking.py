"""The ranking that callers get: the run document, with the ways to show and save it."""

import os
from html import escape
from pathlib import Path

from kiteray.errors import KiterayError
from kiteray.report.files import RANKING_SUFFIXES, check_output, save_result
from kiteray.report.ranking_text import ranking_text
from kiteray.results.diagnostics import stored_diagnostics
from kiteray.results.ranking import RankingData
from kiteray.store.location import Location


class Ranking(RankingData):
    def to_html(self, thumbnails: bool = True) -> str:
        """The report, as one page that needs no network."""
        from kiteray.report.html import ranking_page

        return ranking_page(self, stored_diagnostics(self.run_id), thumbnails)

    def save(self, path: str | os.PathLike[str], thumbnails: bool = True) -> None:
        """The whole document as `.json`, the table as `.csv` or `.parquet`, or the report as `.html`."""
        check_output(path, RANKING_SUFFIXES)
        if Path(path).suffix.lower() == ".html":
            Location.of(path).write(self.to_html(thumbnails).encode())
        else:
            save_result(self, path)

    def _repr_html_(self) -> str:
        """In a frame, so that the page's style stays out of the notebook."""
        return f'<iframe sandbox srcdoc="{escape(self.to_html())}" style="width:100%;height:50rem;border:0"></iframe>'

    def __str__(self) -> str:
        return ranking_text(self)

    __repr__ = __str__


class NothingRanked(KiterayError):
    """Every model failed or was left out. `ranking.failed` and `ranking.excluded` hold the reasons."""

    def __init__(self, ranking: Ranking) -> None:
        reasons = "".join(f"\n  {failure.model}: {failure.reason}" for failure in (*ranking.failed, *ranking.excluded))
        super().__init__(f"no model could be ranked{reasons}")
        self.ranking = ranking
