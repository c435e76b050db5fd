"""Gathering what a report shows of the leaders, while their features and the probe are at hand."""

import asyncio
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress

from kiteray.data.pixels import thumbnail
from kiteray.data.sampling import Probe
from kiteray.errors import ModelError, NotApplicable
from kiteray.execution.engine import Engine
from kiteray.keys import key_of
from kiteray.models.info import Network
from kiteray.results.diagnostics import Portrait, Portraits
from kiteray.scores.diagnostics import REVISION, portray
from kiteray.scores.inputs import Sample
from kiteray.selection.ordering import Candidate
from kiteray.settings import RankSettings

LEADERS = 3
MOST_IMAGES = 5000


async def portray_leaders(
    engine: Engine, run_id: str, best_first: Sequence[Candidate], probe: Probe, settings: RankSettings
) -> Portraits:
    leaders: dict[str, Portrait] = {}
    for candidate in best_first[:LEADERS]:
        with suppress(NotApplicable, ModelError):  # the ranking stands without it
            seen = probe.prefix(min(candidate.row.probe_size, MOST_IMAGES))
            leaders[candidate.row.name] = await _portrait(engine, candidate, seen)
    confusions = [each for portrait in leaders.values() for each in portrait.confusions if settings.thumbnails]
    images = probe.digests

    def small(image: str) -> str:
        key = key_of("thumbnail", image, settings.pixel_range)
        if (known := engine.cache.recall(key)) is None:
            known = b64encode(thumbnail(probe.files[image], settings.pixel_range)).decode()
            engine.cache.remember(key, known)
        return known

    thumbnails = {row: small(images[row]) for each in confusions for row in (*each.mistaken, each.typical)}
    return Portraits(run_id=run_id, names=probe.names, leaders=leaders, thumbnails=thumbnails)


async def _portrait(engine: Engine, candidate: Candidate, probe: Probe) -> Portrait:
    network, output = Network(candidate.card), candidate.output
    key = key_of("portrait", REVISION, probe.key, engine.table_key(network, output))
    if (known := engine.cache.recall(key)) is None:
        features = (await engine.features(candidate.source, network, [output], probe.files))[output]
        known = await asyncio.to_thread(portray, Sample(features, probe.labels))
        engine.cache.remember(key, known)
    return Portrait(**known)
