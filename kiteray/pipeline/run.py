"""`Ranking`, which adds to the run document the ways to show it, to save it and to use its winner."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, PrivateAttr

from kiteray.errors import InputError, KiterayError
from kiteray.models.catalogue.names import run_of_winner
from kiteray.progress import LogObserver
from kiteray.report.ranking_text import ranking_text
from kiteray.report.verification import Verification
from kiteray.results.diagnostics import stored_diagnostics
from kiteray.results.export import Export
from kiteray.results.predictions import Predictions
from kiteray.results.ranking import RankingData
from kiteray.store.location import Location
from kiteray.store.outputs import RANKING_SUFFIXES, check_output, save_result

if TYPE_CHECKING:
    from kiteray.inference.predictor import Predictor


@dataclass
class InProcess:
    """What a run's own process knows and its document cannot hold. It has no part in comparing runs."""

    code: Any = field(default=None, compare=False)
    """The factory's name or the module that the winner was trained from."""
    target: Any = field(default=None, compare=False)
    """The target, if it was an object in memory."""
    model: "Predictor | None" = field(default=None, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return InProcess, ()  # none of it need be fit for pickling


class Ranking(RankingData):
    """The result of `rank` and `select`. It prints as a table, and shows as the report in a notebook.

    Attributes:
        ranking: A row for each model, the best first, with its `rank`, `tier`, `model`, `layer`, `p_best`, its costs,
            and its `scores` by name. A score has a `value`, and the `low` and `high` ends of its 90% interval.
        recommendation: Which model to take and how sure that is, in a few sentences.
        verification: The `Verification` of `select` or of the latest `verify`, with the trained winner; None before.
        earlier_verifications: Those that a `verify` with other settings has replaced, the oldest first.
        trade_off: The `smallest` and the `fastest` of the rows that cannot be told from the best.
        sort_by: The score that orders the rows.
        leaders: For each score, the rows that are best on it or tied with the best.
        failed: The models that could not be ranked, each with its `reason`.
        excluded: The models that were past a limit or not reached within the budget, each with its `reason`.
        target: What was understood of the target, in the form that `inspect` returns.
        notes: What to keep in mind when reading the scores.
        work: The numbers of `images_forwarded` and `networks_loaded`, and the `seconds` that the run took.
        run_id, created, command, settings, paths, versions: What identifies the run, and what is needed to repeat it.
        format: The version of this document's layout.
    """

    verification: Verification | None = Field(default=None, exclude_if=lambda value: value is None)

    _in_process: InProcess = PrivateAttr(default_factory=InProcess)

    @property
    def winner_file(self) -> str:
        """The file that holds the run's trained model."""
        if not self.verification:
            raise InputError(f"run {self.run_id} has trained no model; use `select`, or `verify` it and load it again")
        if (saver := run_of_winner(Path(self.verification.saved))) not in (None, self.run_id):
            raise InputError(f"{self.verification.saved} now holds the winner of run {saver}, and not this run's")
        return self.verification.saved

    @property
    def model(self) -> "Predictor":
        """The trained winner, as `load_classifier` gives it."""
        from kiteray.inference.predictor import load_predictor

        if self._in_process.model is None:
            self._in_process.model = load_predictor(self.winner_file, self._in_process.code)
        return self._in_process.model

    def predict(
        self,
        images: Any,
        *,
        output: Any = None,
        threshold: float | None = None,
        min_precision: float | None = None,
        formats: str | Sequence[str] = (),
    ) -> Predictions:
        """Label images with the trained winner.

        Args:
            images, output, threshold, min_precision, formats: As in `kiteray.predict`.

        Returns:
            The `Predictions`.
        """
        from kiteray.inference.labelling import label_images

        return label_images(self.model, images, output, threshold, min_precision, formats, LogObserver())

    def export(
        self,
        output: str | os.PathLike[str],
        *,
        quantize: str | None = None,
        max_loss: float | None = None,
        target: Any = None,
    ) -> Export:
        """Write the trained winner in a form that runs without kiteray.

        Args:
            output, quantize, max_loss, target: As in `kiteray.export`.

        Returns:
            What was written.
        """
        from kiteray.inference.export.exporting import ExportSettings, export_winner

        settings, known = ExportSettings.of({"quantize": quantize, "max_loss": max_loss}), self._in_process
        target = known.target if target is None else target
        return export_winner(self.winner_file, output, known.code, target, settings, LogObserver())

    def to_html(self, thumbnails: bool = True) -> str:
        """Render the report as one HTML page that needs no network.

        Args:
            thumbnails: Whether to show small copies of the misclassified images.

        Returns:
            The page's source.
        """
        from kiteray.report.html import ranking_page

        return ranking_page(self, stored_diagnostics(self.run_id), thumbnails)

    def save(self, path: str | os.PathLike[str], thumbnails: bool = True) -> None:
        """Write the ranking to a file.

        Args:
            path: A `.json` file for the whole document, `.csv` or `.parquet` for the table, or `.html` for the report.
            thumbnails: Whether a report shows small copies of the misclassified images.

        Raises:
            InputError: The file has another suffix, or its folder does not exist or is read-only.
        """
        check_output(path, RANKING_SUFFIXES)
        if Path(path).suffix.lower() == ".html":
            Location.of(path).write(self.to_html(thumbnails).encode())
        else:
            save_result(self, path)

    def _repr_html_(self) -> str:
        """Show the report in a frame, so that its style stays out of the notebook."""
        return f'<iframe sandbox srcdoc="{escape(self.to_html())}" style="width:100%;height:50rem;border:0"></iframe>'

    def __str__(self) -> str:
        return ranking_text(self)

    __repr__ = __str__


class NothingRanked(KiterayError):
    """Every model of a run failed or was left out.

    Attributes:
        ranking: The run, whose `failed` and `excluded` hold the reasons.
    """

    def __init__(self, ranking: Ranking) -> None:
        reasons = "".join(f"\n  {failure.model}: {failure.reason}" for failure in (*ranking.failed, *ranking.excluded))
        closest = f"\n{ranking.recommendation}" if ranking.excluded or not reasons else ""
        super().__init__(f"no model could be ranked{reasons}{closest}")
        self.ranking = ranking
