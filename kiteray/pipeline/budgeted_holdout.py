"""Drawing the holdout of a run that trains."""

import shutil
import sys
from collections.abc import Collection

from kiteray.data.holdout import Holdout
from kiteray.data.listing import Entry
from kiteray.data.sources.readable import Keep
from kiteray.data.splits.assignment import MOST_HELD_OUT
from kiteray.data.splits.holding_out import draw_holdout
from kiteray.data.target import Target
from kiteray.results.target import Sizes
from kiteray.search.costs import decoding_seconds
from kiteray.settings import VerifySettings
from kiteray.store.home import scratch_folder

READING_SHARE = 0.15  # of the budget
DISK_SHARE = 0.5  # of the free space, for copies of images that are not local files
GROUPING_SECONDS = 1.7e-3  # to look for an image's near-copies
LEAST_READ = 128


def most_read(settings: VerifySettings) -> int:
    return settings.max_images + 2 * MOST_HELD_OUT if settings.max_images else sys.maxsize


def most_within(budget: float, sizes: Sizes | None) -> int:
    """Count the images of these sizes that a run has the time to read."""
    return int(READING_SHARE * budget / (decoding_seconds(sizes.median if sizes else None) + GROUPING_SECONDS))


def draw_within_budget(target: Target, sampled: Collection[Entry], settings: VerifySettings, keep: Keep) -> Holdout:
    """Split a target by its images' names, and read all of each part, or as long a prefix as time and disk allow."""
    usable = target.usable()
    few = [image for _, image in target.read(usable[:: max(1, len(usable) // 16)])]  # they tell the images' size
    affordable: float = most_within(settings.budget, target.summary(0).sizes)
    if copied := sum(len(image.data) for image in few if not image.path):
        affordable = min(affordable, DISK_SHARE * shutil.disk_usage(scratch_folder()).free * len(few) / copied)
    held_out = MOST_HELD_OUT if affordable >= len(usable) else min(MOST_HELD_OUT, max(LEAST_READ, int(affordable / 6)))
    training = sys.maxsize if affordable >= len(usable) else max(LEAST_READ, int(affordable) - 2 * held_out)
    most_training = min(training, settings.max_images or training)
    return draw_holdout(target, sampled, most_training, settings.seed, settings.metric, held_out, keep)
