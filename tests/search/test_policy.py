"""The policy, replayed on made-up targets whose true learning curves are known."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from kiteray.search.candidates import Candidate
from kiteray.search.costs import Costs, ModelCost
from kiteray.search.forecast import Forecast, Prior, Work
from kiteray.search.history import History, Snapshot
from kiteray.search.policy import Policy, SearchLimits
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import Metrics, Risk
from kiteray.training.recipes import recipes_for

MODELS = {
    "strong": ModelCost(128, 0.024, 28_000_000, 768),
    "rival": ModelCost(128, 0.035, 22_000_000, 384),
    "weak": ModelCost(128, 0.004, 4_000_000, 1280),
}
PRIORS = {"strong": Prior(0, shows_distance=True), "rival": Prior(0.1, has_attention=True), "weak": Prior(0.6, 0.75)}
CANDIDATES = [
    Candidate(model, size, recipe)
    for model in MODELS
    for size in (128, 224, 64, 96, 160)
    for recipe in (
        None,
        *recipes_for(
            SimpleNamespace(has_batch_norm=model == "weak", has_attention=model == "rival", maps=[], weight_scale=0.07)
        ),
    )
]


def true_risk(work, is_far, gains=1):
    """Photographs reward pixels, and far from them only a new head over all layers gains much."""
    candidate, images, is_finished = work
    risk = (-0.8 if is_far else -1.2 + 0.35 * ((128 / candidate.size) ** 1.3 - 1)) + PRIORS[candidate.model].handicap
    if not (recipe := candidate.recipe):
        return risk - 0.2 * math.log(images / 256)
    progress = math.log1p(min(images, 6000) / 400) / math.log(6)
    gain = (0.5 + recipe.trained_share if recipe.new_head else 0.6) if is_far else 0.6 if recipe.new_head else 0.8
    return risk - gains * gain * progress - 0.1 * is_finished + 1.2 * recipe.new_head * math.exp(-images / 400)


def replay(seconds, is_far, seed=0, epochs=None, gains=1, spread=0.7):
    """Return the work that was done, the finish, and the seconds that are left after it."""
    budget, history, generator, done = seconds, History(), np.random.default_rng(seed), []
    costs = Costs(
        dict(MODELS), CLASSIFICATION, 10, validation_images=160, test_images=200, spare_seconds=0.025 * seconds
    )

    def policy():
        forecast = Forecast(PRIORS, history, 640, CLASSIFICATION)
        return Policy(CANDIDATES, history, forecast, costs, SearchLimits(640, 800, 256, budget, epochs), seconds)

    def learning(work):
        return (work.images - history.images(work.candidate)) * costs.image(work.candidate)

    while work := policy().next_work():
        seconds -= costs.overhead(work.candidate) + learning(work)
        risk = Risk(true_risk(work, is_far, gains) + generator.normal(0, 0.06), 0.09, False)
        history.add(Snapshot(*work[:2], Metrics(0, 0), risk, spread=None if work.candidate.recipe else spread))
        done.append(work)
    finish = policy().finish()
    return done, finish, seconds - learning(finish.work) - costs.closing(finish.work.candidate)


@pytest.mark.parametrize("is_far", [False, True])
def test_a_short_budget_is_spent_and_ends_near_the_best_that_it_could_buy(is_far):
    costs, risks = Costs(dict(MODELS), CLASSIFICATION, 10), []
    for seed in range(4):
        done, finish, left = replay(320, is_far, seed)
        assert finish.ended == "budget" and 0 <= left < 16 and done[0] == Work(Candidate("strong", 128), 256)
        risks.append(true_risk(finish.work, is_far))
    assert np.mean(risks) < 0.25 + min(
        true_risk(Work(each, 250 / costs.image(each), True), is_far) for each in CANDIDATES
    )


@pytest.mark.parametrize("seed", range(3))
def test_poor_validations_do_not_scatter_a_short_budget(seed):
    done, finish, _ = replay(320, False, seed, gains=0.35)
    assert len({work.candidate for work in done if work.candidate.recipe}) <= 2
    assert true_risk(finish.work, False, 0.35) < true_risk(Work(Candidate("strong", 128), 800), False)


def test_a_long_budget_ends_when_training_stops_helping_or_at_the_users_epochs():
    done, finish, left = replay(36_000, is_far=False)
    assert finish.ended == "converged" and left > 3600
    assert {work.candidate.model for work in done if work.candidate.recipe} == set(MODELS)
    done, finish, _ = replay(36_000, is_far=False, epochs=2)
    assert finish.ended == "limit" and max(work.images for work in (*done, finish.work)) == 2 * 640


def test_retraining_the_head_takes_at_most_half_of_a_finish_and_none_of_the_users_epochs():
    trial, history = next(each for each in CANDIDATES if each.recipe), History()
    for candidate, images in ((trial.head, 256), (trial, 3200)):
        history.add(Snapshot(candidate, images, Metrics(0, 0), Risk(-1 - images / 3200, 0.09, False)))
    costs, found = Costs(dict(MODELS), CLASSIFICATION, 10), set()
    for epochs in (None, 6):
        limits = SearchLimits(640, 800, 256, 1000, epochs, prefers_trials=True, retrains_head=True)
        for seconds in range(20, 200, 10):
            policy = Policy(CANDIDATES, history, Forecast(PRIORS, history, 640, CLASSIFICATION), costs, limits, seconds)
            work, ended = policy.finish()
            taken, left = policy.retraining_seconds(work), policy.training_seconds(trial)
            assert left - taken >= (640 * costs.image(trial) if ended == "limit" else left / 2)
            found.add((ended, bool(taken)))
    assert len(found) == 4


@pytest.mark.parametrize(("spread", "is_frozen_best"), [(0.9, True), (0.35, False)])
def test_a_large_transformer_that_is_too_slow_to_train_leads_frozen_on_photographs_alone(spread, is_frozen_best):
    large, head = Candidate("large", 224), Candidate("strong", 128)
    candidates = [*CANDIDATES, large, Candidate("large", 128)]
    priors = {**PRIORS, "strong": Prior(0.2, shows_distance=True), "large": Prior(0, 1, True, True, 128, 86e6)}
    costs = Costs({**MODELS, "large": ModelCost(128, 0.06, 86_000_000, 768)}, CLASSIFICATION, 10, test_images=200)

    def policy(history):
        forecast = Forecast(priors, history, 640, CLASSIFICATION)
        return Policy(candidates, history, forecast, costs, SearchLimits(640, 800, 256, 320), 320)

    assert policy(History()).next_work().candidate.model != "large"  # the first answer does not wait for it
    history = History({head: [Snapshot(head, 256, Metrics(0, 0), Risk(-1.3, 0.1, False), spread=spread)]})
    ends = [Work(large, 800, True), *(Work(each, 4000, True) for each in CANDIDATES if each.recipe and each.size < 224)]
    assert (min(ends, key=policy(history).forecast.mean).candidate == large) == is_frozen_best


def test_one_validation_image_does_not_overrule_a_large_lead_in_the_scores():
    def head(model, mistakes):
        outputs = np.tile([3.0, 0], (160, 1))
        labels = (np.arange(160) < mistakes).astype(int)
        judged = CLASSIFICATION.evaluate(outputs, labels), CLASSIFICATION.risk(outputs, labels)
        return Snapshot(Candidate(model, 128), 256, *judged)

    def leader(*snapshots):
        history = History({each.candidate: [each] for each in snapshots})
        forecast, costs = Forecast(PRIORS, history, 640, CLASSIFICATION), Costs(dict(MODELS), CLASSIFICATION, 2)
        return Policy(CANDIDATES, history, forecast, costs, SearchLimits(640, 800, 256, 60), 60).best_first(snapshots)[
            0
        ]

    assert leader(head("strong", 16), head("weak", 15)).candidate.model == "strong"
    assert leader(head("strong", 30), head("weak", 8)).candidate.model == "weak"


def test_a_trial_that_got_worse_is_given_the_time_left_unless_it_is_ruined():
    trial = next(each for each in CANDIDATES if each.recipe)

    def decide(*risks):
        head = Snapshot(trial.head, 256, Metrics(0, 0), Risk(-1, 0.05, False))
        own = [
            Snapshot(trial, 800 * step, Metrics(0, 0), Risk(risk, 0.05, False)) for step, risk in enumerate(risks, 1)
        ]
        history, costs = History({trial.head: [head], trial: own}), Costs(dict(MODELS), CLASSIFICATION, 10)
        forecast = Forecast(PRIORS, history, 640, CLASSIFICATION)
        policy = Policy(CANDIDATES, history, forecast, costs, SearchLimits(640, 800, 256, 360), 120)
        work = policy.cool_down()
        return work and (work.images - own[-1].images) * costs.image(trial)

    assert 100 < decide(-1.5, -1.3) < 120
    assert decide(-1.3, -1.5) is None  # it is finished on the validation images too
    assert decide(-0.9, 0) is None
