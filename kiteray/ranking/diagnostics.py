"""Gathering what a report shows of the leaders, while their features and the sample are at hand."""

import asyncio
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from kiteray.data.images.resizing import thumbnail
from kiteray.data.labels.dense.overlays import choose_examples, draw_label, region_thumbnail
from kiteray.data.sampling import Sample
from kiteray.errors import ModelError, NotApplicable
from kiteray.execution.engine import Engine, row_names
from kiteray.keys import key_of
from kiteray.models.info import Network
from kiteray.ranking.ordering import ScoredRow
from kiteray.ranking.stored_inputs import diagnose_stored
from kiteray.results.diagnostics import Diagnostics, DrawnLabel, RunDiagnostics
from kiteray.scores.diagnostics import REVISION
from kiteray.scores.labels import BACKGROUND
from kiteray.scores.regions import classed_regions
from kiteray.settings import RankSettings
from kiteray.tasks.dense_labels import DenseLabel

LEADERS = 3
MOST_IMAGES = 5000


def draw_labels(sample: Sample, settings: RankSettings) -> list[DrawnLabel]:
    """Draw a few of the sample's masks or boxes. Only the machine that read the target has them."""
    labels = [entry.label for entry in sample.entries[:MOST_IMAGES] if isinstance(entry.label, DenseLabel)]
    return [
        draw_label(sample.paths[row], sample.files[sample.digests[row]], labels[row], settings.rendering)
        for row in choose_examples(labels if settings.thumbnails else [])
    ]


async def diagnose_leaders(
    engine: Engine, run_id: str, best_first: Sequence[ScoredRow], sample: Sample, settings: RankSettings
) -> RunDiagnostics:
    leaders: dict[str, Diagnostics] = {}
    if sample.labels.regions is not None and best_first:  # regions are numbered anew in each prefix
        best_first = [each for each in best_first if each.row.probe_size == best_first[0].row.probe_size]
        sample = sample.prefix(min(best_first[0].row.probe_size, MOST_IMAGES))
    for candidate in best_first[:LEADERS]:
        with suppress(NotApplicable, ModelError):  # the ranking stands without it
            seen = sample.prefix(min(candidate.row.probe_size, MOST_IMAGES))
            leaders[candidate.row.name] = await _diagnostics(engine, candidate, seen)
    confusions = [each for diagnostics in leaders.values() for each in diagnostics.confusions]
    images, names, pictures, corners = sample.digests, sample.names, list(range(len(sample))), None
    if sample.labels.regions is not None and leaders:
        used = classed_regions(sample.labels)
        pictures, corners = used.nonzero()[0].tolist(), sample.labels.regions[used].tolist()
        numbers = dict.fromkeys(sample.labels.values[used][:, 4].astype(int).tolist())
        names = ["background" if number == BACKGROUND else names[number] for number in numbers]

    def small(row: int) -> str:
        image, region = images[pictures[row]], [corners[row]] if corners else []
        key = key_of("thumbnail", image, settings.rendering, *region)
        if (known := engine.cache.get(key)) is None:
            draw = partial(region_thumbnail, corners=region[0]) if region else thumbnail
            known = b64encode(draw(sample.files[image], rendering=settings.rendering)).decode()
            engine.cache.put(key, known)
        return known

    rows = sorted({row for each in confusions for row in (*each.mistaken, each.typical)})
    thumbnails = {row: small(row) for row in rows if settings.thumbnails}
    paths = {row: sample.paths[pictures[row]] for row in rows if sample.paths}
    return RunDiagnostics(run_id=run_id, names=names, leaders=leaders, thumbnails=thumbnails, paths=paths)


async def _diagnostics(engine: Engine, candidate: ScoredRow, sample: Sample) -> Diagnostics:
    network, output = Network(candidate.info), candidate.output
    key = key_of("portrait", REVISION, sample.key, engine.table_key(network, output))

    async def compute(_: bool) -> Any:
        stored = await engine.store(candidate.source, network, [output], sample.files, regions=sample.regions)
        run = engine.executor.with_files if engine.has_workers else asyncio.to_thread
        return await run(diagnose_stored, stored[output], row_names(sample.files, sample.regions), sample.labels)

    if (known := engine.cache.get(key)) is None:
        engine.cache.put(key, known := await engine.despite_damage(compute))
    return Diagnostics(**known)
