"""`rank`: which of these models should be fine-tuned on this target?"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from kiteray.api.arguments import given, public
from kiteray.pipeline.flow import run_on_target
from kiteray.pipeline.run import Ranking
from kiteray.pipeline.tracking import tracker
from kiteray.progress import LogObserver, Observer
from kiteray.scores.inputs import Kernel
from kiteray.settings import Init, LicenceRule, RankSettings


@public
def rank(
    target: Any,
    models: Any = None,
    *,
    zoo: str | Path | Sequence[str] | None = None,
    scores: str | Sequence[str] | None = None,
    sort_by: str | None = None,
    probe_size: int | Literal["all"] | None = None,
    resolution: int | None = None,
    layers: bool | None = None,
    race: bool | None = None,
    budget: float | str | None = None,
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
    track: Literal["mlflow"] | None = None,
    observer: Observer | None = None,
) -> Ranking:
    """Rank pretrained models by how well they should fine-tune on a labelled target, and store the run.

    Each model's frozen features are scored on a sample of the target. A model that fails is listed in the result, and
    the rest are ranked. Features are cached, so a repeat forwards no image.

    Args:
        target: The labelled images: a path, a DataFrame, a Dataset or a pair `(images, labels)`.
        models: A model's name, a timm wildcard, a saved winner's file, an `nn.Module`, or a list or dictionary of
            these. A dictionary's keys name its modules. With neither `models` nor `zoo`, the default zoo is ranked.
        zoo: One or more of `default`, `starter`, `mobile`, `modern`, `classic` and files of names, added to `models`.
            `all` adds the catalogue's most promising checkpoints, as many as the `budget` can score, or ten minutes.
        scores: The scores to compute, or `all`. `kiteray scores` lists them and marks the default ones.
        sort_by: The score that orders the models. The default is `overall` or, if `scores` leaves that out, its first.
        probe_size: The number of images in the sample, or `all`. The default is 500, or 5 a class if that is more.
        resolution: The input size in pixels. The default is each model's own.
        layers: Whether to rank each model cut after some of its inner layers too.
        race: Whether to drop the models that clearly lose on the first images.
        budget: The time after which to give the best answer so far, in seconds or as text such as `5m`.
        seed: The seed of every random draw. The default is 0.
        thumbnails: Whether to store small copies of misclassified images for the report. The default is True.
        max_params: Leave out models with more parameters than this, as a number or as text such as `2.5M`.
        max_size: Leave out models whose ONNX export would be larger than this even as int8, in bytes or as text such
            as `10MB`. The winner's export is then quantised as far as that needs.
        max_gflops: Leave out models that need more GFLOPs an image than this.
        max_latency: Leave out models that take longer for one image on one of this machine's cores once they are
            exported, in milliseconds or as text such as `30ms`. With the `device` cuda or mps, the GPU is timed.
        max_download: The most that the zoo `all` may download, in bytes or as text. The default is `5GB`.
        licence: `commercial` leaves out models whose licence is non-commercial or unknown. The default is `any`.
        metric: What the best model is best at. For classes it is `accuracy` (the default), `balanced-accuracy` or
            `macro-f1`; for multi-label `map` (the default), `macro-f1` or `micro-f1`; and for regression `r2` (the
            default), `rmse` or `mae`. Segmentation has `miou`, and detection `map`.
        labels, labels_from, split, image_column, label_column, group_column, image_root, task, pixel_range,
            background: How the target is read, as in `inspect`.
        precision: `fp32`, `bf16` or the default, `auto`, which is `bf16` where the hardware has it.
        address: A Ray cluster to join, as `auto` or `HOST:PORT`, or `in-process` to work without Ray, for debugging.
            The default is an embedded Ray.
        device: `cpu`, `cuda`, `mps` or the default, `auto`, which takes any GPUs.
        actors: The most model actors to run. The default is as many as the nodes hold.
        batch_size: The number of images in a forward pass. The default depends on the device and the input size.
        preset: `paper` for the settings of Kite's experiments. A setting that is given overrides it.
        seeds: The number of samples to average over, each with its own twins. The default is 1.
        kernel: The kernel of the alignment scores: `linear` (the default), `gaussian` or `laplacian`.
        init: How the weights of the untrained twins are drawn: `he-normal` (the default), `he-uniform` or
            `xavier-normal`. `gaussian-noise` uses noise in place of their features.
        twin: Whose untrained twins Kite uses: those of one ResNet-18 that all models have `shared`, which is the
            default, or each model's `own`, as in the paper.
        twins: The number of untrained twins to average over. The default is 5.
        twin_resolution: The twins' input size in pixels, or `full`. The default is about 64.
        dims: The number of principal components to keep. `full` keeps every feature, and so does None.
        lambda_: The weight of `ra` in `kite-linear`. The default is 1.
        squash: Whether models see the whole picture, squashed to a square, as they do by default. False gives each
            checkpoint's own centre crop.
        thresholds: The rule for KS thresholds: `regression` (the default), `regression-balanced`, `shuffle`,
            `analytic` or a file that `fit_thresholds` saved.
        reference_model: The name of a model that was trained on the target, which `rsa` and `dds` need.
        source_images: The size of each model's source data set, by the model's name, for the prior and `heuristic`.
        track: `mlflow` logs the run to the MLflow store that its own settings name. It needs the extra `mlflow`.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        A `Ranking`, with the best model first.

    Raises:
        InputError: The target, a model's name or a setting cannot be used.
        NothingRanked: Every model failed or was left out.
        ClusterError: The cluster cannot be reached, or can never run the models.

    Example:
        >>> ranking = kiteray.rank("./data", scores=["probe", "ta"], resolution=64)
        >>> ranking.best == ranking.ranking[0].model
        True
        >>> ranking.save("ranking.csv")
    """
    settings = given(locals(), RankSettings) | {"dims": dims}  # None is a value of dims, and not its default
    log = tracker(track, observer := observer or LogObserver())
    return log(run_on_target(target, models, RankSettings.of(settings), observer))
