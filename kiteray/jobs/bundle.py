"""What travels with a submitted run: its samples, its holdout and the caller's own models, as a tar in pieces."""

import io
import json
import shutil
import tarfile
from collections.abc import Iterable
from dataclasses import asdict
from itertools import accumulate, chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from kiteray.data.holdout import Holdout
from kiteray.data.images.image_files import ImageFiles
from kiteray.data.sampling import Sample
from kiteray.errors import InputError
from kiteray.jobs.holdout_json import holdout_from, holdout_json
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.checkpoints.local_files import local_files, relocated
from kiteray.pipeline.request import Request
from kiteray.results.diagnostics import DrawnLabel
from kiteray.results.target import TargetSummary
from kiteray.scores.labels import Labels
from kiteray.scores.thresholds import RULES
from kiteray.settings import SETTINGS_BY_COMMAND
from kiteray.store.home import scratch_folder
from kiteray.text import byte_size
from kiteray.versions import __version__

REVISION = 4  # raise it when a bundle or the marks in a job's log change
VERSION = f"{__version__} (jobs of revision {REVISION})"
MOST_HOLDOUT_BYTES = 2 * 10**9  # Ray keeps a job's upload in its head's memory
PIECE_BYTES = 80 << 20  # Ray refuses an upload of 100 MiB
PIECE_PREFIX = "kiteray_piece_"


def pack(request: Request, folder: Path) -> list[Path]:
    """Write a request's bundle into subfolders of `folder` that each hold one piece, and return those."""
    holdout, training = request.holdout, request.settings.training
    if holdout and not (training and training.max_images):
        holdout = _as_far_as_it_fits(holdout)
    models = [*request.sources, *filter(None, [request.reference])]
    if modules := [source.name for source in models if source.module is not None]:
        raise InputError(f"{modules[0]} cannot be submitted; name a python: factory that builds it")
    manifest = {
        "version": VERSION,
        "command": request.settings.command,
        "run_id": request.run_id,
        # Only those that were given: the search treats some differently then.
        "settings": request.settings.model_dump(mode="json", exclude_unset=True) | {"address": None},
        "sources": list(map(asdict, request.sources)),
        "reference": request.reference and asdict(request.reference),
        "summary": request.summary.model_dump(mode="json"),
        "samples": list(map(_sample_json, request.samples)),
        "paths": request.paths,
        "drawn_labels": [each.model_dump() for each in request.drawn_labels],
        "has_default_models": request.has_default_models,
        "holdout": holdout and holdout_json(holdout),
    }
    contents = {"manifest.json": json.dumps(manifest).encode()}
    images = ImageFiles.joined([*(sample.files for sample in request.samples), _holdout_files(holdout)])
    if request.settings.thresholds not in RULES:
        contents["thresholds.json"] = Path(request.settings.thresholds).read_bytes()
    with TemporaryFile(dir=scratch_folder()) as whole:
        with tarfile.open(fileobj=whole, mode="w", dereference=True) as archive:
            for name, data in chain(contents.items(), ((f"images/{image}", images[image]) for image in images)):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
            for number, source in enumerate(models):
                for name, path in local_files(source).items():
                    archive.add(path, f"models/{number}/{name}")
        whole.seek(0)
        pieces = []
        for number, data in enumerate(iter(lambda: whole.read(PIECE_BYTES), b"")):
            pieces.append(folder / f"{PIECE_PREFIX}{number:05}")
            pieces[-1].mkdir()
            (pieces[-1] / "part").write_bytes(data)
    return pieces


def unpack(pieces: Iterable[Path], folder: Path) -> Request:
    """Join a bundle's pieces, extract it into `folder`, and return the request that it holds."""
    with TemporaryFile(dir=folder) as whole:
        for piece in sorted(pieces, key=lambda piece: piece.name):
            with (piece / "part").open("rb") as part:
                shutil.copyfileobj(part, whole)
        whole.seek(0)
        with tarfile.open(fileobj=whole) as archive:
            archive.extractall(folder, filter="data")
    manifest = json.loads((folder / "manifest.json").read_bytes())
    if manifest["version"] != VERSION:
        raise InputError(
            f"this run was submitted by kiteray {manifest['version']}, and the cluster has {VERSION}; "
            "install one version on both"
        )
    fit = folder / "thresholds.json"
    replaced = {"address": "auto"} | ({"thresholds": str(fit)} if fit.exists() else {})
    saved = [*manifest["sources"], *filter(None, [manifest["reference"]])]
    models = [relocated(ModelSource(**source), folder / f"models/{number}") for number, source in enumerate(saved)]
    samples = [
        Sample(
            sample["seed"],
            ImageFiles.in_folder(folder / "images", sample["images"]),
            Labels.of(sample["labels"], sample["groups"]),
            sample["names"],
            paths=sample["paths"],
        )
        for sample in manifest["samples"]
    ]
    settings = SETTINGS_BY_COMMAND[manifest["command"]].of(manifest["settings"] | replaced)
    summary = TargetSummary(**manifest["summary"])
    return Request(
        run_id=manifest["run_id"],
        settings=settings,
        sources=models[: len(manifest["sources"])],
        reference=models[-1] if manifest["reference"] else None,
        summary=summary,
        samples=samples,
        holdout=manifest["holdout"] and holdout_from(manifest["holdout"], summary, settings.metric, folder / "images"),
        as_submitted={name: manifest["settings"][name] for name in replaced},
        paths=manifest["paths"],
        drawn_labels=[DrawnLabel(**each) for each in manifest["drawn_labels"]],
        has_default_models=manifest["has_default_models"],
    )


def _as_far_as_it_fits(holdout: Holdout) -> Holdout:
    """Leave out the last training images if a job cannot carry all."""
    training, validation, test = holdout.parts
    room = MOST_HOLDOUT_BYTES - validation.files.nbytes - test.files.nbytes
    images = sum(total <= room for total in accumulate(training.files.only([each]).nbytes for each in training.entries))
    is_enough = images >= min(len(training), max(len(validation), len(holdout.encoding.names)))
    return holdout.shortened(images) if is_enough else holdout


def _holdout_files(holdout: Holdout | None) -> ImageFiles:
    files = ImageFiles.joined(part.files for part in (holdout.parts if holdout else ()))
    if files.nbytes > MOST_HOLDOUT_BYTES:
        raise InputError(
            f"the images to train and test on are past the {byte_size(MOST_HOLDOUT_BYTES)} that a job may carry; "
            "give a smaller --max-images, shrink the images, or run `kiteray select --address` on a node",
            "max_images",
        )
    return files


def _sample_json(sample: Sample) -> dict[str, Any]:
    labels, groups = sample.labels.values.tolist(), sample.labels.groups
    return {
        "seed": sample.seed,
        "images": sample.digests,
        "labels": labels,
        "names": sample.names,
        "paths": sample.paths,
        "groups": None if groups is None else groups.tolist(),
    }
