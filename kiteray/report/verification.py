"""The verification that callers get: its document, with the text that shows it."""

from kiteray.results.verification import VerificationData
from kiteray.tasks import TASKS
from kiteray.text import escape_controls, paragraph, sections, table


class Verification(VerificationData):
    """The result of `verify`. Print it for a table of the models, the verdict, and code that loads the winner.

    Attributes:
        results: A row for each model, the winner first, with its recipe and its validation and test results.
        trials: Each trial's recipe and rate, and its validation result, loss and seconds after each round.
        task, metric: The kind of task, and the measure that the fields named for accuracy hold.
        outcome, verdict: Whether the ranking held, as a word and as sentences.
        saved, usage: The winner's file, and Python that loads it.
        target, images: How the target was read, and the numbers of training, validation and test images.
        failed, notes: The models that failed, with their reasons, and what else a reader should know.
        steps, seconds: The training steps that were taken and not found in the cache, and the whole time.
        format, run_id, settings, versions: The document's version, the run, and what repeats this verification.
    """

    def __str__(self) -> str:
        shown = TASKS[self.task].format
        rows = [
            (
                row.model + (f"\n  cut after {row.layer}" if row.layer else ""),
                row.rank or "-",
                f"{row.recipe}\n{row.learning_rate:g}" if row.learning_rate else "head",
                f"{row.epochs:.1f}",
                shown(row.validation_accuracy),
                shown(row.head_test_accuracy),
                "{}\n{}–{}".format(
                    *map(shown, (row.test_accuracy.value, row.test_accuracy.low, row.test_accuracy.high))
                ),
            )
            for row in self.results
        ]
        headings = ["model", "ranked", "recipe\nand rate", "epochs", "val.", "head", "test"]
        legend = (
            f"Trained on {self.images['training']:,} images, chosen on {self.images['validation']:,} and tested on "
            f"{self.images['test']:,}. Ranges are 90% intervals, and head is the test {self.metric} before fine-tuning."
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
