"""An embedding's Parquet file, whose metadata holds all that is needed to embed more images alike."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kiteray.errors import InputError, require_format
from kiteray.scores.embedding import Statistics
from kiteray.store.location import Location

FORMAT = 1
METADATA_KEY = b"kiteray"

RowNames = tuple[str, str | None, str | None]
"""An image's path, label and split."""


@dataclass(frozen=True)
class EmbeddingRecipe:
    """How an embedding was made: the model, its settings and layers, and the training split's statistics."""

    model: str
    weights: str
    settings: dict[str, Any]
    layers: dict[str, int]
    """Each layer's width, in the order of the columns before any reduction."""
    statistics: Statistics


def write_embedding(
    path: str | os.PathLike[str], recipe: EmbeddingRecipe, chunks: Iterable[tuple[Sequence[RowNames], np.ndarray]]
) -> None:
    """Write chunks of raw activations to Parquet, with the recipe's statistics applied."""
    statistics = recipe.statistics
    document = {
        "format": FORMAT,
        **{name: getattr(recipe, name) for name in ("model", "weights", "settings", "layers")},
        "form": statistics.form,
        **{name: getattr(statistics, name).tolist() for name in ("mean", "deviation", "kept")},
    }
    vector = pa.list_(pa.int8() if statistics.form == "discretised" else pa.float32(), len(statistics.kept))
    fields = [("path", pa.string()), ("label", pa.string()), ("split", pa.string()), ("embedding", vector)]
    schema = pa.schema(fields, {METADATA_KEY: json.dumps(document)})
    with Location.of(path).writing() as file, pq.ParquetWriter(file, schema) as writer:
        for names, activations in chunks:
            vectors = pa.FixedSizeListArray.from_arrays(statistics.apply(activations).ravel(), type=vector)
            writer.write_table(pa.table([*map(list, zip(*names, strict=True)), vectors], schema=schema))


def read_recipe(path: str | os.PathLike[str]) -> EmbeddingRecipe:
    try:
        with Location.of(path).open() as file:
            saved = json.loads(pq.read_schema(file).metadata[METADATA_KEY])
    except (OSError, pa.ArrowException, LookupError, TypeError) as error:
        raise InputError(f"{path} is not a file that `kiteray embed` wrote") from error
    require_format(path, saved["format"], FORMAT)
    statistics = Statistics(
        saved["form"], np.array(saved["mean"]), np.array(saved["deviation"]), np.array(saved["kept"])
    )
    return EmbeddingRecipe(saved["model"], saved["weights"], saved["settings"], saved["layers"], statistics)
