"""What was understood of a target, as text."""

from collections.abc import Sequence

from kiteray.results.target import TargetSummary
from kiteray.tasks import TASKS
from kiteray.text import count_of, paragraph, sections, table

MOST_LISTED = 40


def unused_in_words(left_out: Sequence[str]) -> str:
    return f"Left out: {'; '.join(left_out)}."


def target_text(target: TargetSummary) -> str:
    facts = {"Target": target.source, "Images": target.headline()}
    if target.labels_from:
        facts["Labels"] = f"from {target.labels_from}"
    if target.left_out:
        facts["Unused"] = "; ".join(target.left_out)
    facts["Sample"] = f"{count_of(target.probe_size, 'image')} by default"
    if target.splits:
        facts["Splits"] = ", ".join(f"{name} {count:,}" for name, count in target.splits.items())
    if target.groups:
        facts["Groups"] = f"{target.groups:,}"
    if target.sizes:
        facts["Sizes"] = ", ".join(f"{name} {width} × {height}" for name, (width, height) in target.sizes)
    duplicates = [(", ".join(same.paths), ", ".join(same.labels)) for same in target.duplicates]
    counts = [
        (name, count, *(own.get(name, 0) for own in target.amounts.values())) for name, count in target.classes.items()
    ]
    return sections(
        "\n".join(paragraph(text, f"{topic:8}") for topic, text in facts.items()),
        _listed([TASKS[target.task].label_noun, "images", *target.amounts], counts, 1),
        _listed(["skipped", "reason"], [(item.path, item.reason) for item in target.skipped], 2),
        _listed(["same bytes", "labelled"], duplicates, 2),
        [*target.notes, *target.limits, *target.warnings],
    )


def _listed(headings: list[str], rows: list, text_columns: int) -> str:
    rest = f"\nand {len(rows) - MOST_LISTED:,} more; --json lists them all" if len(rows) > MOST_LISTED else ""
    return table(headings, rows[:MOST_LISTED], text_columns) + rest if rows else ""
