"""A ranking as a table of 80 columns."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from kiteray.batches import batched
from kiteray.errors import abbreviate
from kiteray.report.next_steps import after_run, steps_text
from kiteray.results.ranking import RankingData, Row
from kiteray.results.values import UNMEASURED, LeftOut, ScoreValue
from kiteray.results.verification import VerificationData
from kiteray.scores.table import SCORES
from kiteray.tasks import METRICS, TASKS
from kiteray.text import chance, millions, paragraph, sections, table

SCORES_PER_TABLE = 6
GLOSSES = {
    "overall": "probe and logme on your images, plus a prior from the size of the model and of its pretraining",
    "probe": "how well a linear model on the features predicts held-out labels",
    "probe-accuracy": "the plain result of that linear model",
    "probe-offset": "how well a linear model tells how far a box's edge is off its object",
    "ta": "how far images with the same label have similar features",
    "ra": "how much the features resemble those of an untrained network",
    "kite": "ta divided by ra; it has been a poor guide to fine-tuning",
    "ks": "how well single features set a class apart",
}


def ranking_text(ranking: RankingData) -> str:
    rows = ranking.finalists
    names = shown_scores(ranking)
    if len(names) == SCORES_PER_TABLE + 1 and {"kite", "ta", "ra"} <= set(names[1:]):  # it follows from the other two
        names.remove("ra")
    has_chances = any(row.p_best is not None for row in rows)
    tables = [
        _table(rows, block, with_chance=has_chances and not index)
        for index, block in enumerate(batched(names, SCORES_PER_TABLE))
    ]
    if len(rows) < len(ranking.ranking):
        tables[0] = f"On {rows[0].probe_size:,} images:\n{tables[0]}"
    for size, dropped in groupby(ranking.ranking[len(rows) :], lambda row: row.probe_size):
        own = list(dropped)
        heading = paragraph(f"Dropped after {size:,} images. {how_to_compare(ranking, own[0])}")
        tables.append(f"{heading}\n{_table(own, names[:1], with_chance=False)}")
    absent = left_out(ranking.failed, ranking.excluded)
    notes = [_legend(rows, names), *not_applicable(ranking), *ranking.notes] if rows else []
    scores = (*tables, _glossary(ranking, names, has_chances), notes, _costs(ranking.ranking)) if rows else ()
    if not ranking.verification:
        return sections(*scores, *absent, [ranking.recommendation], steps_text(after_run(ranking)))
    earlier = list(map(_earlier_training, ranking.earlier_verifications))
    return sections(*scores, *absent, earlier, str(ranking.verification))


def left_out(failed: Sequence[LeftOut], excluded: Sequence[LeftOut]) -> list[str]:
    return [
        "\n".join([heading, *(paragraph(f"{item.model}: {item.reason}", "  ") for item in items[:most])])
        + (f"\n  and {len(items) - most:,} more" if len(items) > most else "")
        for heading, items, most in (("Failed:", failed, 100), ("Left out:", excluded, 5))
        if items
    ]


def how_to_compare(ranking: RankingData, dropped: Row) -> str:
    """Say what a score on fewer images may be set against, since scores shift with their number."""
    if dropped.leader_score is None:
        return "These scores are not comparable with those above."
    score = cell(ScoreValue(value=dropped.leader_score), _digits([dropped.leader_score]))
    return f"These scores are not comparable with those above. On the same images, the first row had {score}."


def _earlier_training(verification: VerificationData) -> str:
    winner, metric = verification.results[0], METRICS[verification.metric]
    return (
        f"An earlier training started from {winner.name}, and saved {verification.saved} with "
        f"{metric.format(winner.test_accuracy.value or 0)} in {metric.label} on its test images."
    )


def glosses(ranking: RankingData, names: Sequence[str], has_chances: bool) -> dict[str, str]:
    """Say in a plain phrase what each column of scores holds."""
    chances = {"best": f"the chance of still leading on {ranking.sort_by} with more images"} if has_chances else {}
    metric = METRICS.get(ranking.settings.get("metric") or "") if len(TASKS[ranking.target.task].metrics) > 1 else None
    return chances | {
        name: GLOSSES.get(name, SCORES[name].summary)
        + (f", by {metric.label}" if metric and SCORES[name].follows_metric else "")
        for name in names
        if name in SCORES
    }


def _glossary(ranking: RankingData, names: Sequence[str], has_chances: bool) -> str:
    lines = glosses(ranking, names, has_chances)
    width = max(map(len, lines), default=0) + 2
    return "\n".join(paragraph(text, name.ljust(width)) for name, text in lines.items())


def _costs(rows: Sequence[Row]) -> str:
    """Lay out each model's size, cost and licence. A column that no model has a figure for is left out."""
    columns: dict[str, Callable[[Row], str | None]] = {
        "model": lambda row: row.model,
        "licence": lambda row: row.licence or "unknown",
        "params": lambda row: millions(row.parameters),
        "GFLOPs": lambda row: None if row.gflops is None else f"{row.gflops:.{2 if row.gflops >= 0.1 else 4}f}",
        "images/s": lambda row: f"{row.images_per_second:,g}" if row.images_per_second else None,
        "latency": lambda row: f"{row.latency_ms:,.1f} ms" if row.latency_ms else None,
    }
    whole = [row for row in rows if not row.layer]
    columns = {name: cell for name, cell in columns.items() if any(map(cell, whole))}
    cells = [[cell(row) or "n/a" for cell in columns.values()] for row in whole]
    return table(list(columns), cells, text_columns=2) if whole else ""


