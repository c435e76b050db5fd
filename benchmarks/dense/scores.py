"""Add every frozen score of each model on each target to scores.csv, with its place in the ranking of `select`."""

import tempfile

from cases import MODELS, SCORES, TARGETS, append, lacking, parser_of, target_path

import kiteray
from kiteray.execution.session import IN_PROCESS
from kiteray.scores import table


def score(case: dict, models: list[str]) -> list[dict]:
    path, names = target_path(case["target"]), [MODELS[model] for model in models]
    settings = {"resolution": case["resolution"], "address": IN_PROCESS}
    wanted = [name for name, each in table.SCORES.items() if each.needs != "reference_features"]
    ranking = kiteray.rank(path, names, scores=wanted, **settings)
    with tempfile.TemporaryDirectory() as folder:  # it keeps its test images out of its sample, and races
        least = {"top": 1, "method": "linear", "max_images": 16, "budget": "100h"}
        selection = kiteray.select(path, names, save=f"{folder}/winner.safetensors", **least, **settings)
    rows, places = {row.model: row for row in ranking.ranking}, {row.model: row.rank for row in selection.ranking}
    return [
        case
        | {"model": model, "task": ranking.target.task, "pictures": rows[name].probe_size, "select": places[name]}
        | {score: rows[name].scores[score].value for score in wanted}
        for model, name in zip(models, names, strict=True)
    ]


if __name__ == "__main__":
    given = parser_of(__doc__).parse_args()
    for case in lacking(SCORES, [{"target": each, "resolution": given.resolution} for each in given.target or TARGETS]):
        append(SCORES, score(case, given.model or list(MODELS)))
        print(case, flush=True)
