"""Which of the ranked models a search may train, and how far behind the first the ranking puts each."""

import math
from collections.abc import Sequence

from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import ModelInfo
from kiteray.results.ranking import RankingData, Row
from kiteray.search.candidates import Shortlisted
from kiteray.tasks import TASKS

CHEAP_SHARE = 0.25  # of the leader's GFLOPs
HANDICAP_A_DOUBLING = 0.12  # of the rank
LEAST_ERROR = 0.02


def choose_shortlist(best_first: Sequence[ModelInfo], top: int) -> list[int]:
    """Give the places of the best models and of one cheap CNN, which can finish first far from ImageNet."""
    cnns = [place for place, model in enumerate(best_first) if model.has_batch_norm]
    cheap = (place for place in cnns if best_first[place].gflops <= CHEAP_SHARE * best_first[0].gflops)
    cheap_cnn = next(cheap, min(cnns, key=lambda place: best_first[place].gflops, default=None))
    wanted = dict.fromkeys(place for place in (0, cheap_cnn, *range(len(best_first))) if place is not None)
    return sorted(list(wanted)[:top])


def shortlisted(row: Row, source: ModelSource, ranking: RankingData) -> Shortlisted:
    """Only `probe` on whole images is an estimate of the error. Of any other score, the order alone counts."""
    own, first = (each.scores[ranking.sort_by].value for each in (row, ranking.ranking[0]))
    first = first if row.probe_size == ranking.ranking[0].probe_size else row.leader_score
    is_an_error = ranking.sort_by == "probe" and TASKS[ranking.target.task].has_linear_head
    if not is_an_error or own is None or first is None:
        return Shortlisted(row, source, HANDICAP_A_DOUBLING * math.log2(row.rank or len(ranking.ranking)))
    return Shortlisted(row, source, max(0, math.log((1 + LEAST_ERROR - own) / (1 + LEAST_ERROR - first))))
