"""Reading what `evaluate` compares: true accuracies, and scores from tables or runs."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from kiteray.errors import InputError
from kiteray.pipeline.run import Ranking
from kiteray.scores.table import SCORES
from kiteray.tables import Table, plain_name, read_table

TARGET_COLUMNS = ("target", "dataset")
METHOD_COLUMNS = ("method", "score_name", "metric")


class Scored(NamedTuple):
    """One score of one model on one target, and where it was read."""

    target: str
    model: str
    score: str
    value: float
    origin: str


@dataclass
class Truth:
    """Models' true accuracies, and the other names that the models go by."""

    accuracies: dict[str, dict[str, float]]
    """Accuracies in points, by target and then by model."""
    aliases: dict[str, str]

    def model_named(self, name: str) -> str | None:
        return self.aliases.get(_bare(name))

    def target_named(self, name: str) -> str | None:
        """Find the target that a name or a path stands for. The truth may give only a path's last part or its stem."""
        known = {target.casefold(): target for target in self.accuracies}
        path = PurePath(name)
        keys = map(str.casefold, (name, path.name, path.stem, PurePath(path.stem).stem))  # .tar.gz is two suffixes
        return next((known[key] for key in keys if key in known), None)


def read_truth(path: str | os.PathLike[str]) -> Truth:
    table = read_table(path)
    accuracies = table.numbers(table.one_of("accuracy", "acc"))
    scale = 100 if all(value <= 1 for value in accuracies if value is not None) else 1
    truth, spellings = Truth({}, {}), dict[str, str]()
    for row, (target, model, accuracy) in enumerate(zip(*_targets_and_models(table), accuracies, strict=True)):
        if accuracy is not None:
            if not 0 <= accuracy * scale <= 100:
                raise InputError(f"{table.where(row)}: an accuracy of {accuracy:g} is not between 0 and 100")
            model = truth.aliases.setdefault(_bare(model), model)
            by_model = truth.accuracies.setdefault(spellings.setdefault(target.casefold(), target), {})
            if model in by_model:
                raise InputError(f"{table.where(row)}: a second accuracy for {model} on {target}")
            by_model[model] = accuracy * scale
    for target, by_model in truth.accuracies.items():
        if scale == 1 and max(by_model.values()) <= 1:
            raise InputError(f"{table.name}: the accuracies on {target} look like fractions, and others like points")
    for column in table.matching(["timm_hub_name", "alias"]):
        pairs = zip(table.texts(column), table.texts(table.named("model")), strict=True)
        truth.aliases = {_bare(alias): model for alias, model in pairs if alias} | truth.aliases
    return truth


def scores_in_table(path: str | os.PathLike[str]) -> Iterator[Scored]:
    """Read a table that has `method` and `score` columns, or a column for each score as `rank` writes it."""
    table = read_table(path)
    targets, models = _targets_and_models(table)
    if table.matching(METHOD_COLUMNS):
        columns = [(table.texts(table.one_of(*METHOD_COLUMNS)), table.one_of("score", "value"))]
    else:
        columns = [([column] * len(models), column) for column in table.matching([*SCORES, "score"])]
    if not columns:
        raise InputError(f"{table.name} needs method and score columns, or columns named for scores")
    # A race scores its losers on fewer images, and those scores do not compare with the rest.
    sizes = next(map(table.numbers, table.matching(["probe_size"])), [None] * len(models))
    largest = dict(sorted(((target, size) for target, size in zip(targets, sizes, strict=True) if size)))
    for methods, column in columns:
        for row, value in enumerate(table.numbers(column)):
            if value is not None and sizes[row] in (None, largest.get(targets[row])):
                yield Scored(targets[row], models[row], methods[row], value, table.where(row))


def scores_in_run(run: Ranking) -> Iterator[Scored]:
    for row in run.finalists:
        for name, score in row.scores.items():
            if score.value is not None:
                yield Scored(run.target.source, row.name, name, score.value, f"run {run.run_id}")


def sign_of(method: str) -> int:
    """Give -1 for a score of which lower is known to be better, and otherwise 1."""
    return next((score.sign for score in SCORES.values() if plain_name(score.name) == plain_name(method)), 1)


def _targets_and_models(table: Table) -> tuple[list[str], list[str]]:
    targets, models = table.texts(table.one_of(*TARGET_COLUMNS)), table.texts(table.named("model"))
    for row, names in enumerate(zip(targets, models, strict=True)):
        if not all(names):
            raise InputError(f"{table.where(row)}: every row needs a target and a model")
    for column in table.matching(["layer"]):
        models = [
            f"{model}#{layer}" if layer else model for model, layer in zip(models, table.texts(column), strict=True)
        ]
    return targets, models


def _bare(model: str) -> str:
    return re.sub("^(timm|hf):", "", model.casefold())
