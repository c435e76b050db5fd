"""The result of a search: each tested model's row, the trials, and the verdict."""

from dataclasses import replace

import numpy as np

from kiteray.data.holdout import Part
from kiteray.models.catalogue.names import ModelSource
from kiteray.pipeline import breakdown
from kiteray.pipeline.testing import Tested, TestOutcome
from kiteray.ranking.trade_off import trade_off
from kiteray.report.class_text import class_notes
from kiteray.report.reliability_text import more_labels_in_words
from kiteray.report.search_text import search_notes
from kiteray.report.verdict import Comparison, write_verdict
from kiteray.report.verification import Verification
from kiteray.results.ranking import RankingData
from kiteray.results.values import ScoreValue
from kiteray.results.verification import FinetuneResult, Round, SearchFacts, TrialResult
from kiteray.search.loop import Search
from kiteray.settings import VerifySettings
from kiteray.store.location import Location
from kiteray.versions import versions


def conclude(search: Search, ranking: RankingData, found: TestOutcome, judges_ranking: bool) -> Verification:
    """Make the result from the tested models, the winner first."""
    test, tested, is_refitted = found.test, found.tested, found.is_refitted
    holdout, file, (winner, *losers) = replace(search.holdout, test=test), search.file.location, tested
    assert file
    rows = {each.name: search.runner.row_of(each.model.snapshot.candidate) for each in tested}
    first_pick = min(tested, key=lambda each: rows[each.name].rank or np.inf)
    results = [_result(search, each, first_pick, test) for each in tested]
    leads = {each.name: holdout.task.lead(winner.outputs, each.outputs, test.labels, test.groups) for each in losers}
    ahead = [row for row in results[1:] if leads[row.name].high < 0]
    tied = [row for row in results[1:] if leads[row.name].low <= 0 <= leads[row.name].high]
    alternatives = trade_off([rows[each.name] for each in (results[0], *tied)], ranking.ranking)
    comparison, refit = Comparison(results, tied, ahead, alternatives), is_refitted if search.settings.refit else None
    outcome, verdict = write_verdict(ranking, comparison, holdout.task, refit, judges_ranking)
    trials = _trials(search)
    facts, task = _facts(search, test, tested), holdout.task
    notes = [*found.notes, *search_notes(facts, trials, search.settings)]
    size = search.runner.size_of(winner.model.snapshot.candidate)
    small = task.too_small(holdout.training.labels, size * search.framing.tile.magnification)
    notes[:0] = class_notes(found.per_class, found.reliability, small, size, search.framing.tile.grid)
    head = winner.head_outputs if search.settings.method == "full" else None
    if head is not None and task.lead(winner.outputs, head, test.labels, test.groups).high < 0:
        alone = task.metric.format(task.measure(head, test.labels))
        notes.insert(0, f"A head alone did clearly better, with {alone}, but --method full ruled it out.")
    if found.curve:
        error, uses_all = task.error_of(results[0].test_accuracy.value or 0), facts.learnt_from >= facts.available
        notes.append(more_labels_in_words(found.curve, error, task.metric, uses_all))
    return Verification(
        run_id=ranking.run_id,
        task=holdout.task.name,
        metric=holdout.task.metric.name,
        target=holdout.summary,
        outcome=outcome,
        verdict=verdict,
        settings=search.settings.model_dump(mode="json", include=set(VerifySettings.model_fields)),
        versions=versions(),
        images=dict(zip(("training", "validation", "test"), map(len, holdout.parts), strict=True)),
        results=results,
        trials=trials,
        trade_off=alternatives.names,
        per_class=found.per_class,
        confusion_matrix=breakdown.confusion_matrix(holdout, winner.outputs),
        predictions=breakdown.predictions(holdout, found.raw_outputs, found.reliability),
        failed=search.loop.failed,
        notes=[*holdout.notes, *holdout.caveats(), *notes],
        saved=str(file),
        usage=_usage(file, search.runner.models[winner.name].source),
        steps=search.runner.steps_taken,
        seconds=round(search.loop.deadline.elapsed, 2),
        ended=search.ended,
        learnt_from=winner.model.learnt_from,
        is_refitted=is_refitted,
        reliability=found.reliability,
        learning_curve=found.curve,
        findings=found.findings,
    )


def _facts(search: Search, test: Part, tested: list[Tested]) -> SearchFacts:
    holdout, winner, models = search.holdout, tested[0].model, search.runner.models
    trials = [own[-1] for candidate, own in search.history.snapshots.items() if candidate.recipe]
    return SearchFacts(
        ended=search.ended,
        learnt_from=winner.learnt_from,
        training=len(holdout.training),
        validation=len(holdout.validation),
        unused=holdout.unused,
        tested_on=len(test),
        test=len(holdout.test),
        is_head_preferred=bool(trials) and not winner.snapshot.candidate.recipe,
        untested=[name for name in models if name not in {*(each.name for each in tested), *search.loop.errors}],
        without_recipes=[name for name in models if not search.has_trials(name)],
        short_of_memory=sorted({each.candidate.model for each in trials if each.halvings}),
        flips=winner.snapshot.flips,
    )


def _result(search: Search, tested: Tested, first_pick: Tested, test: Part) -> FinetuneResult:
    task, snapshot = search.holdout.task, tested.model.snapshot
    recipe, labels = snapshot.candidate.recipe, test.labels
    lead = None if tested is first_pick else task.lead(tested.outputs, first_pick.outputs, labels, test.groups)
    head_outputs = tested.head_outputs if recipe else tested.outputs
    row, ranked = search.runner.row_of(snapshot.candidate), search.runner.models[tested.name].row
    return FinetuneResult(
        **row.model_dump(include={"model", "layer", "rank", "parameters"}),
        cost_ratio=row.gflops / ranked.gflops if row.gflops and ranked.gflops else 1,
        recipe=recipe.name if recipe else None,
        learning_rate=recipe.learning_rate if recipe else None,
        resolution=search.runner.size_of(snapshot.candidate),
        tiles=search.framing.tiles,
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
                flips=list(latest.flips) if (latest := history.latest(candidate)) else [],
                rounds=rounds,
                error=history.failures.get(candidate),
            )
        )
    return trials


def _usage(file: Location, source: ModelSource) -> str:
    code = {"python": f", {source.name!r}", "module": ", your_module"}.get(source.loader, "")
    return f"import kiteray\nmodel = kiteray.load_classifier({str(file)!r}{code})\nprint(model.predict(['image.jpg']))"
