"""Files from the Hugging Face Hub: the local copy first, and a plain reason when there is none."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

from kiteray.errors import ModelError, did_you_mean, one_line
from kiteray.models.zoos import ZOOS

TIMEOUT_SECONDS = 5
OFFLINE_FOR_SECONDS = 30
OFFLINE = "it is not downloaded, and {host} cannot be reached; run once with a connection"

_offline_until = 0.0


def local_file(repo: str, choices: Sequence[str]) -> Path | None:
    """Find the first of `choices` that is downloaded, with all its shards if it is an index."""
    for name in choices:
        found = try_to_load_from_cache(repo, name)
        if isinstance(found, str) and all(path.exists() for path in _shards(Path(found))):
            return Path(found)
    return None


def remote_file(repo: str, choices: Sequence[str]) -> tuple[str, int]:
    """Find the first of `choices` that the Hub offers, and its size. Unlike a download, this fails at once."""
    global _offline_until
    status = None
    for name in choices:
        if time.monotonic() < _offline_until:  # a hundred models must not each wait for a time-out
            raise ModelError(OFFLINE.format(host="the Hugging Face Hub"))
        try:
            size = get_hf_file_metadata(hf_hub_url(repo, name), timeout=TIMEOUT_SECONDS).size
        except errors.GatedRepoError as error:
            raise ModelError(
                f"it is gated: accept its terms at https://huggingface.co/{repo}, then run `hf auth login` "
                "or set HF_TOKEN"
            ) from error
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
        except Exception as error:  # each HTTP client has its own errors for a host that is out of reach
            _offline_until = time.monotonic() + OFFLINE_FOR_SECONDS
            raise ModelError(OFFLINE.format(host="the Hugging Face Hub")) from error
        else:
            return name, 0 if _is_index(name) else size or 0
    known = {name for zoo in ZOOS.values() for name in zoo if name.startswith("hf:")} - {f"hf:{repo}"}
    hint = did_you_mean(f"hf:{repo}", known, 0.85) or "; check the name, and set HF_TOKEN if it is private"
    raise ModelError(f"the Hugging Face Hub does not offer {choices[0]} of {repo} (HTTP {status}){hint}")


def download_bytes(repo: str, choices: Sequence[str]) -> int | None:
    """Return the size of the download, which is 0 if it is unknown, or None if the file is at hand."""
    return None if local_file(repo, choices) else remote_file(repo, choices)[1]


def fetch(repo: str, choices: Sequence[str]) -> Path:
    """Return the path of the first of `choices`, and download it if none is at hand."""
    if found := local_file(repo, choices):
        return found
    name, _ = remote_file(repo, choices)
    try:
        path = Path(hf_hub_download(repo, name))
        for shard in _shards(path):
            hf_hub_download(repo, shard.name)
    except OSError as error:
        raise ModelError(f"downloading {name} failed: {one_line(error)}") from error
    return path


def revision_file(file: Path) -> Path:
    """Return the file that changes when the cache moves to a newer revision of this file's repository."""
    return next(folder.parent for folder in file.parents if folder.name == "snapshots") / "refs" / "main"


def _is_index(name: str) -> bool:
    return name.endswith(".index.json")


def _shards(path: Path) -> list[Path]:
    if not _is_index(path.name):
        return []
    return [path.with_name(name) for name in set(json.loads(path.read_bytes())["weight_map"].values())]
