"""`verify`: fine-tune a run's shortlist, and say whether the ranking held."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kiteray.api.arguments import given, public
from kiteray.api.runs import load_run
from kiteray.data.formats.dispatch import is_at_hand
from kiteray.data.holdout import Holdout
from kiteray.data.sampling import draw_samples
from kiteray.data.sources.readable import Keep
from kiteray.data.target import Target
from kiteray.errors import InputError, abbreviate, unknown
from kiteray.execution.engine import Engine
from kiteray.execution.session import run_in_session
from kiteray.execution.stages import Deadline, StageLoop
from kiteray.models.catalogue.names import ModelSource, is_code_name, parse_name
from kiteray.models.catalogue.zoos import choose_models
from kiteray.pipeline.budgeted_holdout import draw_within_budget, most_read
from kiteray.pipeline.image_readers import ImageReader, worker_reader
from kiteray.pipeline.opening import announce_reading, open_target
from kiteray.pipeline.run import Ranking
from kiteray.pipeline.seen_images import avoided_by_samples, marks_seen_by
from kiteray.pipeline.training import TrainRequest, train_shortlist
from kiteray.progress import LogObserver, Observer
from kiteray.report.verification import Verification
from kiteray.results.target import TargetSummary
from kiteray.search.candidates import Shortlisted
from kiteray.search.shortlist import shortlisted
from kiteray.settings import TargetSettings, VerifySettings
from kiteray.store.outputs import check_output
from kiteray.store.runs import Records

INHERITED = (*TargetSettings.model_fields, "resolution", "squash", "precision", "seed", "metric")
PATHS = ("labels", "image_root")
LABEL_SOURCES = ("labels", "labels_from")


@public
def verify(
    run: Ranking | str | os.PathLike[str] = "latest",
    *,
    target: Any = None,
    models: Any = None,
    save: str | os.PathLike[str] | None = None,
    observer: Observer | None = None,
    top: int | None = None,
    budget: float | str | None = None,
    metric: str | None = None,
    method: str | None = None,
    epochs: float | None = None,
    recipes: str | Sequence[str] | None = None,
    learning_rates: float | Sequence[float] | None = None,
    augmentation: str | None = None,
    mirror: bool | None = None,
    max_images: int | None = None,
    refit: bool | None = None,
    seed: int | None = None,
    resolution: int | None = None,
    squash: bool | None = None,
    labels: str | os.PathLike[str] | None = None,
    labels_from: str | None = None,
    split: str | None = None,
    image_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    image_root: str | os.PathLike[str] | None = None,
    task: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    background: str | None = None,
    precision: str | None = None,
    address: str | None = None,
    device: str | None = None,
    actors: int | None = None,
    batch_size: int | None = None,
) -> Verification:
    """Fine-tune the best models of a run, say whether its ranking held, and save the winner.

    The result is also stored with the run, as its `verification`.

    Args:
        run: A ranking, a run's id or a part of it, `latest`, or a run's JSON file.
        target: The run's target, if it was an object in Python or has moved.
        models: The models of the run to train, in place of its first rows. Modules must be passed again here.
        save: The `.safetensors` file for the winner. By default it lies beside the runs.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.
        top: How many of the first rows the search may train. The default is 3.
        budget: The time to fit in, as seconds or as text such as `20m`. The default is 30 minutes.
        metric: What the models are trained for and chosen by, as for `rank`. The default is the run's.
        method: `full`, `linear` for a head alone, or the `best` of both, which is the default.
        epochs: The most epochs that a trial may take. By default only the budget limits them.
        recipes: Any of `gentle`, `layer-wise`, `live` and `whole`. By default the search chooses among all that suit.
        learning_rates: The rates for each recipe. By default the rate follows from the weights' scale.
        augmentation: `none`, `light` or `strong`. The default is `light`, which moves pictures a little.
        mirror: True flips training images left to right, and False never flips them. By default, only pictures
            with masks or boxes are flipped, in the ways that validation allows.
        max_images: The most images to train on. By default only the budget limits them.
        refit: Whether the winner, once tested, goes on to train on the test images too. The default is False.
        seed: The seed of the splits and the training. The default is the run's.
        resolution: The input size in pixels. The default is the run's, and if that has none the search chooses it.
        squash, labels, labels_from, split, image_column, label_column, group_column, image_root, task, pixel_range,
            background, precision: As for `rank`. The defaults are the run's.
        address, device, actors: Where the work runs, as for `rank`.
        batch_size: The number of images in a forward pass for the frozen features.

    Returns:
        The `Verification`, with each model's `results`, the `trials`, the `verdict` and the file that was `saved`.

    Raises:
        InputError: A setting is wrong, the run or its target cannot be found, there are too few images, or not
            even a head fits in the budget.
        ModelError: No model could be trained.
        ClusterError: The cluster cannot be reached, or can never do the work.

    Example:
        >>> import kiteray
        >>> verification = kiteray.verify(kiteray.rank("./data", scores="ta"), top=1, epochs=1)
        >>> kiteray.load_classifier(verification.saved).classes
        ['circle', 'square', 'stripe']
    """
    asked, started, observer = given(locals(), VerifySettings), Deadline.clock(), observer or LogObserver()
    ranking = run if isinstance(run, Ranking) else load_run(run)
    replaced = LABEL_SOURCES if asked.keys() & LABEL_SOURCES else ()
    inherited = {name: ranking.settings.get(name) for name in INHERITED if name not in replaced}
    inherited |= {name: ranking.located(path) for name in PATHS if (path := inherited.get(name))}
    settings = VerifySettings.of(inherited | asked)
    shortlist = _shortlist(ranking, models, settings.top)
    if save:
        check_output(save, [".safetensors"], [candidate.source.path for candidate in shortlist])
    opened = _open_target(ranking, target, settings)
    with worker_reader(settings, observer) as reader:
        ranked = _loadable(ranking, shortlist)
        marks = marks_seen_by((each.source for each in ranked), observer)
        holdout = _holdout(ranking, opened, settings, marks, reader, observer)
        assert holdout.summary
        settings = settings.for_task(holdout.task).rendered(holdout.summary.rendering)
        observer.plan("Models", abbreviate((candidate.name for candidate in shortlist), 8))
        loop = StageLoop(Deadline(settings.budget, started), observer)
        request = TrainRequest(ranking, shortlist, ranked, holdout, settings, save, True)
        verification = run_in_session(
            lambda session: train_shortlist(Engine(session, settings, observer), request, loop)
        )
    _store(verification)
    return verification


def _store(verification: Verification) -> None:
    """Add a verification to its run, if that is stored here. One that it does not merely repeat is kept too."""
    records = Records()
    if verification.run_id not in records.ids():
        return
    run = records.read(records.location(verification.run_id), Ranking)
    if (earlier := run.verification) and (earlier.saved, earlier.results) != (verification.saved, verification.results):
        run.earlier_verifications.append(earlier)
    run.verification = verification
    records.save(run.model_dump(mode="json"))


def _source(name: str, ranking: Ranking) -> ModelSource:
    source = parse_name(name)
    return replace(source, path=then) if (then := ranking.paths.get(name)) and Path(then).exists() else source


def _shortlist(ranking: Ranking, models: Any, top: int) -> list[Shortlisted]:
    if not ranking.ranking:
        raise InputError(f"run {ranking.run_id} ranked no model")
    if models is None:
        rows = ranking.ranking[:top]
        if modules := [row.model for row in rows if row.model.startswith("module:")]:
            raise InputError(f"{modules[0]} was not stored with the run; in Python, pass it again in `models`")
        return [shortlisted(row, _source(row.model, ranking), ranking) for row in rows]
    sources = {source.name: source for source in choose_models(models, ())}
    best_rows = {row.model: row for row in reversed(ranking.ranking)}
    for name in sources.keys() - best_rows.keys():
        raise unknown("model of this run", name, best_rows)
    rows = [row for row in ranking.ranking if row.model in sources and best_rows[row.model] is row]
    return [shortlisted(row, sources[row.model], ranking) for row in rows]


def _loadable(ranking: Ranking, shortlist: list[Shortlisted]) -> list[Shortlisted]:
    """List the run's rows, other than those of code that is not to be trained."""
    given = {each.row.model: each.source for each in shortlist}
    rows = (row for row in ranking.ranking if row.model in given or not is_code_name(row.model))
    return [Shortlisted(row, given.get(row.model) or _source(row.model, ranking)) for row in rows]


