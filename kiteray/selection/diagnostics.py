"""Gathering what a report shows of the leaders, while their features and the sample are at hand."""

import asyncio
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress

from kiteray.data.pixels import thumbnail
from kiteray.data.sampling import Sample
from kiteray.errors import ModelError, NotApplicable
from kiteray.execution.engine import Engine
from kiteray.keys import key_of
from kiteray.models.info import Network
from kiteray.results.diagnostics import Diagnostics, RunDiagnostics
from kiteray.scores.diagnostics import REVISION, diagnose
from kiteray.scores.inputs import ScoreInput
from kiteray.selection.ordering import ScoredRow
from kiteray.settings import RankSettings

LEADERS = 3
MOST_IMAGES = 5000


async def diagnose_leaders(
    engine: Engine, run_id: str, best_first: Sequence[ScoredRow], sample: Sample, settings: RankSettings
) -> RunDiagnostics:
    leaders: dict[str, Diagnostics] = {}
    for candidate in best_first[:LEADERS]:
        with suppress(NotApplicable, ModelError):  # the ranking stands without it
            seen = sample.prefix(min(candidate.row.probe_size, MOST_IMAGES))
            leaders[candidate.row.name] = await _diagnostics(engine, candidate, seen)
    confusions = [each for diagnostics in leaders.values() for each in diagnostics.confusions]
    images = sample.digests

    def small(image: str) -> str:
        key = key_of("thumbnail", image, settings.pixel_range)
        if (known := engine.cache.get(key)) is None:
            known = b64encode(thumbnail(sample.files[image], settings.pixel_range)).decode()
            engine.cache.put(key, known)
        return known

    rows = {row for each in confusions for row in (*each.mistaken, each.typical)}
    thumbnails = {row: small(images[row]) for row in sorted(rows) if settings.thumbnails}
    paths = {row: path for row, path in enumerate(sample.paths) if row in rows}
    return RunDiagnostics(run_id=run_id, names=sample.names, leaders=leaders, thumbnails=thumbnails, paths=paths)


async def _diagnostics(engine: Engine, candidate: ScoredRow, sample: Sample) -> Diagnostics:
    network, output = Network(candidate.info), candidate.output
    key = key_of("portrait", REVISION, sample.key, engine.table_key(network, output))
    if (known := engine.cache.get(key)) is None:
        features = (await engine.features(candidate.source, network, [output], sample.files))[output]
        known = await asyncio.to_thread(diagnose, ScoreInput(features, sample.labels))
        engine.cache.put(key, known)
    return Diagnostics(**known)
