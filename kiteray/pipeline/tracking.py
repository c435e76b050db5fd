"""Logging a finished run to MLflow: its settings, scores, learning curves, report and winner."""

import json
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kiteray.errors import InputError, one_line, unknown
from kiteray.pipeline.run import Ranking
from kiteray.progress import Observer
from kiteray.results.values import ScoreValue, cut_name
from kiteray.results.verification import VerificationData
from kiteray.store.location import Location

EXPERIMENT = "kiteray"
LONGEST_VALUE, LONGEST_NAME = 6000, 250  # as MLflow has them


def tracker(name: str | None, observer: Observer) -> Callable[[Ranking], Ranking]:
    """Make the function that logs a run and returns it. A store that cannot be opened is refused before any work."""
    if name is None:
        return lambda run: run
    if name != "mlflow":
        raise unknown("tracker", name, ["mlflow"])
    if not find_spec("mlflow"):
        raise InputError("--track mlflow needs MLflow; install it with: pip install 'kiteray[mlflow]'", "track")
    from mlflow import MlflowClient
    from mlflow.environment_variables import MLFLOW_EXPERIMENT_NAME

    try:
        client, wanted = MlflowClient(), MLFLOW_EXPERIMENT_NAME.get() or EXPERIMENT
        found = client.get_experiment_by_name(wanted)
        experiment = found.experiment_id if found else client.create_experiment(wanted)
    except Exception as error:  # each kind of store has its own errors
        raise InputError(f"MLflow's store cannot be opened; see MLFLOW_TRACKING_URI ({one_line(error)})") from error
    return partial(_logged, client, experiment, observer)


def _logged(client: Any, experiment: str, observer: Observer, run: Ranking) -> Ranking:
    try:
        observer.plan("Tracked", f"as MLflow's run {_log(client, experiment, run)}")
    except Exception as error:  # the run itself is stored already
        observer.warn(f"The run could not be logged to MLflow: {one_line(error)}")
    return run


def _log(client: Any, experiment: str, run: Ranking) -> str:
    from mlflow.entities import Metric, Param

    tags = {"kiteray.command": run.command, "kiteray.best": run.choice.name, "mlflow.note.content": run.advice}
    run_id, now = client.create_run(experiment, tags=tags, run_name=run.run_id).info.run_id, int(1000 * time.time())
    settings = {"target": run.target.source} | {name: each for name, each in run.settings.items() if each is not None}
    texts = {name: each if isinstance(each, str) else json.dumps(each) for name, each in settings.items()}
    params = [Param(name, text[:LONGEST_VALUE]) for name, text in texts.items()]
    client.log_batch(run_id, [Metric(name, value, now, step) for name, value, step in _metrics(run)], params)
    with TemporaryDirectory() as folder:
        for name in ("report.html", "run.json", "ranking.csv"):
            run.save(Path(folder, name))
        if run.verification:
            Path(folder, "winner.safetensors").write_bytes(Location.of(run.verification.saved).read())
        client.log_artifacts(run_id, folder)
    client.set_terminated(run_id)
    return run_id


def _metrics(run: Ranking) -> Iterator[tuple[str, float, int]]:
    """Yield each figure's name, its value and its step."""
    for row in run.ranking:
        for name, score in row.scores.items():
            yield from _with_ends(_name("score", name, row.name), ScoreValue(value=score.value))
    if run.verification:
        yield from _training_metrics(run.verification)


def _training_metrics(trained: VerificationData) -> Iterator[tuple[str, float, int]]:
    yield from _with_ends(f"test_{trained.metric}", trained.results[0].test_accuracy)
    for row in trained.results:
        yield from _with_ends(_name("test", row.name), row.test_accuracy)
    for trial in trained.trials:
        how = f"{trial.resolution}px {trial.recipe} {trial.learning_rate:g} {trial.trained_share:g}"
        for each in trial.rounds:
            for kind, value in ((trained.metric, each.validation_accuracy), ("loss", each.validation_loss)):
                yield _name(f"validation_{kind}", cut_name(trial.model, trial.layer), how), value or 0, each.steps


def _with_ends(name: str, score: ScoreValue) -> Iterator[tuple[str, float, int]]:
    return ((column, value, 0) for column, value in score.columns(name).items() if value is not None)


def _name(*parts: str) -> str:
    """Join a metric's name from the characters that MLflow allows."""
    return "/".join(re.sub(r"[^\w. -]+|\.{2,}", "_", part)[-LONGEST_NAME // 3 :] for part in parts)
