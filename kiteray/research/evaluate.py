"""`evaluate`: how well each score orders models whose true accuracies are known."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from kiteray.api.runs import load_run
from kiteray.errors import InputError, abbreviate
from kiteray.pipeline.run import Ranking
from kiteray.research.truth import Scored, Truth, read_truth, scores_in_run, scores_in_table, sign_of
from kiteray.scores.judging import judge, static_order
from kiteray.text import figure, sections, table

if TYPE_CHECKING:
    import pandas as pd

STATIC = "static order"
MEASURES = ("pearson", "weighted_tau", "regret", "regret_top3")

Values = dict[str, dict[str, dict[str, float]]]
"""Scores' values, by target, score and model."""


class Verdict(BaseModel):
    """How well one score orders the models."""

    score: str
    pearson: float | None
    weighted_tau: float | None
    regret: float
    regret_top3: float

    def cells(self) -> list[str]:
        return [figure(self.pearson), figure(self.weighted_tau), figure(self.regret, 2), figure(self.regret_top3, 2)]


class TargetVerdict(Verdict):
    """A score's verdict on one target."""

    target: str
    models: int


class MeanVerdict(Verdict):
    """A score's verdict, averaged over targets."""

    targets: int


class Evaluation(BaseModel):
    """The result of `evaluate`."""

    format: int = 1
    by_target: list[TargetVerdict]
    mean: list[MeanVerdict]
    notes: list[str]

    def to_pandas(self) -> "pd.DataFrame":
        """Make a DataFrame of the rows by target and then the means, whose target is empty."""
        import pandas as pd

        frame = pd.DataFrame([row.model_dump() for row in (*self.by_target, *self.mean)])
        return frame[["target", "score", "models", "targets", *MEASURES]].astype(
            {"models": "Int64", "targets": "Int64"}
        )

    def __str__(self) -> str:
        measures = ["Pearson", "weighted\ntau", "regret", "regret\ntop 3"]
        by_target = [(row.target, row.score, row.models, *row.cells()) for row in self.by_target]
        return sections(
            table(["target", "score", "models", *measures], by_target, text_columns=2),
            table(
                ["mean over targets", "targets", *measures],
                [(row.score, row.targets, *row.cells()) for row in self.mean],
            ),
            ["Regret is the points of accuracy lost. The static order never sees the target.", *self.notes],
        )

    __repr__ = __str__


def evaluate(
    truth: str | os.PathLike[str],
    runs: Sequence[Ranking | str | os.PathLike[str]] = (),
    scores: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Judge how well scores order models whose true accuracies are known, beside an order that ignores the target.

    Args:
        truth: A table with the columns `model`, `target` and `accuracy`.
        runs: The runs whose scores are judged, each a `Ranking` or what `load_run` takes.
        scores: A table of scores to judge, with the columns `model`, `target`, `method` and `score`, or with a column
            for each score. With neither `runs` nor `scores`, the static order is judged alone.

    Returns:
        Each score's Pearson correlation, weighted Kendall τ and regret, `by_target` and as a `mean` over the targets.
        Its `to_pandas()` gives both as one table.

    Raises:
        InputError: A table or a run cannot be used, or no target has scores and accuracies for two models.

    Example:
        >>> ranking = kiteray.load_run("latest")
        >>> truth = ranking.to_pandas()[["model", "target"]]
        >>> truth.assign(accuracy=90 - truth.index).to_csv("accuracies.csv")  # made up, in the ranking's order
        >>> evaluation = kiteray.evaluate("accuracies.csv", [ranking])
        >>> {row.score for row in evaluation.mean} <= set(ranking.settings["scores"])
        True
    """
    known = read_truth(truth)
    scored = list(scores_in_table(scores)) if scores else []
    for run in [runs] if isinstance(runs, Ranking | str | os.PathLike) else runs:
        scored += scores_in_run(run if isinstance(run, Ranking) else load_run(run))
    values, notes = _matched(scored, known)

    verdicts: list[TargetVerdict] = []
    partial: set[str] = set()
    for target, by_score in (values if scores or runs else {name: {} for name in known.accuracies}).items():
        accuracies = known.accuracies[target]
        models = {model for by_model in by_score.values() for model in by_model} or set(accuracies)
        static = static_order([other for name, other in known.accuracies.items() if name != target], models)
        for name, by_model in (by_score | {STATIC: static}).items():
            if len(by_model) > 1:
                own = np.array([accuracies[model] for model in by_model])
                judged = judge(
                    sign_of(name) * np.array([*by_model.values()]), own, max(map(accuracies.__getitem__, models))
                )
                if len(by_model) < len(models):
                    partial.add(name)
                verdicts.append(TargetVerdict(target=target, score=name, models=len(by_model), **asdict(judged)))
    if not verdicts:
        raise InputError(" ".join(["no target has both scores and accuracies for two or more models.", *notes]))
    if all(verdict.score != STATIC for verdict in verdicts):
        notes.append("There is no static order: it needs these models' accuracies on other targets.")
    if partial:
        notes.append(
            f"{abbreviate(sorted(partial))} lack some models: regret counts those, and the correlations cannot."
        )
    means = [_mean(name, verdicts) for name in dict.fromkeys(verdict.score for verdict in verdicts)]
    means.sort(key=lambda row: -row.weighted_tau if row.weighted_tau is not None else np.inf)
    return Evaluation(by_target=verdicts, mean=means, notes=notes)


def _matched(scored: Iterable[Scored], truth: Truth) -> tuple[Values, list[str]]:
    values: Values = {}
    unmatched: dict[str, None] = {}
    for item in scored:
        target, model = truth.target_named(item.target), truth.model_named(item.model)
        if target is None or model is None or model not in truth.accuracies[target]:
            unmatched[f"{item.model} on {target}" if target else f"the target {item.target}"] = None
            continue
        by_model = values.setdefault(target, {}).setdefault(item.score, {})
        if by_model.setdefault(model, item.value) != item.value:
            raise InputError(f"{item.origin}: a second, different {item.score} for {model} on {target}")
    return values, [f"There is no true accuracy for {abbreviate(unmatched)}."] if unmatched else []


def _mean(score: str, verdicts: Sequence[TargetVerdict]) -> MeanVerdict:
    own = [verdict.model_dump() for verdict in verdicts if verdict.score == score]
    defined = {measure: [row[measure] for row in own if row[measure] is not None] for measure in MEASURES}
    means = {measure: float(np.mean(values)) if values else None for measure, values in defined.items()}
    return MeanVerdict.model_validate({"score": score, "targets": len(own), **means})
