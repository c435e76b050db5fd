import pytest

from kiteray.report.verdict import judge_ranking
from kiteray.results.values import ScoreValue
from kiteray.results.verification import FinetuneResult
from kiteray.tasks import CLASSIFICATION


@pytest.mark.parametrize(
    ("lows", "outcome"),
    [([None], "unchecked"), ([None, -0.1], "held"), ([-0.01, None], "tied"), ([0.01, None], "overturned"),
     ([None, 0.01], "tied")],
)  # fmt: skip
def test_the_verdict_follows_the_paired_interval(lows, outcome):
    rows = [
        FinetuneResult.model_construct(
            model=f"m{index}",
            layer=None,
            epochs=1,
            rank=2 if low else 1,
            test_accuracy=ScoreValue(value=0.9),
            lead=low and ScoreValue(value=low + 0.02, low=low, high=low + 0.04),
        )
        for index, low in enumerate(lows)
    ]
    assert judge_ranking(rows, CLASSIFICATION)[0] == outcome and "Take m0" in judge_ranking(rows, CLASSIFICATION)[1]
    rows[lows.index(None)].rank = 2
    assert judge_ranking(rows, CLASSIFICATION)[0] == outcome.replace("held", "unchecked")


def test_a_ranking_that_held_owns_up_to_bare_heads_and_a_rival_ahead():
    common = {"layer": None, "epochs": 0}
    first = FinetuneResult.model_construct(model="a", rank=1, test_accuracy=ScoreValue(value=0.94), lead=None, **common)
    lead = ScoreValue(value=0.025, low=-0.01, high=0.06)
    rival = FinetuneResult.model_construct(
        model="b", rank=2, test_accuracy=ScoreValue(value=0.965), lead=lead, **common
    )
    outcome, verdict = judge_ranking([first, rival], CLASSIFICATION)
    assert outcome == "held" and "for heads alone" in verdict and "b is +2.5 points (-1.0 to +6.0)" in verdict
