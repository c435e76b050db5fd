"""A selection's holdout as JSON for a bundle's manifest, and back again with its images in a folder."""

from pathlib import Path
from typing import Any

import numpy as np

from kiteray.data.holdout import Holdout, Part
from kiteray.data.images.image_files import ImageFiles
from kiteray.data.listing import Entry
from kiteray.results.target import TargetSummary
from kiteray.tasks import TASKS
from kiteray.tasks.base import Encoding


def holdout_json(holdout: Holdout) -> dict[str, Any]:
    encoding = holdout.encoding
    return {
        "names": encoding.names,
        "mean": np.asarray(encoding.mean).tolist(),
        "deviation": np.asarray(encoding.deviation).tolist(),
        "findings": {
            name: getattr(holdout, name)
            for name in ("notes", "drawn", "near_copies", "unreadable", "unused", "learnt", "hashes")
        },
        "parts": [
            [
                (image, entry.path, holdout.task.label_to_json(entry.label), entry.split, entry.group)
                for image, entry in part.entries.items()
            ]
            for part in holdout.parts
        ],
    }


def holdout_from(saved: dict[str, Any], summary: TargetSummary, metric: str | None, images: Path) -> Holdout:
    """Rebuild a holdout whose files lie in `images`, named by their digests."""
    task, encoding = (
        TASKS[summary.task],
        Encoding(saved["names"], np.array(saved["mean"]), np.array(saved["deviation"])),
    )

    def part(rows: list[list[Any]]) -> Part:
        entries = {
            image: Entry(path, task.label_from_json(label, encoding), image, split, group)
            for image, path, label, split, group in rows
        }
        files = ImageFiles.in_folder(images, entries)
        return Part(files, entries, task.encode([entry.label for entry in entries.values()], encoding))

    training, validation, test = map(part, saved["parts"])
    judged = task.judged_by(metric, encoding, training.labels)
    return Holdout(judged, encoding, training, validation, test, summary=summary, **saved["findings"])
