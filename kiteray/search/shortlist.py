"""Which of the ranked models a search may train, and how far behind the first the ranking puts each."""

import math
from collections.abc import Sequence

from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import ModelInfo
from kiteray.results.ranking import RankingData, Row
from kiteray.scores.overall import log_error
from kiteray.search.candidates import Shortlisted
from kiteray.tasks import TASKS

CHEAP_SHARE = 0.25  # of the leader's GFLOPs
HANDICAP_A_DOUBLING = 0.12  # of the rank, for a task whose scores are a good guide
DOUBTFUL_SHARE = 0.25  # of that, for any other


def choose_shortlist(best_first: Sequence[ModelInfo], top: int) -> list[int]:
    """Give the places of the best models and of one cheap CNN, which can finish first far from ImageNet."""
    cnns = [place for place, model in enumerate(best_first) if model.has_batch_norm]
    cheap = (place for place in cnns if best_first[place].gflops <= CHEAP_SHARE * best_first[0].gflops)
    cheap_cnn = next(cheap, min(cnns, key=lambda place: best_first[place].gflops, default=None))
    wanted = dict.fromkeys(place for place in (0, cheap_cnn, *range(len(best_first))) if place is not None)
    return sorted(list(wanted)[:top])


def shortlisted(row: Row, source: ModelSource, ranking: RankingData) -> Shortlisted:
    limits = (ranking.settings.get("max_latency"), row.latency_ms), (ranking.settings.get("max_gflops"), row.gflops)
    # Time grows more slowly than the pixels, so this errs on the safe side.
    sizes = (row.resolution * math.sqrt(limit / own) for limit, own in limits if limit and own)
    is_limited = any(map(ranking.settings.get, ("max_params", "max_size", "max_gflops", "max_latency")))
    return Shortlisted(row, source, _handicap(row, ranking), min(sizes, default=math.inf), is_limited)


def _handicap(row: Row, ranking: RankingData) -> float:
    """Only `probe` on whole images is an estimate of the error. Of any other score, the order alone counts."""
    behind = {each.name: _behind_the_first(each, ranking) for each in ranking.ranking}
    task = TASKS[ranking.target.task]
    is_an_error = ranking.sort_by in ("probe", "overall") and task.has_linear_head
    if not is_an_error or (own := behind[row.name]) is None:
        weight = DOUBTFUL_SHARE if task.score_caveat else 1
        return weight * HANDICAP_A_DOUBLING * math.log2(row.rank or len(ranking.ranking))
    return own - min(each for each in behind.values() if each is not None)


def _behind_the_first(row: Row, ranking: RankingData) -> float | None:
    """Give the logarithm of a row's probe's error against that of the first row, on the same images."""
    own, first = (score.value if (score := each.scores.get("probe")) else None for each in (row, ranking.ranking[0]))
    if row.probe_size != ranking.ranking[0].probe_size:
        first = row.leader_score if ranking.sort_by == "probe" else row.leader_probe
    return None if own is None or first is None else log_error(own) - log_error(first)
