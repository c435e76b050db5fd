"""`submit`: hand a ranking or a selection to a cluster as a Ray job, which outlives the submitter."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from kiteray.api.arguments import given, public
from kiteray.errors import InputError
from kiteray.execution.cleanup import temporary_folder
from kiteray.jobs.bundle import pack
from kiteray.jobs.client import JobClient
from kiteray.pipeline.image_readers import ImageReader, OnDisk
from kiteray.pipeline.request import draw_request, open_inputs
from kiteray.progress import LogObserver, Observer
from kiteray.scores.inputs import Kernel
from kiteray.settings import Init, LicenceRule, RankSettings, SelectSettings
from kiteray.store.cache import Cache
from kiteray.store.home import data_folder, scratch_folder
from kiteray.store.job_records import JobRecord, JobRecords
from kiteray.store.location import naming_a_full_disk
from kiteray.store.runs import now
from kiteray.text import byte_size


@public
def submit(
    target: Any,
    models: Any = None,
    *,
    address: str,
    select: bool = False,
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
) -> str:
    """Start a ranking or a selection on a Ray cluster as a job, which goes on after this process has ended.

    Only the images that the run uses, and your own weights and factories, are uploaded.

    Args:
        target: The labelled images, as in `rank`.
        models: The models, as in `rank`. An `nn.Module` cannot be submitted, so name a `python:` factory for it.
        address: The URL of the cluster's dashboard.
        select: Whether to go on to a trained winner, as `select` does and with its defaults. The budget then counts
            from the job's start.
        top, method, epochs, recipes, learning_rates, augmentation, mirror, max_images, refit: How a selection trains,
            as in `select`.
        zoo, scores, sort_by, probe_size, resolution, layers, race, budget, seed, thumbnails, max_params, max_gflops,
            max_size, max_latency, max_download, licence, metric: What is ranked and how, as in `rank`. Latency is
            measured on the node that runs the job.
        labels, labels_from, split, image_column, label_column, group_column, image_root, task, pixel_range,
            background: How the target is read, as in `inspect`.
        precision, device, actors, batch_size: How the models run on the cluster, as in `rank`.
        preset, seeds, kernel, init, twin, twins, twin_resolution, dims, lambda_, squash, thresholds, reference_model,
            source_images: The settings of the scores, as in `rank`.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        The run's id. `load_run` gives its result once there is one, and brings a selection's winner into your home
        folder, where `verification.saved` names it.

    Raises:
        InputError: The target, a model, the address or a setting cannot be used.
        ClusterError: The dashboard cannot be reached, or refuses the job.

    Example:
        >>> run_id = kiteray.submit("./data", zoo="modern", address="http://head:8265")  # doctest: +SKIP
        >>> ranking = kiteray.load_run(run_id)  # doctest: +SKIP
    """
    settings = given(locals(), SelectSettings) | {"dims": dims, "address": None}  # the job joins its own cluster
    observer = observer or LogObserver()
    if not select and (misplaced := [name for name in settings if name not in RankSettings.model_fields]):
        raise InputError(f"{misplaced[0].replace('_', '-')} is a setting of a selection; add --select", misplaced[0])
    Cache().require_writable()
    with naming_a_full_disk(scratch_folder()), temporary_folder(scratch_folder()) as folder:
        inputs = open_inputs(target, models, (SelectSettings if select else RankSettings).of(settings))
        request = draw_request(inputs, observer, ImageReader(OnDisk(folder / "images")))
        client, home = JobClient(address), data_folder()
        pieces = pack(request, folder)
        size = sum(file.stat().st_size for piece in pieces for file in piece.iterdir())
        noun = "pieces" if len(pieces) > 1 else "piece"
        observer.plan("Upload", f"{byte_size(size)} in {len(pieces)} {noun} to {address}")
        client.submit(request.run_id, "kiteray.jobs", pieces, {} if home.is_local else {"KITERAY_HOME": str(home)})
    JobRecords().put(JobRecord(run_id=request.run_id, created=now(), target=request.summary.source, dashboard=address))
    return request.run_id
