"""`embed`: the full-network embedding of every image, as Parquet."""

import json
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel

from kiteray.api.arguments import given, public
from kiteray.data.listing import Entry, readable_name
from kiteray.data.sources.folders import spread
from kiteray.errors import InputError
from kiteray.execution.engine import Engine
from kiteray.execution.session import session
from kiteray.models.catalogue.zoos import choose_one
from kiteray.models.info import LAYER
from kiteray.pipeline.opening import open_target, require_classes
from kiteray.progress import LogObserver, Meter, Observer
from kiteray.report.target_text import unused_in_words
from kiteray.research.layers import open_with_layers
from kiteray.research.memmap import CHUNK, Activations, extract_to_memmap
from kiteray.research.svm import Comparison, compare_with_last_layer
from kiteray.results.target import Skipped
from kiteray.scores.embedding import EmbeddingForm, Statistics
from kiteray.scores.labels import Labels
from kiteray.scores.thresholds import resolve_rule
from kiteray.settings import ThresholdedSettings
from kiteray.store.embeddings import EmbeddingRecipe, RowNames, read_recipe, write_embedding
from kiteray.store.outputs import check_output
from kiteray.tasks.base import PartialTags
from kiteray.text import sections

RECIPE_SETTINGS = {"resolution", "squash", "pixel_range", "background"}
IMAGES_FOR_RENDERING = 500


class EmbedSettings(ThresholdedSettings):
    """The settings of `embed`."""

    form: EmbeddingForm = "standardised"


class ApplySettings(EmbedSettings):
    """The settings of `embed` with `like`, whose images need no labels."""

    needs_labels: ClassVar[bool] = False


class EmbeddingReport(BaseModel):
    """What `embed` wrote, and how a linear SVM does on it."""

    format: int = 1
    output: str
    model: str
    form: EmbeddingForm
    images: int
    features: int
    features_before_reduction: int
    layers: int
    svm: Comparison | None
    skipped: list[Skipped]
    notes: list[str]
    labels_from: str = ""
    left_out: list[str] = []
    warnings: list[str] = []

    def __str__(self) -> str:
        of_all = f" of {self.features_before_reduction:,}" if self.form == "reduced" else ""
        lines = [
            f"Wrote {self.output}: {self.images:,} images, with {self.features:,}{of_all} {self.form} features "
            f"from {self.layers} layers of {self.model}."
        ]
        if svm := self.svm:
            lines.append(
                f"A linear SVM trained on {svm.training_images:,} images is right on {svm.accuracy:.1%} of "
                f"{svm.held_out_images:,} from {svm.held_out}, "
                f"against {svm.last_layer_accuracy:.1%} with the last layer alone."
            )
        return sections(lines, self.notes)

    __repr__ = __str__


