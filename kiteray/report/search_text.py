"""The words for a search's trials, and for how it ended."""

from collections.abc import Iterator, Sequence

from kiteray.errors import abbreviate
from kiteray.results.values import cut_name
from kiteray.results.verification import DIVERGENCE, Ending, SearchFacts, TrialResult
from kiteray.settings import VerifySettings
from kiteray.tasks.metrics import Metric
from kiteray.text import duration

SHARES = {1: "all layers", 0.5: "last half", 0.25: "last quarter"}
ENDINGS: dict[Ending, str] = {
    "budget": "The search ended because its budget was spent. A larger --budget would train for longer.",
    "converged": "The search ended before its budget, because more training had stopped helping.",
    "limit": "The search ended before its budget, because the leader had reached the limit of --epochs.",
    "failed": "The search ended because its best trial could not go on. The winner is that trial as it stood before.",
}


def plan_in_words(settings: VerifySettings, models: int | None) -> str:
    """`models` is None if they are still to be picked from the catalogue."""
    if models != 1:
        search = "fit heads to" if settings.method == "linear" else "search for the best way to train"
        steps = f"Score {f'{models:,}' if models else 'the picked'} models, {search} the most promising"
    else:
        steps = (
            "Fit a head to the model" if settings.method == "linear" else "Search for the best way to train the model"
        )
    return f"{steps}, then save and test the winner; {duration(settings.budget)} at most, downloads aside."


def layers_in_words(trained_share: float) -> str:
    return SHARES.get(trained_share, f"last {trained_share:.0%}")


def candidate_in_words(model: str, size: int, recipe: str | None = None, trained_share: float = 1) -> str:
    return f"{model} at {size} px " + (f"({recipe}, {layers_in_words(trained_share)})" if recipe else "(head alone)")


def standing_in_words(candidate: str, images: int, epochs: float | None, metric: Metric, value: float) -> str:
    """Say how a candidate did in validation. A head has no `epochs`."""
    progress = f"from {images:,} images" if epochs is None else f"after {epochs:.1f} epochs"
    return f"{candidate}: {metric.format(value)} in validation {metric.label} {progress}"


def search_notes(facts: SearchFacts, trials: Sequence[TrialResult], settings: VerifySettings) -> Iterator[str]:
    """Yield what a reader should know of how a search went."""
    if settings.method != "linear" or facts.ended == "budget":
        yield ENDINGS[facts.ended]
    if facts.learnt_from < facts.available:
        advice, available = "", facts.training + facts.validation + facts.unused
        if settings.max_images and facts.unused and facts.training > 0.9 * settings.max_images:
            advice = "; a larger --max-images would use more"
        elif facts.learnt_from < facts.training and facts.ended in ("limit", "budget"):
            advice = f"; a larger {'--epochs' if facts.ended == 'limit' else '--budget'} would use more"
        yield f"The winner learnt from {facts.learnt_from:,} of the {available:,} images that it could{advice}."
    if facts.flips:
        flips = ", ".join(facts.flips)
        yield f"Validation allowed training on flipped pictures ({flips}); --no-mirror rules that out."
    if facts.tested_on < facts.test:
        yield f"To keep to the budget, {facts.tested_on:,} of the {facts.test:,} test images were used."
    if facts.untested:
        yield f"The time went to the winner, so there is no test result for {abbreviate(facts.untested)}."
    if facts.without_recipes and settings.recipes:
        yield f"Only a head is trained for {abbreviate(facts.without_recipes)}: no --recipe that was given suits it."
        if "whole" in settings.recipes:
            yield "The recipe whole needs a transformers checkpoint with a head for this task, and no limit on cost."
    if facts.is_head_preferred:
        yield "The winner is a head alone, since fine-tuning, as far as it went, was not expected to beat it."
    for trial in trials:
        if reason := trial.error:
            name = cut_name(trial.model, trial.layer)
            what = candidate_in_words(name, trial.resolution or 0, trial.recipe, trial.trained_share)
            what += f", at a rate of {trial.learning_rate:g}"
            yield f"Training diverged for {what}." if reason == DIVERGENCE else f"Training failed for {what}: {reason}."
    if facts.short_of_memory:
        yield f"Batches were split further to fit in memory for {abbreviate(facts.short_of_memory)}."
