"""Find out which pretrained vision model to fine-tune on your images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kiteray.versions import __version__ as __version__

if TYPE_CHECKING:
    from kiteray.api.audit import audit
    from kiteray.api.export import export
    from kiteray.api.inspect import inspect
    from kiteray.api.load import load_classifier, load_model
    from kiteray.api.models import list_models
    from kiteray.api.predict import predict
    from kiteray.api.rank import rank
    from kiteray.api.runs import load_run
    from kiteray.api.select import select
    from kiteray.api.submit import submit
    from kiteray.api.test import test
    from kiteray.api.verify import verify
    from kiteray.errors import ClusterError, InputError, KiterayError, ModelError, NotApplicable
    from kiteray.execution.session import session
    from kiteray.pipeline.run import NothingRanked, Ranking
    from kiteray.progress import Observer
    from kiteray.report.audit import Audit
    from kiteray.report.verification import Verification
    from kiteray.report.winner_test import WinnerTest
    from kiteray.research.embed import embed
    from kiteray.research.evaluate import evaluate
    from kiteray.research.layers import layers
    from kiteray.research.thresholds import fit_thresholds
    from kiteray.results.export import Export
    from kiteray.results.predictions import Predictions
    from kiteray.scores.arrays import discriminativity, score

__all__ = [
    "Audit",
    "ClusterError",
    "Export",
    "InputError",
    "KiterayError",
    "ModelError",
    "NotApplicable",
    "NothingRanked",
    "Observer",
    "Predictions",
    "Ranking",
    "Verification",
    "WinnerTest",
    "audit",
    "discriminativity",
    "embed",
    "evaluate",
    "export",
    "fit_thresholds",
    "inspect",
    "layers",
    "list_models",
    "load_classifier",
    "load_model",
    "load_run",
    "predict",
    "rank",
    "score",
    "select",
    "session",
    "submit",
    "test",
    "verify",
]

# Names are imported on first use, so that `import kiteray` and `kiteray --help` are quick.
_HOMES = {
    "Audit": "report.audit",
    "Export": "results.export",
    "Observer": "progress",
    "NothingRanked": "pipeline.run",
    "Predictions": "results.predictions",
    "Ranking": "pipeline.run",
    "Verification": "report.verification",
    "WinnerTest": "report.winner_test",
    "audit": "api.audit",
    "discriminativity": "scores.arrays",
    "embed": "research.embed",
    "evaluate": "research.evaluate",
    "export": "api.export",
    "fit_thresholds": "research.thresholds",
    "inspect": "api.inspect",
    "layers": "research.layers",
    "list_models": "api.models",
    "load_classifier": "api.load",
    "load_model": "api.load",
    "load_run": "api.runs",
    "predict": "api.predict",
    "rank": "api.rank",
    "score": "scores.arrays",
    "select": "api.select",
    "session": "execution.session",
    "submit": "api.submit",
    "test": "api.test",
    "verify": "api.verify",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kiteray' has no attribute {name!r}")
    return getattr(import_module(f"kiteray.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
