"""The catalogue: a table of published checkpoints, from which they are chosen without a network or torch."""

import csv
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from kiteray.errors import InputError
from kiteray.models.catalogue.pretraining import Pretraining, Supervision, prior_of

A_POINT = 0.2  # of ImageNet accuracy beyond what is usual for a checkpoint's size and pretraining, as a prior
MOST_POINTS = 5
A_DOUBLING_OF_PIXELS = 0.3  # the same weights at a larger input add little to fine-tuning, and cost much
# What a checkpoint loses for each earlier one that has its family, and for each that has its kind of pretraining.
SAME_FAMILY, SAME_SUPERVISION = 1.2, 0.4
MOST_REPEATS = 4


class CatalogueEntry(BaseModel):
    """One checkpoint. Its parameters and GFLOPs are those of its features, at its own input size."""

    model: str
    family: str
    parameters: PositiveInt
    gflops: PositiveFloat
    input_size: PositiveInt
    download_bytes: PositiveInt
    repository: str | None = None
    """Where the Hugging Face Hub has it."""
    licence: str | None = None
    data: str | None = None
    images: PositiveInt | None = None
    supervision: Supervision = "unknown"
    imagenet_top1: float | None = None
    top1_lead: float | None = None
    """The points by which that passes what is usual for its size and its pretraining."""
    cpu_images_per_second: float | None = None
    gpu_images_per_second: float | None = None

    @property
    def pretraining(self) -> Pretraining | None:
        return Pretraining(self.data or "its data", self.images, self.supervision) if self.images else None

    @property
    def promise(self) -> float:
        """Its prior, with what is known before any image is scored: its published quality and its input size."""
        lead = max(-MOST_POINTS, min(self.top1_lead or 0, MOST_POINTS))
        pixels = A_DOUBLING_OF_PIXELS * max(0, 2 * math.log2(self.input_size / 256))
        return prior_of(self.pretraining and self.pretraining.worth, self.parameters) + A_POINT * lead - pixels

    def gflops_at(self, size: int | None) -> float:
        return self.gflops * ((size or self.input_size) / self.input_size) ** 2


def catalogue() -> Mapping[str, CatalogueEntry]:
    """Give the entries by their models' names: those of the file that KITERAY_CATALOGUE names, or else kiteray's."""
    return _read(os.environ.get("KITERAY_CATALOGUE") or None)


@cache
def _read(path: str | None) -> dict[str, CatalogueEntry]:
    file: Any = Path(path).expanduser() if path else files(__package__) / "checkpoints.csv"
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            rows = csv.DictReader(text)
            entries = [
                CatalogueEntry.model_validate({name: cell for name, cell in row.items() if cell}) for row in rows
            ]
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"the catalogue {file}, line {rows.line_num}, {first['loc'][0]}: {first['msg']}") from None
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read the catalogue {file} as UTF-8 CSV: {error}") from error
    return {entry.model: entry for entry in entries}


def most_promising_first(entries: Iterable[CatalogueEntry]) -> Iterator[CatalogueEntry]:
    """Order checkpoints by their promise, spread over families and kinds of pretraining."""
    queues: dict[tuple[str, str], list[tuple[float, CatalogueEntry]]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.promise, -entry.gflops, entry.model.startswith("timm:"))):
        queues.setdefault((entry.family, entry.supervision), []).append((entry.promise, entry))
    taken = Counter[str]()

    def worth(key: tuple[str, str]) -> float:
        family, supervision = key
        return (
            queues[key][-1][0] - SAME_FAMILY * taken[family] - SAME_SUPERVISION * min(taken[supervision], MOST_REPEATS)
        )

    while queues:
        yield queues[key := max(queues, key=worth)].pop()[1]
        taken.update(key)
        if not queues[key]:
            del queues[key]