@public
def embed(
    target: Any,
    model: Any = None,
    *,
    output: str | os.PathLike[str],
    like: str | os.PathLike[str] | None = None,
    form: EmbeddingForm | None = None,
    resolution: int | None = None,
    seed: int | None = None,
    squash: bool | None = None,
    thresholds: str | Path | None = None,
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
    observer: Observer | None = None,
) -> EmbeddingReport:
    """Write the full-network embedding of every image as Parquet, with statistics from the training split.

    Args:
        target: The images, as in `rank`. With `like` they need no labels.
        model: A model's name or an `nn.Module`. With `like`, the default is that file's model.
        output: The `.parquet` file to write.
        like: An earlier embedding, whose model, statistics and kept features are applied. `form`, `resolution`,
            `squash`, `thresholds`, `pixel_range` and `background` then come from that file, and cannot be given.
        form: `standardised` (the default) for z-scores, `discretised` for −1, 0 or +1, or `reduced` for the z-scores
            of the discriminative features alone.
        resolution, seed, squash, thresholds: As in `rank`.
        labels, labels_from, split, image_column, label_column, group_column, image_root, task, pixel_range,
            background: How the target is read, as in `inspect`.
        precision, address, device, actors, batch_size: Where and how the model runs, as in `rank`.
        observer: Receives the plan, warnings and progress. By default they go to the `kiteray` logger.

    Returns:
        A report with the numbers of `images`, `features` and `layers`, the `skipped` files, and in `svm` the accuracy
        of a linear SVM on the embedding and on the last layer alone.

    Raises:
        InputError: The target, the output or a setting cannot be used, or `like` was made with other weights.
        ModelError: The model cannot be loaded or run.
        ClusterError: The cluster cannot be reached, or can never run the model.

    Example:
        >>> report = kiteray.embed("./data", "resnet18.a1_in1k", output="data.parquet", resolution=64)
        >>> report.layers, report.features
        (17, 3904)
    """
    settings = given(locals(), EmbedSettings)
    observer, recipe = observer or LogObserver(), read_recipe(like) if like else None
    chosen = _settings(settings, recipe)
    if model is None and (recipe is None or recipe.model.startswith("module:")):
        raise InputError("give a model, or with --like an earlier embedding that was made from a named one")
    source = choose_one(recipe.model if recipe and model is None else model)
    check_output(output, [".parquet"], [target, like, labels])
    opened = open_target(target, chosen)
    if opened.task.reads_maps:
        raise InputError(
            f"embed needs labels of whole images, and {opened.source} is a {opened.task.name} target; give such labels "
            "with --labels, or embed its pictures --like an earlier embedding"
        )
    if chosen.form == "reduced" and not recipe:
        require_classes(opened)
    training = dict.fromkeys([] if recipe else opened.usable())
    if not recipe:
        deque(opened.read(spread(list(training), IMAGES_FOR_RENDERING)), maxlen=0)
        chosen = chosen.rendered(opened.rendering())
        opened.notes += opened.rendering_notes()
    others = [entry for entry in opened.listing.entries if entry not in training]
    labels_from, left_out = readable_name(opened.listing.labels_from), list(map(readable_name, opened.listing.left_out))
    use = f"{len(training) + len(others):,} images; statistics from {like or f'{len(training):,} of them'}"
    observer.plan("Target", use + (f"; labels from {labels_from}" if labels_from else ""))
    if left_out:
        observer.plan("", unused_in_words(left_out))
    warnings = [*opened.split_warnings(), *opened.reading_warnings([])]
    for warning in warnings:
        observer.warn(warning)

    with session() as current:
        engine = Engine(current, chosen, observer)
        info = current.run(open_with_layers(engine, source, observer))
        widths = {name.removeprefix(LAYER): width for name, width in info.layers.items()}
        if recipe and (recipe.weights, list(recipe.layers.values())) != (info.weights, list(widths.values())):
            raise InputError(f"{like} was made with other weights than those of {source.name}")
        meter = Meter(observer, "Extracting", len(training) + len(others))
        extracted = extract_to_memmap(current, engine, source, info, opened, [list(training), others], meter)
    if not extracted.entries:
        raise InputError(f"{opened.source} has no readable image")

    svm, notes, rule = None, list(opened.notes), resolve_rule(chosen.thresholds)
    if recipe is None:
        fitted = [entry for entry in extracted.entries if entry in training]
        opened.require_enough(fitted)
        has_classes = opened.task.has_classes
        classes = Labels.of([str(entry.label) for entry in fitted]).classes if has_classes else None
        statistics = Statistics.fit(chosen.form, extracted.layers[: len(fitted)], classes, rule, chosen.seed)
        recipe = EmbeddingRecipe(
            source.name,
            info.weights,
            chosen.model_dump(include=RECIPE_SETTINGS) | {"precision": info.precision},
            widths,
            statistics,
        )
        if statistics.note:
            notes.append(statistics.note)
        svm = compare_with_last_layer(extracted, len(fitted), statistics, rule, chosen.seed) if has_classes else None
        if not svm:
            notes.append("No SVM was tried: that needs classes, and images to hold out.")
    write_embedding(output, recipe, _chunks(extracted))
    for warning in opened.reading_warnings(opened.unreadable()):
        if warning not in warnings:
            warnings.append(warning)
            observer.warn(warning)
    return EmbeddingReport(
        output=os.fspath(output),
        model=source.name,
        form=recipe.statistics.form,
        images=len(extracted.entries),
        features=len(recipe.statistics.kept),
        features_before_reduction=sum(widths.values()),
        layers=len(widths),
        svm=svm,
        skipped=opened.unreadable(),
        notes=notes,
        labels_from=labels_from,
        left_out=left_out,
        warnings=warnings,
    )


def _settings(asked: dict[str, Any], recipe: EmbeddingRecipe | None) -> EmbedSettings:
    if recipe is None:
        return EmbedSettings.of(asked)
    if fixed := sorted(asked.keys() & {*RECIPE_SETTINGS, "form", "thresholds"}):
        raise InputError(
            f"{fixed[0].replace('_', '-')} cannot be set with --like, which embeds every image as that file did"
        )
    return ApplySettings.of({"split": "all"} | recipe.settings | asked)


def _chunks(extracted: Activations) -> Iterator[tuple[Sequence[RowNames], np.ndarray]]:
    def names(entry: Entry) -> RowNames:
        label: Any = entry.label.present if isinstance(entry.label, PartialTags) else entry.label
        label = json.dumps(label, ensure_ascii=False) if isinstance(label, tuple) else label
        return entry.path, label, entry.split

    for start in range(0, len(extracted.entries), CHUNK):
        entries = extracted.entries[start : start + CHUNK]
        yield [names(entry) for entry in entries], extracted.layers[start : start + len(entries)]
