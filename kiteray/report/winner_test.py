"""The result of `test` that callers get: its document, with the text that shows it."""

from collections.abc import Iterator

from kiteray.report.verification import class_table
from kiteray.results.winner_test import WinnerTestData
from kiteray.tasks import METRICS
from kiteray.text import figure, paragraph, sections, table


class WinnerTest(WinnerTestData):
    """The result of `test`. Print it for a table of the winners, their differences, and each one's classes.

    Attributes:
        results: A row for each winner in the order given, with its file as `model`, the `metric`, its `value`, the
            `low` and `high` ends of a 90% interval, its `lead` over the first, its `calibration_error` and `per_class`.
        target, split, images: What the winners were tested on.
        seen: How many of the target's images some winner had learnt from, with their near-copies and groups.
        warnings: What makes the figures less sure.
        format: The version of this document's layout.
    """

    def __str__(self) -> str:
        metric = METRICS[self.results[0].metric]
        shown, split = metric.format, f"the {self.split} split of " if self.split else ""
        rows = [
            (row.model, shown(row.value), f"{shown(row.low)}–{shown(row.high)}", figure(row.calibration_error))
            for row in self.results
        ]
        by_class = (
            f"{paragraph(row.model)}:\n{class_table(row.per_class, metric)}" for row in self.results if row.per_class
        )
        return sections(
            *by_class,
            table(["winner", metric.label, "90% interval", "calibration\nerror"], rows),
            [f"Tested on {self.images:,} images of {split}{self.target}.", *self._differences(), *self.warnings],
        )

    __repr__ = __str__

    def _differences(self) -> Iterator[str]:
        first, metric = self.results[0], METRICS[self.results[0].metric]
        for row in self.results[1:]:
            assert row.lead
            value, low, high = row.lead.value or 0, row.lead.low or 0, row.lead.high or 0
            verdict = (
                "it is better" if low > 0 else "it is worse" if high < 0 else "these images cannot tell them apart"
            )
            yield f"Against {first.model}, {row.model} has {metric.format_lead(value, low, high)}, so {verdict}."
