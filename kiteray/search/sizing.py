"""The costs and the limits that a search starts with, from the hardware, the holdout and the time left."""

import math
from collections.abc import Mapping

from kiteray.data.holdout import Holdout
from kiteray.execution.engine import Engine
from kiteray.models.info import ModelInfo
from kiteray.search.candidates import Candidate, Shortlisted
from kiteray.search.costs import GFLOPS_A_CORE_SECOND, GFLOPS_A_GPU_SECOND, Costs, ModelCost, decoding_seconds
from kiteray.search.policy import FIRST_ANSWER_SHARE, SearchLimits
from kiteray.settings import VerifySettings

USUAL_HELD_OUT, LEAST_HELD_OUT, LEAST_IMAGES = 200, 25, 32
# Shares of the time left: for one pass over all the images, and for one over the usual number.
VALIDATION_SHARES, TEST_SHARES = (0.02, 0.08), (0.08, 0.2)
SPARE_SHARE, LEAST_SAVING_SHARE = 0.025, 0.005
USUAL_REFERENCES, REFERENCE_SHARE = 256, 0.01
MOST_RETRAINING_IMAGES = 5000  # with more, the fit is slow and the head has had many steps


def forward_seconds(engine: Engine, info: ModelInfo) -> float:
    """Estimate the time for one image's features on the cores or the card that one trial gets."""
    layout = engine.executor.layout
    untimed = info.gflops / (GFLOPS_A_GPU_SECOND if layout.gpus else GFLOPS_A_CORE_SECOND * layout.threads)
    return (1 / speed if (speed := engine.speed(info)) else untimed) * layout.trials / max(layout.trials, layout.actors)


def size_the_search(
    engine: Engine,
    holdout: Holdout,
    shortlist: Mapping[Shortlisted, ModelInfo],
    settings: VerifySettings,
    seconds: float,
    tiles: int,
) -> tuple[Costs, SearchLimits]:
    """Use fewer images for a first head, to validate and to test only where all would take too much of the time."""
    layout, task, outputs = engine.executor.layout, holdout.task, len(holdout.encoding.names)
    models = {
        each.name: ModelCost(
            info.preprocessing.geometry.size,
            forward_seconds(engine, info),
            each.row.parameters,
            each.row.width,
            info.whole.gflops / info.gflops if info.whole else 1,
        )
        for each, info in shortlist.items()
    }
    sizes = holdout.summary and holdout.summary.sizes
    decoding = decoding_seconds(sizes.median if sizes else None) / max(1, layout.actors * layout.threads)
    costs = Costs(models, task, outputs, bool(layout.gpus), decoding, spare_seconds=SPARE_SHARE * seconds, tiles=tiles)
    heads = [Candidate(name, model.size) for name, model in models.items()]

    def affordable(images: int, shares: tuple[float, float]) -> int:
        freely, if_need_be = (
            share * seconds / (costs.forward(heads[0]) + decoding + task.judging_seconds) for share in shares
        )
        most = max(freely, min(USUAL_HELD_OUT, if_need_be), LEAST_HELD_OUT)
        # In doublings, so that a repeat is likely to validate on the same images.
        return images if most >= images else LEAST_HELD_OUT << int(math.log2(most / LEAST_HELD_OUT))

    costs.validation_images = affordable(len(holdout.validation), VALIDATION_SHARES)
    costs.test_images = affordable(len(holdout.test), TEST_SHARES)
    wanted = min(len(holdout.training), max(0, USUAL_REFERENCES - costs.test_images))
    costs.reference_images = min(wanted, int(REFERENCE_SHARE * seconds / costs.forward(heads[0])))
    classes = outputs if task.has_classes else 0  # the training images start with one of each
    images = min(len(holdout.training), task.first_head_images(outputs))
    while images // 2 >= max(LEAST_IMAGES, classes):
        whole, halved = (costs.head(heads[0], each) for each in (images, images // 2))
        # On a GPU the time is that of loading, which fewer images do not shorten.
        if whole <= FIRST_ANSWER_SHARE * seconds or whole - halved < LEAST_SAVING_SHARE * seconds:
            break
        images //= 2
    all_images = len(holdout.training) + len(holdout.validation)
    return costs, SearchLimits(
        len(holdout.training),
        all_images,
        images,
        seconds,
        settings.epochs,
        prefers_trials=settings.method == "full",
        tries_each_recipe=bool(settings.recipes or settings.learning_rates),
        refits=settings.refit,
        retrains_head=task.retrains_head and not holdout.taught and all_images <= MOST_RETRAINING_IMAGES,
    )
