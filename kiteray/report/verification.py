"""The verification that callers get: its document, with the text that shows it."""

from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from kiteray.report.next_steps import after_training, steps_text
from kiteray.report.reliability_text import acceptance_table
from kiteray.report.search_text import layers_in_words
from kiteray.results.verification import ClassResult, VerificationData
from kiteray.tasks import METRICS
from kiteray.tasks.metrics import Metric
from kiteray.text import escape_controls, paragraph, sections, table

MOST_CLASSES = 20
MOST_CLASSES_IN_A_MATRIX = 10


class Verification(VerificationData):
    """The result of `verify`. Print it for a table of the models, the verdict, and code that loads the winner.

    Attributes:
        results: A row for each model, the winner first, with its recipe, its size, and its validation and test results.
        trials: Each trial's size, recipe and rate, and its result, loss and seconds at each of its validations.
        task, metric: The kind of task, and the measure that the fields named for accuracy hold.
        outcome, verdict: Whether the ranking held, as a word and as sentences.
        trade_off: The `smallest` and the `fastest` of the models that the test images cannot tell from the winner.
        per_class, confusion_matrix: The winner's precision, recall and F1 for each class or tag on the test images,
            and those images' counts by true class and then by predicted class.
        predictions: Each test image's `path`, true `label`, `predicted` label and that label's `probability`.
        saved, usage: The winner's file, and Python that loads it.
        target, images: How the target was read, and the numbers of training, validation and test images.
        failed, notes: The models that failed, with their reasons, and what else a reader should know.
        steps, seconds: The training steps that were taken and not found in the cache, and the whole time.
        ended: Why the search ended: its `budget` was spent, it had `converged`, it reached the `limit` of epochs, or
            its leader `failed` to go on.
        learnt_from, is_refitted: How many different images the tested winner was trained on, and whether the saved
            file then went on with the test images too.
        reliability: The winner's calibration, its `threshold` for tags or boxes, and its `acceptance`: the `precision`
            on the test images against the `share` of answers that have at least some `confidence`.
        learning_curve: The `errors` of a linear head on the winner's frozen features, for several numbers of `images`.
        findings, spent: How many images of each issue an audit would list, and the seconds of each phase of the run.
        format, run_id, settings, versions: The document's version, the run, and what repeats this verification.
    """

    def __str__(self) -> str:
        metric = METRICS[self.metric]
        shown = metric.format
        rows = [
            (
                row.model + (f"\n  cut after {row.layer}" if row.layer else ""),
                row.rank or "-",
                f"{row.recipe}\n{layers_in_words(row.trained_share)}" if row.recipe else "head alone",
                row.resolution or "-",
                f"{row.epochs:.1f}",
                shown(row.validation_accuracy),
                "-" if row.head_test_accuracy is None else shown(row.head_test_accuracy),
                "{}\n{}–{}".format(
                    *(
                        shown(each or 0)
                        for each in (row.test_accuracy.value, row.test_accuracy.low, row.test_accuracy.high)
                    )
                ),
            )
            for row in self.results
        ]
        headings = ["model", "#", "recipe", "px", "epochs", "val.", "test\nbefore", "test\nafter"]
        is_finished = (self.learnt_from or 0) > self.images["training"]
        finished = "The winner was then trained on the images that chose it too. " * is_finished
        legend = (
            f"Trained on {self.images['training']:,} images, chosen on {self.images['validation']:,} and tested on "
            f"{self.images['test']:,}. {finished}# is the place in the ranking. The figures are {metric.label}: val. "
            "is on the images that chose, test before is that of a head alone, and test after is the trained "
            f"model's, with a 90% interval. The run's id is {self.run_id}."
        )
        failed = [paragraph(f"{item.model}: {item.reason}", "  ") for item in self.failed]
        return sections(
            table(headings, rows, gap=1),
            [legend, *self.notes],
            *self._by_class(),
            acceptance_table(self.reliability),
            "\n".join(["Failed:", *failed]) if failed else "",
            [self.verdict],
            steps_text(after_training(self)),
            escape_controls(self.usage),
        )

    __repr__ = __str__

    def _by_class(self) -> Iterator[str]:
        """Lay out the winner's test results by class, or only its worst classes, and a small confusion matrix."""
        rows = self.per_class
        if rows:
            yield f"The winner on the test images:\n{class_table(rows, METRICS[self.metric])}"
        if self.confusion_matrix and len(rows) <= MOST_CLASSES_IN_A_MATRIX:
            letters = ascii_uppercase[: len(rows)]  # numbers could be taken for the names of classes
            counts = zip(letters, rows, self.confusion_matrix, strict=True)
            lines = [(f"{letter}: {row.name}", *own) for letter, row, own in counts]
            yield table(["true, and predicted as", *letters], lines)


def class_table(rows: Sequence[ClassResult], metric: Metric) -> str:
    """Lay out results by class, or only those of the worst classes."""
    rest = f"\nThese are the {MOST_CLASSES} worst of {len(rows):,} labels; --json has all." * (len(rows) > MOST_CLASSES)
    if rest:
        rows = sorted(rows, key=lambda row: 1 if row.f1 is None else row.f1)[:MOST_CLASSES]
    fields = {"precision": "precision", "recall": "recall", "F1": "f1"}
    if any(row.value is not None for row in rows):
        fields[metric.class_label] = "value"
    cells = [(row.name, f"{row.images:,}", *(_share(getattr(row, name)) for name in fields.values())) for row in rows]
    if any(row.ap50 is not None for row in rows):
        errors = ("n/a" if row.count_error is None else f"{row.count_error:.2f}" for row in rows)
        cells = [(*own, _share(row.ap50), error) for own, row, error in zip(cells, rows, errors, strict=True)]
        return table(["label", "images", *fields, "AP50", "count\nerror"], cells) + rest
    return table(["label", "images", *fields], cells) + rest


def _share(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"
