"""Streaming a target's activations to a scratch file, so that they need not fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from tempfile import TemporaryFile

import numpy as np

from kiteray.batches import batched
from kiteray.data.listing import Entry
from kiteray.data.target import Target
from kiteray.execution.engine import Engine
from kiteray.execution.session import Session
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.info import FEATURES, ModelInfo, Network
from kiteray.progress import Meter
from kiteray.store.home import scratch_folder

CHUNK = 512


@dataclass
class Activations:
    """A target's activations and features, in memory-mapped files that are deleted when the arrays are."""

    entries: list[Entry]
    """The readable images, in the order of the rows."""
    layers: np.ndarray
    features: np.ndarray


def extract_to_memmap(
    session: Session,
    engine: Engine,
    source: ModelSource,
    info: ModelInfo,
    target: Target,
    parts: Sequence[Sequence[Entry]],
    meter: Meter,
) -> Activations:
    """Extract the activations of each of `parts` in turn, a chunk of images at a time."""
    extracted, most = Activations([], np.empty(0), np.empty(0)), sum(map(len, parts))
    for chunk in (chunk for part in parts for chunk in batched(target.read(part), CHUNK)):
        files = {picture.digest: picture.data for _, picture in chunk}
        outputs = session.run(engine.features(source, Network(info), [*info.layers, FEATURES], files, meter.count))
        row_of = {image: row for row, image in enumerate(files)}
        rows = [row_of[picture.digest] for _, picture in chunk]
        features, layers = outputs.pop(FEATURES)[rows], np.hstack(list(outputs.values()))[rows]
        if not extracted.entries:
            extracted.layers, extracted.features = (_scratch(most, layers.shape[1]), _scratch(most, features.shape[1]))
        place = slice(len(extracted.entries), len(extracted.entries) + len(chunk))
        extracted.layers[place], extracted.features[place] = layers, features
        extracted.entries += [entry for entry, _ in chunk]
    meter.finish()
    return extracted


def _scratch(rows: int, columns: int) -> np.ndarray:
    with TemporaryFile(dir=scratch_folder()) as file:
        return np.memmap(file, np.float32, "w+", shape=(rows, columns), order="F")
