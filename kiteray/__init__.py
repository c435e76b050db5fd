"""Find out which pretrained vision model to fine-tune on your images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kiteray.cluster.session import session
    from kiteray.errors import ClusterError, InputError, KiterayError, ModelError, NotApplicable, NothingRanked
    from kiteray.progress import Observer
    from kiteray.ranking import Ranking
    from kiteray.scores.arrays import discriminativity, score
    from kiteray.verbs.catalogue import list_models
    from kiteray.verbs.classifier import load_classifier, load_model
    from kiteray.verbs.embed import embed
    from kiteray.verbs.evaluate import evaluate
    from kiteray.verbs.inspect import inspect
    from kiteray.verbs.layers import layers
    from kiteray.verbs.rank import rank
    from kiteray.verbs.runs import load_run
    from kiteray.verbs.submit import submit
    from kiteray.verbs.thresholds import fit_thresholds
    from kiteray.verbs.verify import verify

__version__ = "0.1.0"

__all__ = [
    "ClusterError",
    "InputError",
    "KiterayError",
    "ModelError",
    "NotApplicable",
    "NothingRanked",
    "Observer",
    "Ranking",
    "discriminativity",
    "embed",
    "evaluate",
    "fit_thresholds",
    "inspect",
    "layers",
    "list_models",
    "load_classifier",
    "load_model",
    "load_run",
    "rank",
    "score",
    "session",
    "submit",
    "verify",
]

# Names are imported on first use, so that `import kiteray` and `kiteray --help` are quick.
_HOMES = {
    "Observer": "progress",
    "Ranking": "ranking",
    "discriminativity": "scores.arrays",
    "embed": "verbs.embed",
    "evaluate": "verbs.evaluate",
    "fit_thresholds": "verbs.thresholds",
    "inspect": "verbs.inspect",
    "layers": "verbs.layers",
    "list_models": "verbs.catalogue",
    "load_classifier": "verbs.classifier",
    "load_model": "verbs.classifier",
    "load_run": "verbs.runs",
    "rank": "verbs.rank",
    "score": "scores.arrays",
    "session": "cluster.session",
    "submit": "verbs.submit",
    "verify": "verbs.verify",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kiteray' has no attribute {name!r}")
    return getattr(import_module(f"kiteray.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
