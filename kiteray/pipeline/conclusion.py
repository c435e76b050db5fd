"""The result of a search: each tested model's row, the trials, and the verdict."""

from dataclasses import dataclass, replace

import numpy as np

from kiteray.data.holdout import Part
from kiteray.models.catalogue.names import ModelSource
from kiteray.pipeline import breakdown
from kiteray.pipeline.notes import search_notes
from kiteray.pipeline.verdict import compare_with_rivals, judge_ranking, name_the_winner, recall_better_winner
from kiteray.ranking.trade_off import in_words, trade_off
from kiteray.report.ranking import Ranking
from kiteray.report.snippets import export_call, verify_call
from kiteray.report.verification import Verification
from kiteray.results.ranking import RankingData
from kiteray.results.values import ScoreValue
from kiteray.results.verification import FinetuneResult, Round, TrialResult
from kiteray.search.loop import Search
from kiteray.search.runner import Trained
from kiteray.settings import VerifySettings
from kiteray.store.location import Location
from kiteray.store.runs import Records
from kiteray.versions import versions

REFITTED = "That figure is for the model before --refit. The saved one went on to learn from the test images too."
NOT_REFITTED = "The model was not refitted, so the saved one is the one that was tested."


@dataclass(eq=False)
class Tested:
    """A model with its outputs for the test images, and those of its head alone if there was time."""

    model: Trained
    outputs: np.ndarray
    head_outputs: np.ndarray | None = None

    @property
    def name(self) -> str:
        return self.model.snapshot.candidate.model


def conclude(
    search: Search,
    ranking: RankingData,
    test: Part,
    tested: list[Tested],
    notes: list[str],
    is_refitted: bool,
    judges_ranking: bool,
) -> Verification:
    """Make the result from the tested models, the winner first."""
    holdout, file, (winner, *losers) = replace(search.holdout, test=test), search.file.location, tested
    assert file
    rows = {each.name: search.runner.models[each.name].row for each in tested}
    first_pick = min(tested, key=lambda each: rows[each.name].rank or np.inf)
    results = [_result(search, each, first_pick, test) for each in tested]
    leads = {each.name: holdout.task.lead(winner.outputs, each.outputs, test.labels, test.groups) for each in losers}
    ahead = [row for row in results[1:] if leads[row.name].high < 0]
    tied = [row for row in results[1:] if leads[row.name].low <= 0 <= leads[row.name].high]
    alternatives, alternative = trade_off([rows[each.name] for each in (results[0], *tied)], ranking.ranking)
    outcome, judgement = judge_ranking(results, holdout.task)
    refit = (REFITTED if is_refitted else NOT_REFITTED) * search.settings.refit
    if judges_ranking:
        sentences = [judgement, refit, compare_with_rivals(tied, [], 0)]
    else:
        sentences = [name_the_winner(results[0], holdout.task), refit, compare_with_rivals(tied, ahead, len(losers))]
    sentences += [alternative, recall_better_winner(ranking, results, holdout.task)]
    sentences.append(f"To ship {in_words(results[0])}, run `{export_call(str(file))}`.")
    cheaper = rows[alternatives.smallest if alternatives.fastest == winner.name else alternatives.fastest]
    if cheaper.name != winner.name and not cheaper.model.startswith("module:"):
        sentences.append(f"For {cheaper.model}, run `{verify_call(ranking.run_id, ranking.target, cheaper.model)}`.")
    return Verification(
        run_id=ranking.run_id,
        task=holdout.task.name,
        metric=holdout.task.metric.name,
        target=holdout.summary,
        outcome=outcome,
        verdict=" ".join(filter(None, sentences)),
        settings=search.settings.model_dump(mode="json", include=set(VerifySettings.model_fields)),
        versions=versions(),
        images=dict(zip(("training", "validation", "test"), map(len, holdout.parts), strict=True)),
        results=results,
        trials=_trials(search),
        trade_off=alternatives,
        per_class=breakdown.per_class(holdout, winner.outputs),
        confusion_matrix=breakdown.confusion_matrix(holdout, winner.outputs),
        predictions=breakdown.predictions(holdout, winner.outputs),
        failed=search.loop.failed,
        notes=[*holdout.notes, *holdout.caveats(), *notes, *search_notes(search, test, rows)],
        saved=str(file),
        usage=_usage(file, search.runner.models[winner.name].source),
        steps=search.runner.steps_taken,
        seconds=round(search.loop.deadline.elapsed, 2),
        ended=search.ended,
        learnt_from=winner.model.learnt_from,
        is_refitted=is_refitted,
    )


def store_verification(verification: Verification) -> None:
    """Add a verification to its run, if that is stored here. One that it does not merely repeat is kept too."""
    records = Records()
    if verification.run_id not in records.ids():
        return
    run = records.read(records.location(verification.run_id), Ranking)
    if (earlier := run.verification) and (earlier.saved, earlier.results) != (verification.saved, verification.results):
        run.earlier_verifications.append(earlier)
    run.verification = verification
    records.save(run.model_dump(mode="json"))


def _result(search: Search, tested: Tested, first_pick: Tested, test: Part) -> FinetuneResult:
    task, snapshot = search.holdout.task, tested.model.snapshot
    recipe, labels = snapshot.candidate.recipe, test.labels
    lead = None if tested is first_pick else task.lead(tested.outputs, first_pick.outputs, labels, test.groups)
    head_outputs = tested.head_outputs if recipe else tested.outputs
    return FinetuneResult(
        **search.runner.models[tested.name].row.model_dump(include={"model", "layer", "rank"}),
        recipe=recipe.name if recipe else None,
        learning_rate=recipe.learning_rate if recipe else None,
        resolution=search.runner.size_of(snapshot.candidate),
        trained_share=recipe.trained_share if recipe else 0,
        epochs=snapshot.images / len(search.holdout.training) if recipe else 0,
        validation_accuracy=task.metric.sign * snapshot.metrics.value,
        validation_loss=-snapshot.metrics.log_likelihood,
        test_accuracy=ScoreValue(**task.interval(tested.outputs, labels, test.groups)._asdict()),
        lead=ScoreValue(**lead._asdict()) if lead else None,
        head_test_accuracy=None if head_outputs is None else task.measure(head_outputs, labels),
    )


def _trials(search: Search) -> list[TrialResult]:
    history, sign, trials = search.history, search.holdout.task.metric.sign, []
    for candidate in dict.fromkeys([*history.snapshots, *history.failures]):
        if not (recipe := candidate.recipe):
            continue
        rounds = [
            Round(
                steps=each.steps,
                validation_accuracy=sign * each.metrics.value,
                validation_loss=-each.metrics.log_likelihood,
                seconds=each.seconds,
            )
            for each in history.snapshots.get(candidate, [])
        ]
        trials.append(
            TrialResult(
                **search.runner.models[candidate.model].row.model_dump(include={"model", "layer"}),
                recipe=recipe.name,
                learning_rate=recipe.learning_rate,
                resolution=search.runner.size_of(candidate),
                trained_share=recipe.trained_share,
                rounds=rounds,
                error=history.failures.get(candidate),
            )
        )
    return trials


def _usage(file: Location, source: ModelSource) -> str:
    code = {"python": f", {source.name!r}", "module": ", your_module"}.get(source.loader, "")
    return f"import kiteray\nmodel = kiteray.load_classifier({str(file)!r}{code})\nprint(model.predict(['image.jpg']))"
