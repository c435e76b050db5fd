"""`select`: from labelled images to the best trained model, within one budget."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from kiteray.api.arguments import given, public
from kiteray.pipeline.flow import run_on_target
from kiteray.pipeline.run import Ranking
from kiteray.pipeline.tracking import tracker
from kiteray.progress import LogObserver, Observer
from kiteray.scores.inputs import Kernel
from kiteray.settings import Init, LicenceRule, SelectSettings


@public
def select(
    target: Any,
    models: Any = None,
    *,
    budget: float | str | None = None,
    save: str | os.PathLike[str] | None = None,
    teacher: Any = None,
    unlabelled: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    track: Literal["mlflow"] | None = None,
    top: int | None = None,
    method: str | None = None,
    epochs: float | None = None,
    recipes: str | Sequence[str] | None = None,
    learning_rates: float | Sequence[float] | None = None,
    augmentation: str | None = None,
    mirror: bool | None = None,
    max_images: int | None = None,
    refit: bool | None = None,
    zoo: str | Path | Sequence[str] | None = None,
    scores: str | Sequence[str] | None = None,
    sort_by: str | None = None,
    probe_size: int | Literal["all"] | None = None,
    resolution: int | None = None,
    layers: bool | None = None,
    race: bool | None = None,
    seed: int | None = None,
    thumbnails: bool | None = None,
    max_params: float | str | None = None,
    max_size: float | str | None = None,
    max_gflops: float | None = None,
    max_latency: float | str | None = None,
    max_download: float | str | None = None,
    licence: LicenceRule | None = None,
    metric: str | None = None,
    labels: str | Path | None = None,
    labels_from: str | None = None,
    split: str | None = None,
    image_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    image_root: str | Path | None = None,
    task: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    background: str | None = None,
    precision: Literal["auto", "fp32", "bf16"] | None = None,
    address: str | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None,
    actors: int | None = None,
    batch_size: int | None = None,
    preset: Literal["paper"] | None = None,
    seeds: int | None = None,
    kernel: Kernel | None = None,
    init: Init | None = None,
    twin: Literal["own", "shared"] | None = None,
    twins: int | None = None,
    twin_resolution: int | Literal["full"] | None = None,
    dims: int | Literal["full"] | None = 32,
    lambda_: float | None = None,
    squash: bool | None = None,
    thresholds: str | Path | None = None,
    reference_model: str | None = None,
    source_images: Mapping[str, int] | None = None,
    observer: Observer | None = None,
) -> Ranking:
    """Score models on a labelled target, fine-tune the best of them, save and test the winner, and store the run.

    The best model so far is saved whatever ends the run. A repeat goes on from its trials, with any budget.

    Args:
        target: The labelled images, as in `rank`.
        models: The models, as in `rank`. With neither `models` nor `zoo`, the default zoo is used, and larger
            models join it if there is a GPU or much time.
        budget: The time for everything but downloads, in seconds or as text such as `2h`. The default is 30 minutes.
        save: The `.safetensors` file for the winner. By default it lies beside the runs.
        teacher: A model that is trained first, within the budget, and whose answers the others then learn. It may be
            outside every limit but `licence`. By default there is one only with `unlabelled`; `none` refuses one.
        unlabelled: Files, folders and archives of further images, which the teacher labels.
        track: `mlflow` logs the run to the MLflow store that its own settings name. It needs the extra `mlflow`.
        top: How many models the search may train. The default is 4.
        method, epochs, recipes, learning_rates, augmentation, mirror, max_images, refit: How they are trained, as in
            `verify`.
        metric, max_params, max_size, max_gflops, max_latency, licence: What the best model is best at, and within which
            limits, as in `rank`.
        scores: The scores to compute. The default is those of `rank` that need no twins.
        race: Whether to drop the models that clearly lose on the first images. The default is True.
        zoo, max_download, sort_by, probe_size, resolution, layers, seed, thumbnails: What is scored, as in `rank`.
        labels, labels_from, split, image_column, label_column, group_column, image_root, task, pixel_range,
            background: How the target is read, as in `inspect`.
        precision, address, device, actors, batch_size: Where and how the work runs, as in `rank`.
        preset, seeds, kernel, init, twin, twins, twin_resolution, dims, lambda_, squash, thresholds, reference_model,
            source_images: The settings of the scores, as in `rank`.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        The run as a `Ranking`. Its `best` names the winner, and its `verification` has the trials, the test results
        and the file that was `saved`.

    Raises:
        InputError: The target, a model's name or a setting cannot be used, or not even a head fits in the budget.
        NothingRanked: Every model failed, was left out, or was not scored in time.
        ModelError: No model could be trained.
        ClusterError: The cluster cannot be reached, or can never run the models.

    Example:
        >>> run = kiteray.select("./data", budget="10m", top=1, method="linear", resolution=64)
        >>> kiteray.load_classifier(run.verification.saved).classes
        ['circle', 'square', 'stripe']
    """
    settings = given(locals(), SelectSettings) | {"dims": dims}  # None is a value of dims, and not its default
    log = tracker(track, observer := observer or LogObserver())
    return log(run_on_target(target, models, SelectSettings.of(settings), observer, save, teacher, unlabelled))
