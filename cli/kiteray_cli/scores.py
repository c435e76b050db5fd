"""`kiteray scores`: the list of scores."""

import json

from kiteray_cli import options

NEEDS = {
    None: "",
    "random_features": "twins",
    "probabilities": "classifier",
    "reference_features": "reference",
    "provenance": "source size",
    "edges": "boxes",
}


def scores(as_json: options.JsonOption = False) -> None:
    """List the scores, with their direction and what they need."""
    from kiteray.scores.table import SCORES
    from kiteray.text import sections, table

    if as_json:
        fields = ("name", "summary", "higher_is_better", "needs", "default")
        print(json.dumps([{field: getattr(score, field) for field in fields} for score in SCORES.values()], indent=2))
        return
    rows = [
        (
            f"{score.name}*" if score.default else score.name,
            "higher" if score.higher_is_better else "lower",
            NEEDS[score.needs],
            score.summary,
        )
        for score in SCORES.values()
    ]
    print(sections(table(["score", "better", "needs", "what it is"], rows, text_columns=4), "* computed by default"))
