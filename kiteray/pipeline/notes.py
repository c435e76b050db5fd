"""What a reader should know of how a search went."""

from collections.abc import Collection, Iterator

from kiteray.data.holdout import Part
from kiteray.errors import abbreviate
from kiteray.report.search_text import ENDINGS
from kiteray.search.history import DIVERGED
from kiteray.search.loop import Search


def search_notes(search: Search, test: Part, tested: Collection[str]) -> Iterator[str]:
    """`tested` names the models that have a row in the results."""
    history, holdout, settings, leader = search.history, search.holdout, search.settings, search.leader
    assert leader
    trials = {each for each in history.snapshots if each.recipe}
    if settings.method != "linear" or search.ended == "budget":
        yield ENDINGS[search.ended]
    available = len(holdout.training) + len(holdout.validation) + holdout.unused
    if leader.learnt_from < available - len(holdout.validation):
        advice = ""
        if settings.max_images and holdout.unused and len(holdout.training) > 0.9 * settings.max_images:
            advice = "; a larger --max-images would use more"
        elif leader.learnt_from < len(holdout.training) and search.ended in ("limit", "budget"):
            advice = f"; a larger {'--epochs' if search.ended == 'limit' else '--budget'} would use more"
        yield f"The winner learnt from {leader.learnt_from:,} of the {available:,} images that it could{advice}."
    if len(test) < len(holdout.test):
        yield f"To keep to the budget, {len(test):,} of the {len(holdout.test):,} test images were used."
    if untested := [name for name in search.runner.models if name not in {*tested, *search.loop.errors}]:
        yield f"The time went to more promising models, so there is no test result for {abbreviate(untested)}."
    if unsuited := [name for name in search.runner.models if settings.recipes and not search.has_trials(name)]:
        yield f"Only a head is trained for {abbreviate(unsuited)}: no --recipe that was given suits it."
    if trials and not leader.snapshot.candidate.recipe:
        yield "The winner is a head alone, since fine-tuning, as far as it went, was not expected to beat it."
    for candidate, reason in history.failures.items():
        if candidate.recipe:
            what = f"{search.in_words(candidate)}, at a rate of {candidate.recipe.learning_rate:g}"
            yield f"Training diverged for {what}." if reason == DIVERGED else f"Training failed for {what}: {reason}."
    if halved := sorted({each.model for each in trials if history.snapshots[each][-1].halvings}):
        yield f"Batches were split further to fit in memory for {abbreviate(halved)}."
