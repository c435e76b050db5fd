"""`rank`: which of these models should be fine-tuned on this target?"""

from typing import Any

from kiteray.progress import Observer
from kiteray.report.ranking import Ranking
from kiteray.selection.ranking import execute, prepare


def rank(target: Any, models: Any = None, *, observer: Observer | None = None, **settings: Any) -> Ranking:
    """Rank pretrained models for a labelled image target, and store the run.

    `target` is a path, a DataFrame, a Dataset or `(images, labels)`. `models` holds names or modules, and is
    the starter zoo by default. `settings` are the options of `kiteray rank`, with underscores.
    """
    observer = observer or Observer()
    return execute(prepare(target, models, observer, settings), observer)
