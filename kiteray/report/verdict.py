"""The verdict after fine-tuning: whether the ranking held, and what to take."""

from collections.abc import Sequence
from typing import NamedTuple

from kiteray.errors import abbreviate
from kiteray.report.recommendation import alternatives_in_words, in_words
from kiteray.results.ranking import Alternatives, RankingData
from kiteray.results.verification import FinetuneResult, Outcome
from kiteray.tasks.base import Task

REFITTED = "That figure is for the model before --refit. The saved one went on to learn from the test images too."
NOT_REFITTED = "The model was not refitted, so the saved one is the one that was tested."


class Comparison(NamedTuple):
    """The tested models, the winner first, and the rivals that the test images put level with it and in front."""

    results: list[FinetuneResult]
    tied: list[FinetuneResult]
    ahead: list[FinetuneResult]
    alternatives: Alternatives


def write_verdict(
    run: RankingData, comparison: Comparison, task: Task, is_refitted: bool | None, judges_ranking: bool
) -> tuple[Outcome, str]:
    """Give the outcome and the verdict. `is_refitted` is None unless a refit was asked for."""
    results, tied, ahead, alternatives = comparison
    outcome, judgement = judge_ranking(results, task)
    refit = {True: REFITTED, False: NOT_REFITTED, None: ""}[is_refitted]
    if judges_ranking:
        sentences = [judgement, refit, compare_with_rivals(tied, [], 0)]
    else:
        sentences = [name_the_winner(results[0], task), refit, compare_with_rivals(tied, ahead, len(results) - 1)]
    sentences += [alternatives_in_words(alternatives), recall_better_winner(run, results, task)]
    return outcome, " ".join(filter(None, sentences))


def judge_ranking(results: list[FinetuneResult], task: Task) -> tuple[Outcome, str]:
    """Return the outcome and the sentences that explain it. `results` has the winner first."""
    winner, first_pick = results[0], next(row for row in results if row.lead is None)
    take = name_the_winner(winner, task)
    if len(results) == 1:
        return "unchecked", f"{take} No other model was tested with it, so the ranking was not put to the test."

    def lead(row: FinetuneResult) -> str:
        assert row.lead and row.lead.value is not None and row.lead.low is not None and row.lead.high is not None
        return task.metric.format_lead(row.lead.value, row.lead.low, row.lead.high)

    ahead = [row for row in results if row.lead and (row.lead.low or 0) > 0]
    if winner in ahead:
        return "overturned", f"The ranking did not hold. {take} Against {first_pick.name} that is {lead(winner)}."
    if ahead:
        return "tied", (
            f"The ranking is in doubt. {take} It was chosen before the test, but on the test images "
            f"{ahead[0].name} is {lead(ahead[0])} against {first_pick.name}."
        )
    if winner is first_pick and first_pick.rank != 1:
        return "unchecked", f"{take} It ranks highest of those trained, but the ranking's first pick was not trained."
    if winner is first_pick:
        held = "The ranking held." if any(row.epochs for row in results) else "The ranking held, for heads alone."
        if winner.epochs and not any(row.epochs for row in results[1:]):
            return "unchecked", f"{take} The others got no more than a head, so the ranking was not put to the test."
        rival = max(results, key=lambda row: task.metric.sign * (row.test_accuracy.value or 0))
        if rival is not winner:
            take += f" There {rival.name} is {lead(rival)} against it, which may be chance."
        return "held", f"{held} {take}"
    doubt = "The choice is in doubt." if winner.lead and (winner.lead.high or 0) < 0 else "It is too close to call."
    return "tied", (
        f"{doubt} {take} It was chosen before the test, and on the test images it is "
        f"{lead(winner)} against {first_pick.name}, which was ranked higher."
    )


def name_the_winner(winner: FinetuneResult, task: Task) -> str:
    result, shown = winner.test_accuracy, task.metric.format
    ends = "" if result.low is None or result.high is None else f" ({shown(result.low)} to {shown(result.high)})"
    is_retrained = winner.model.startswith("kiteray:")  # that name is the earlier winner's
    name = f"the new model that was trained from {in_words(winner)}" if is_retrained else in_words(winner)
    return f"Take {name}, which {task.describe_result(result.value)}{ends}."


def recall_better_winner(run: RankingData, results: Sequence[FinetuneResult], task: Task) -> str:
    """Name the best winner of the run's earlier trainings, if it tested better than the first of `results`."""
    earlier = (each for each in (*run.earlier_verifications, run.verification) if each)
    winners = [results[0], *(each.results[0] for each in earlier if each.metric == task.metric.name)]
    best = max(winners, key=lambda row: task.metric.sign * (row.test_accuracy.value or 0))
    result = task.describe_result(best.test_accuracy.value)
    return "" if best is results[0] else f"An earlier training of this run did better: {in_words(best)} {result}."


def compare_with_rivals(tied: Sequence[FinetuneResult], ahead: Sequence[FinetuneResult], rivals: int) -> str:
    """Say how sure the choice is. `tied` and `ahead` are the rivals that the test images put level and in front."""
    sentences = []
    if ahead:
        sentences.append(f"It was chosen before the test, but {abbreviate(map(in_words, ahead), 3)} tested better.")
    if tied:
        sentences.append(f"The test images cannot tell it from {abbreviate(map(in_words, tied), 3)}.")
    if rivals and not sentences:
        sentences.append("It is clearly ahead of the other models, as far as each was trained.")
    return " ".join(sentences)
