"""A ranking as a table of 80 columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from kiteray.batches import batched
from kiteray.errors import abbreviate
from kiteray.results.ranking import RankingData, Row, ScoreValue
from kiteray.scores.table import SCORES
from kiteray.text import chance, paragraph, sections, table

SCORES_PER_TABLE = 6
UNMEASURED = "the race or the time ended before it was measured"  # stored runs hold these words


def ranking_text(ranking: RankingData) -> str:
    rows = ranking.finalists
    names = measured_scores(ranking)
    has_chances = any(row.p_best is not None for row in rows)
    tables = [
        _table(rows, block, with_chance=has_chances and not index)
        for index, block in enumerate(batched(names, SCORES_PER_TABLE))
    ]
    if len(rows) < len(ranking.ranking):
        tables[0] = f"On {rows[0].probe_size:,} images:\n{tables[0]}"
    for size, dropped in groupby(ranking.ranking[len(rows) :], lambda row: row.probe_size):
        heading = f"Dropped after {size:,} images, so not comparable with the scores above:"
        tables.append(f"{heading}\n{_table(list(dropped), names[:1], with_chance=False)}")
    left_out = [
        "\n".join([heading, *(paragraph(f"{item.model}: {item.reason}", "  ") for item in items[:most])])
        + (f"\n  and {len(items) - most:,} more" if len(items) > most else "")
        for heading, items, most in (("Failed:", ranking.failed, 100), ("Left out:", ranking.excluded, 5))
        if items
    ]
    legend = [_legend(rows, names, has_chances), *not_applicable(rows, names), *ranking.notes] if rows else []
    return sections(*tables, legend, *left_out, [ranking.recommendation])


def measured_scores(ranking: RankingData) -> list[str]:
    """Name the scores that were measured, the ordering score first."""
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


def _legend(rows: Sequence[Row], names: Sequence[str], has_chances: bool) -> str:
    parts = [f"Ordered by {names[0]}."]
    if lower := [name for name in names if name in SCORES and not SCORES[name].higher_is_better]:
        parts.append(f"Lower is better for {' and '.join(lower)}.")
    if has_chances:
        parts.append("± is a 90% interval, = marks a tie, and best is the chance of having the best true score.")
    elif rows[0].scores[names[0]].low is not None:
        parts.append("± is a 90% interval, and = marks a tie.")
    return " ".join(parts)


def not_applicable(rows: Sequence[Row], names: Sequence[str]) -> Iterator[str]:
    """Yield a sentence for each reason why some score has no value or no interval."""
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
