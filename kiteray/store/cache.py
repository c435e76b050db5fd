"""The cache: feature tables, and small results that spare a repeat run from starting Ray or torch."""

import json
import time
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyarrow import fs

from kiteray.errors import InputError
from kiteray.keys import key_of
from kiteray.store import features
from kiteray.store.checkpoints import Checkpoints
from kiteray.store.features import FeatureTable
from kiteray.store.home import cache_folder, data_folder
from kiteray.store.location import PARTIAL_SUFFIX, Location

ENTRY_FORMAT = 1
ABANDONED_AFTER_SECONDS = 3600
KINDS = {"features": "features", "checkpoints": "checkpoints", "looks": "image statistics", "memos": "small results"}
"""What each of the cache's folders holds."""
SCRATCH = "scratch files and data sets"


@dataclass(frozen=True)
class CacheUse:
    """The size of the cache, or of the part that was pruned."""

    folder: str
    files: int
    bytes: int
    bytes_by_model: dict[str, int]
    bytes_by_kind: dict[str, int]


class Cache:
    """Feature tables, image statistics, checkpoints and small JSON entries, in the cache folder."""

    def __init__(self) -> None:
        self.root = cache_folder()
        self.checkpoints = Checkpoints(self.root / "checkpoints")

    def require_writable(self) -> None:
        for folder in (self.root, data_folder()):
            test_file = folder / f".{uuid.uuid4().hex}"
            try:
                test_file.write(b"")
                test_file.delete()
            except OSError as error:
                raise InputError(f"cannot write to {folder}; set KITERAY_HOME to another place ({error})") from error

    def features(self, key: str, model: str, output: str) -> FeatureTable:
        return FeatureTable(self.root / "features" / key, {"model": model, "output": output})

    def image_stats(self, revision: int) -> FeatureTable:
        """The table of each decoded image's `ImageStats` and fingerprint."""
        return FeatureTable(self.root / "looks" / key_of("image stats", revision), {})

    def get(self, key: str) -> Any:
        """The value of the cache entry `key`; None if there is none, or if it is damaged."""
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            entry = json.loads(self._entry(key).read())
            if entry["format"] == ENTRY_FORMAT and entry["check"] == key_of(key, entry["value"]):
                return entry["value"]
        return None

    def put(self, key: str, value: Any) -> None:
        self._entry(key).write(
            json.dumps({"format": ENTRY_FORMAT, "check": key_of(key, value), "value": value}).encode()
        )

    def delete(self, key: str) -> None:
        self._entry(key).delete()

    def use(self) -> CacheUse:
        return self._use(self.root.files(recursive=True))

    def prune(self, older_than_seconds: float = 0, keep_bytes: int = 0) -> CacheUse:
        """Remove files past the age, oldest first, until the rest fit `keep_bytes`. Return what was removed."""
        files = sorted(self._files(), key=lambda info: info.mtime_ns)
        excess, chosen = sum(info.size for info in files) - keep_bytes, []
        for info in files:
            age = time.time() - info.mtime_ns / 1e9
            if info.path.endswith(PARTIAL_SUFFIX):  # a young one belongs to a run that is still writing it
                is_removable = age > ABANDONED_AFTER_SECONDS
            else:
                is_removable = age >= older_than_seconds and (excess > 0 or not keep_bytes)
            if is_removable:
                chosen.append(info)
                excess -= info.size
        removed = self._use(chosen)
        for info in chosen:
            replace(self.root, path=info.path).delete()
        return removed

    def _entry(self, key: str) -> Location:
        return self.root / "memos" / key[:2] / f"{key}.json"

    def _files(self) -> list[fs.FileInfo]:
        return [info for kind in KINDS for info in (self.root / kind).files(recursive=True)]

    def _use(self, files: list[fs.FileInfo]) -> CacheUse:
        owners: dict[str, str] = {}
        by_model, by_kind = Counter[str](), Counter[str]()
        for info in files:
            location = replace(self.root, path=info.path)
            by_kind[KINDS.get(info.path.removeprefix(self.root.path).lstrip("/").partition("/")[0], SCRATCH)] += (
                info.size
            )
            if info.path.endswith(features.SUFFIX) and location.parent.path not in owners:
                with suppress(OSError, pa.ArrowException, LookupError, TypeError), location.open() as file:
                    owners[location.parent.path] = pa.ipc.open_file(file).schema.metadata[b"model"].decode()
            if owner := owners.get(location.parent.path):
                by_model[owner] += info.size
        return CacheUse(
            str(self.root), len(files), by_kind.total(), dict(by_model.most_common()), dict(by_kind.most_common())
        )