def _open_target(ranking: Ranking, target: Any, settings: VerifySettings) -> Target:
    source = ranking.located(ranking.target.source)
    if target is None and ranking.target.in_memory:
        raise InputError(f"the run's target ({source}) was not stored with it; in Python, pass it again as `target`")
    if target is None and not is_at_hand(source):
        raise InputError(f"the run's target, {source}, is not here; run this where it was ranked, or give --target")
    opened = open_target(source if target is None else target, settings)
    opened.task.find_metric(settings.metric)
    return opened


def _holdout(
    ranking: Ranking,
    target: Target,
    settings: VerifySettings,
    marks: np.ndarray,
    reader: ImageReader,
    observer: Observer,
) -> Holdout:
    ranked, then = ranking.settings, ranking.target
    # The samples of `select` were drawn around its test split, so that split is drawn again as it was.
    seeds = range(ranked["seed"], ranked["seed"] + ranked["seeds"]) if ranking.command == "rank" else ()

    def draw(target: Target, keep: Keep) -> tuple[Holdout, TargetSummary, TargetSummary]:
        target.mark_seen(marks)
        avoided = avoided_by_samples(target, (), models=1)
        samples = draw_samples(target, ranked["probe_size"], seeds, avoided, lambda _: b"")  # only their entries count
        sampled, before = {entry for sample in samples for entry in sample.entries}, target.summary(0)
        holdout = draw_within_budget(target, sampled, settings, keep)
        return holdout, before, target.summary(then.probe_size)  # reading more may have found bad files

    holdout, before, after = reader.draw(draw, target, most_read(settings))
    holdout.summary = after
    if all((each.images, each.classes) != (then.images, then.classes) for each in (before, after)):
        observer.warn(f"The images that are now read from {target.source} are not all those that were ranked.")
    announce_reading(after, str(holdout), observer)
    return holdout
