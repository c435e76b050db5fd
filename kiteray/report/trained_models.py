"""All of a run's trained models side by side, whichever of its trainings each is from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kiteray.results.ranking import RankingData, Row
from kiteray.results.verification import FinetuneResult, VerificationData


class TrainedRow(NamedTuple):
    """One tested model of one training."""

    result: FinetuneResult
    costs: Row
    """Its row of the ranking, with its number here as `rank`, its test result as its score and its trained costs."""
    training: VerificationData
    is_earlier: bool

    @property
    def saved(self) -> str | None:
        return self.training.saved if self.result is self.training.results[0] else None


def trained_rows(run: RankingData, rows: Sequence[Row]) -> list[TrainedRow]:
    """List the latest training's models, and then those of the earlier ones, the later first."""
    return [
        TrainedRow(
            result, _at_its_size(result, rows, number, training.metric), training, training is not run.verification
        )
        for number, (training, result) in enumerate(_results(run), 1)
    ]


def _results(run: RankingData) -> Iterator[tuple[VerificationData, FinetuneResult]]:
    for training in filter(None, (run.verification, *run.earlier_verifications[::-1])):
        yield from ((training, result) for result in training.results)


def _at_its_size(result: FinetuneResult, rows: Sequence[Row], number: int, metric: str) -> Row:
    """Scale what was measured at the ranking's input size by the pixels."""
    row = next(each for each in rows if each.name == result.name)
    pixels = result.tiles * ((result.resolution or row.resolution) / row.resolution) ** 2
    return row.scaled(pixels * result.cost_ratio).model_copy(
        update={
            "rank": number,
            "probe_size": 0,
            "resolution": result.resolution or row.resolution,
            "scores": {metric: result.test_accuracy},
            "parameters": result.parameters or row.parameters,
        }
    )
