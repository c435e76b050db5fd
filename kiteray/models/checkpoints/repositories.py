"""The files of a model that is a repository on the Hugging Face Hub, or a local folder laid out like one."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load

from kiteray.errors import ModelError, one_line
from kiteray.models.catalogue.licences import joined
from kiteray.models.catalogue.names import ModelSource
from kiteray.models.checkpoints import hub
from kiteray.models.checkpoints.hub import Download


def file(source: ModelSource, choices: Sequence[str]) -> Path:
    """Return the first of `choices` that the model has, and download it if need be."""
    if not source.path:
        return hub.fetch(source.reference, choices)
    folder = Path(source.path)
    found = next((folder / name for name in choices if (folder / name).is_file()), None)
    if found is None:
        raise ModelError(f"{folder} has no {choices[0]}" if folder.is_dir() else f"there is no folder {folder}")
    return found


def pending_download(source: ModelSource, choices: Sequence[str]) -> Download | None:
    """Return the download of the first of `choices`, or None if one is at hand."""
    if not source.path:
        return hub.pending_download(source.reference, choices)
    file(source, choices)
    return None


def licence(source: ModelSource) -> str | None:
    """Return the licence that the model card declares. Several all count, and a card that is damaged declares none."""
    try:
        declared = (metadata_load(file(source, ["README.md"])) or {}).get("license")
    except (ModelError, ValueError, yaml.YAMLError):
        return None
    listed = declared if isinstance(declared, list) else [declared]
    return joined(*(each if isinstance(each, str) else None for each in listed))


def files_beside(source: ModelSource, config: Path) -> list[Path]:
    """List the files whose change would make this another model."""
    files = [path for path in sorted(config.parent.iterdir()) if path.is_file()]
    return files if source.path else [*files, hub.revision_file(config)]


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelError(f"its {path.name} is damaged ({one_line(error)})") from error