def shown_scores(ranking: RankingData) -> list[str]:
    """Name the scores that get a column: the ordering score, and then those that some model has a value for."""
    return [
        name
        for name in _measured_scores(ranking)
        if name == ranking.sort_by or any(row.scores[name].value is not None for row in ranking.finalists)
    ]


def _measured_scores(ranking: RankingData) -> list[str]:
    scores = ranking.ranking[0].scores.items() if ranking.ranking else ()
    names = [name for name, score in scores if score.reason != UNMEASURED]
    return sorted(names, key=lambda name: name != ranking.sort_by)


def places(rows: Sequence[Row]) -> dict[int | None, str]:
    """Give each tier its place as the table shows it: `1`, `2=` for a tie, or `-` for rows with no rank."""
    sizes = Counter(row.tier for row in rows)
    return {row.tier: f"{row.rank}{'=' if sizes[row.tier] > 1 else ''}" if row.rank else "-" for row in reversed(rows)}


def digits_by_score(rows: Sequence[Row], names: Sequence[str]) -> dict[str, int | None]:
    return {name: _digits([row.scores[name].value for row in rows]) for name in names}


def _table(rows: Sequence[Row], names: Sequence[str], with_chance: bool) -> str:
    place, digits = places(rows), digits_by_score(rows, names)

    def cells(row: Row) -> Iterator[str]:
        yield place[row.tier]
        yield row.model + (f"\n  cut after {row.layer}" if row.layer else "")
        if with_chance:
            yield "" if row.p_best is None else chance(row.p_best)
        yield from (cell(row.scores[name], digits[name]) for name in names)

    headings = ["#", "model", "best"] if with_chance else ["#", "model"]
    headings += [name.replace("-accuracy", "\nacc.").replace("-", "\n") for name in names]
    return table(headings, [list(cells(row)) for row in rows], text_columns=2, gap=1)


def _digits(values: Sequence[float | None]) -> int | None:
    """Choose the decimals that give a column about four figures, or None where only an exponent will do."""
    largest = max((abs(value) for value in values if value is not None), default=0)
    return None if largest >= 1e5 or 0 < largest < 1e-3 else sum(largest <= bound for bound in (1, 10, 100))


def cell(score: ScoreValue, digits: int | None) -> str:
    if score.value is None:
        return "n/a"
    style = ".1e" if digits is None else f".{digits}f"
    if score.low is None or score.high is None:
        return f"{score.value:{style}}"
    return f"{score.value:{style}}\n±{max(score.high - score.value, score.value - score.low):{style}}"


def _legend(rows: Sequence[Row], names: Sequence[str]) -> str:
    parts = [f"Ordered by {names[0]}."]
    if lower := [name for name in names if name in SCORES and not SCORES[name].higher_is_better]:
        parts.append(f"Lower is better for {' and '.join(lower)}.")
    if rows[0].scores[names[0]].low is not None:
        parts.append("± is a 90% interval, and = marks a tie.")
    return " ".join(parts)


def not_applicable(ranking: RankingData) -> Iterator[str]:
    """Yield a sentence for each reason why some score has no value or no interval."""
    rows, names = ranking.finalists, _measured_scores(ranking)
    scores_by_cause: dict[tuple[str, str], list[str]] = {}
    for name in names:
        models_by_reason: dict[str, list[str]] = {}
        for row in rows:
            if row.scores[name].value is None:
                models_by_reason.setdefault(row.scores[name].reason or "", []).append(row.name)
        for reason, models in models_by_reason.items():
            whom = "" if len(models) == len(rows) else f" for {abbreviate(models, 3)}"
            scores_by_cause.setdefault((whom, reason), []).append(name)
    for (whom, reason), scores in scores_by_cause.items():
        yield f"No {', '.join(scores)}{whom}: {reason}."
    partial = ((name, row.scores[name].reason or "") for row in rows for name in names)
    yield from dict.fromkeys(
        f"For {name} there is {reason}." for name, reason in partial if reason.startswith("no interval")
    )
