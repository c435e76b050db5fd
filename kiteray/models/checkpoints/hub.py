"""Files from the Hugging Face Hub: the local copy first, and a plain reason when there is none."""

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import parse_ratelimit_headers

from kiteray.errors import ModelError, did_you_mean, one_line
from kiteray.models.catalogue.zoos import ZOOS

USUAL_WEIGHTS = [
    f"{prefix}{name}" for prefix in ("", "open_clip_") for name in ("model.safetensors", "pytorch_model.bin")
]
TIMEOUT_SECONDS = 5
ATTEMPTS = 4
LONGEST_WAIT_SECONDS = 310  # the Hub counts requests in windows of five minutes
OFFLINE_FOR_SECONDS = 30
BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
OFFLINE = "it is not downloaded, and {host} cannot be reached; run once with a connection"

_offline_until = 0.0
_offline_reason = OFFLINE.format(host="the Hugging Face Hub")


class HubUnavailable(ModelError):
    """The Hub cannot say now whether it has a file."""


class Download(NamedTuple):
    """Weights that are not at hand. Any process of the same machine can `fetch` them."""

    size: int
    """0 if it is unknown."""
    fetch: Callable[[], object]


def local_file(repo: str, choices: Sequence[str], revision: str | None = None) -> Path | None:
    """Find the first of `choices` that is downloaded, with all its shards if it is an index."""
    for name in choices:
        found = try_to_load_from_cache(repo, name, revision=revision)
        if isinstance(found, str) and all(path.exists() for path in shards(Path(found))):
            return Path(found)
    return None


def is_downloaded(repo: str | None) -> bool:
    """Whether the cache has some weights of a repository. This asks no one."""
    return bool(repo and local_file(repo, USUAL_WEIGHTS))


def remote_file(repo: str, choices: Sequence[str]) -> tuple[str, int]:
    """Find the first of `choices` that the Hub offers, and its size."""
    status = None
    for name in choices:
        try:
            size = _size_of(repo, name)
        except errors.GatedRepoError as error:
            raise ModelError(
                f"it is gated: accept its terms at https://huggingface.co/{repo}, then run `hf auth login` "
                "or set HF_TOKEN"
            ) from error
        except errors.HFValidationError as error:
            raise ModelError(f"{repo!r} is neither a folder nor a repository's name, such as owner/name") from error
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            if isinstance(error, errors.RepositoryNotFoundError):
                break
        else:
            return name, 0 if _is_index(name) else size or 0
    known = {name for zoo in ZOOS.values() for name in zoo if name.startswith("hf:")} - {f"hf:{repo}"}
    hint = did_you_mean(f"hf:{repo}", known, 0.85) or "; check the name, and set HF_TOKEN if it is private"
    raise ModelError(f"the Hugging Face Hub does not offer {choices[0]} of {repo} (HTTP {status}){hint}")


def pending_download(repo: str, choices: Sequence[str]) -> Download | None:
    """Return the download of the first of `choices`, or None if one is at hand."""
    found = _find(repo, choices)
    return None if isinstance(found, Path) else Download(found[1], partial(fetch, repo, [found[0]]))


def fetch(repo: str, choices: Sequence[str]) -> Path:
    """Return the path of the first of `choices`, and download it if none is at hand."""
    found = _find(repo, choices)
    if isinstance(found, Path):
        return found
    try:
        path = Path(hf_hub_download(repo, found[0]))
        for shard in shards(path):
            hf_hub_download(repo, shard.name)
    except Exception as error:  # the HTTP client's errors are no OSErrors
        raise ModelError(f"downloading {found[0]} failed: {one_line(error)}") from error
    return path


def _find(repo: str, choices: Sequence[str]) -> Path | tuple[str, int]:
    """Look in the cache's current revision, then on the Hub, and then in the cache's other revisions."""
    try:
        return local_file(repo, choices) or remote_file(repo, choices)
    except HubUnavailable:
        snapshots = Path(constants.HF_HUB_CACHE, "--".join(["models", *repo.split("/")]), "snapshots").glob("*")
        for snapshot in sorted(snapshots, key=lambda folder: folder.stat().st_mtime, reverse=True):
            if found := local_file(repo, choices, snapshot.name):
                return found
        raise


def _size_of(repo: str, name: str) -> int | None:
    """Ask the Hub for a file's size, and ask again if it is slow or busy."""
    global _offline_until, _offline_reason
    if time.monotonic() < _offline_until:  # a hundred models must not each wait for the same failure
        raise HubUnavailable(_offline_reason)
    url, waited = hf_hub_url(repo, name), 0.0
    for attempt in range(ATTEMPTS):
        try:
            return get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS * 2**attempt).size
        except Exception as error:  # each HTTP client has its own errors for a host that is out of reach
            if isinstance(error, errors.HfHubHTTPError) and error.response.status_code not in BUSY_STATUSES:
                raise
            cause = error
        wait, reason = _wait_after(cause, attempt)
        if wait is None or attempt + 1 == ATTEMPTS or (waited := waited + wait) > LONGEST_WAIT_SECONDS:
            break
        logging.getLogger("kiteray").info("asking the Hugging Face Hub for %s again in %.0f s", repo, wait)
        time.sleep(wait)
    _offline_until, _offline_reason = time.monotonic() + OFFLINE_FOR_SECONDS, reason
    raise HubUnavailable(reason) from cause


def _wait_after(error: Exception, attempt: int) -> tuple[float | None, str]:
    """Give the seconds to wait before asking again, or None if that is of no use, and the reason for giving up."""
    if isinstance(error, errors.HfHubHTTPError):
        status, asked = error.response.status_code, _asked_wait(error.response.headers)
        state = "limits this machine's requests" if status == 429 else "is not working"
        later = f"in {asked:.0f} s" if asked else "later"
        advice = f"try again {later}" + (", or set HF_TOKEN for a higher limit" if status == 429 else "")
        reason = f"it is not downloaded, and the Hugging Face Hub {state} (HTTP {status}); {advice}"
        return 2**attempt if asked is None else asked, reason
    kind, offline = type(error).__name__, OFFLINE.format(host="the Hugging Face Hub")
    if kind == "ConnectTimeout":  # most often a firewall, so an offline machine must not wait long
        return None if attempt else 0, offline
    return 0 if kind in ("ReadTimeout", "ReadError", "RemoteProtocolError") else None, offline


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    """Read the wait from Retry-After, in seconds or as a date, or else from the Hub's own RateLimit header."""
    text = headers.get("Retry-After", "").strip()
    if text.isdecimal():
        return int(text)
    if date := parsedate_tz(text):
        return max(0, mktime_tz(date) - time.time())
    limit = parse_ratelimit_headers(headers)
    return limit.reset_in_seconds if limit and limit.remaining == 0 else None


def revision_file(file: Path) -> Path:
    """Return the file that changes when the cache moves to a newer revision of this file's repository."""
    return next(folder.parent for folder in file.parents if folder.name == "snapshots") / "refs" / "main"


def _is_index(name: str) -> bool:
    return name.endswith(".index.json")


def shards(path: Path) -> list[Path]:
    """List the files that an index of weights names. Any other file has none."""
    if not _is_index(path.name):
        return []
    return [path.with_name(name) for name in set(json.loads(path.read_bytes())["weight_map"].values())]
