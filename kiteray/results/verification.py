"""The result of `verify`."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from kiteray.results.ranking import LeftOut, ScoreValue, cut_name
from kiteray.text import escape_controls, paragraph, sections, table

if TYPE_CHECKING:
    import pandas as pd

CLASSIFIER_FORMAT = 1

Outcome = Literal["held", "tied", "overturned", "unchecked"]


class Finisher(BaseModel):
    model: str
    layer: str | None
    rank: int | None
    """Its place in the ranking."""
    learning_rate: float | None
    epochs: float
    validation_accuracy: float
    test_accuracy: ScoreValue
    lead: ScoreValue | None
    """In test accuracy, over the highest-ranked model here; None for that one."""
    head_test_accuracy: float
    """Before fine-tuning."""

    @property
    def name(self) -> str:
        return cut_name(self.model, self.layer)


class Verification(BaseModel):
    format: int = 1
    run_id: str
    outcome: Outcome
    verdict: str
    settings: dict[str, Any]
    versions: dict[str, str]
    images: dict[str, int]
    results: list[Finisher]
    """The winner first."""
    failed: list[LeftOut]
    notes: list[str]
    saved: str
    usage: str
    """Python that loads the winner."""
    steps: int
    """Of training, leaving out those that were remembered."""
    seconds: float

    @property
    def best(self) -> str:
        return self.results[0].model

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        records = []
        for row in self.results:
            record = row.model_dump(exclude={"test_accuracy", "lead"})
            record |= row.test_accuracy.columns("test_accuracy") | (row.lead or ScoreValue(value=None)).columns("lead")
            records.append(record | {"run_id": self.run_id})
        return pd.DataFrame(records)

    def __str__(self) -> str:
        rows = [
            (
                row.model + (f"\n  cut after {row.layer}" if row.layer else ""),
                row.rank or "-",
                f"{row.learning_rate:g}" if row.learning_rate else "-",
                f"{row.epochs:.1f}",
                f"{row.validation_accuracy:.1%}",
                f"{row.head_test_accuracy:.1%}",
                f"{row.test_accuracy.value:.1%}\n{row.test_accuracy.low:.1%}–{row.test_accuracy.high:.1%}",
            )
            for row in self.results
        ]
        headings = ["model", "ranked", "learning\nrate", "epochs", "val.", "head", "test"]
        legend = (
            f"Trained on {self.images['training']:,} images, chosen on {self.images['validation']:,} and tested on "
            f"{self.images['test']:,}. Ranges are 90% intervals, and head is the test accuracy before fine-tuning."
        )
        failed = [paragraph(f"{item.model}: {item.reason}", "  ") for item in self.failed]
        return sections(
            table(headings, rows, gap=1),
            [legend, *self.notes],
            "\n".join(["Failed:", *failed]) if failed else "",
            [self.verdict],
            escape_controls(self.usage),
        )

    __repr__ = __str__


def judge_ranking(results: list[Finisher]) -> tuple[Outcome, str]:
    """`results` has the winner first."""
    winner, favourite = results[0], next(row for row in results if row.lead is None)
    take = f"Take {winner.name}, which gets {winner.test_accuracy.value:.1%} of the test images right."
    if len(results) == 1:
        return "unchecked", f"{take} No other model was trained, so the ranking was not put to the test."

    def lead(row: Finisher) -> str:
        assert row.lead and row.lead.value is not None and row.lead.low is not None and row.lead.high is not None
        return f"{100 * row.lead.value:+.1f} points ({100 * row.lead.low:+.1f} to {100 * row.lead.high:+.1f})"

    ahead = [row for row in results if row.lead and (row.lead.low or 0) > 0]
    if winner in ahead:
        return "overturned", f"The ranking did not hold. {take} Against {favourite.name} that is {lead(winner)}."
    if ahead:
        return "tied", (
            f"The ranking is in doubt. {take} It won on the validation images, but on the test images "
            f"{ahead[0].name} is {lead(ahead[0])} against {favourite.name}."
        )
    if winner is favourite and favourite.rank != 1:
        return "unchecked", f"{take} It ranks highest of those trained, but the ranking's first pick was not trained."
    if winner is favourite:
        held = "The ranking held." if any(row.epochs for row in results) else "The ranking held, for heads alone."
        rival = max(results, key=lambda row: row.test_accuracy.value or 0)
        if rival is not winner:
            take += f" There {rival.name} is {lead(rival)} against it, which may be chance."
        return "held", f"{held} {take}"
    return "tied", (
        f"It is too close to call. {take} It won on the validation images, and on the test images it is "
        f"{lead(winner)} against {favourite.name}, which was ranked higher."
    )
