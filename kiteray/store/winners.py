"""The bytes of a winner's file: its description, its checksum, and the record of the images that it has seen.

None of this needs torch, so the driver can add to a file that a worker has made.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from kiteray.errors import InputError, require_format
from kiteray.store.location import Location

FORMAT = 4
FIRST_WITH_CHECKSUM = 4
CHECKSUM, BLANK = "sha256", "0" * 64
SEEN, REFERENCES = "seen", "references"


def sealed(data: bytes, about: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    """Add to a file's description and tensors, and give it the checksum of its bytes with zeros in that place."""
    description = {CHECKSUM: BLANK} | _description(data) | dict(about) | {"format": FORMAT, CHECKSUM: BLANK}
    blank = safetensors.numpy.save(safetensors.numpy.load(data) | dict(arrays), {"kiteray": json.dumps(description)})
    return blank.replace(BLANK.encode(), hashlib.sha256(blank).hexdigest().encode(), 1)


def checksum_of(data: bytes) -> str:
    """Give the checksum that a sealed file states."""
    return _description(data)[CHECKSUM]


def read_checked(path: Any) -> tuple[dict[str, Any], bytes]:
    """Read a winner from a path or a URI, and give its description and its bytes."""
    try:
        data = Location.of(path).read()
        about = _description(data)
        found, checksum = int(about["format"]), about.get(CHECKSUM)
        is_whole = checksum == _checksum(data, checksum) if checksum else found < FIRST_WITH_CHECKSUM
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(path) from error
    if not is_whole and (checksum or found <= FORMAT):
        raise InputError(f"{path} is damaged: its checksum does not match its bytes; copy it again")
    require_format(path, found, FORMAT)
    return about, data


def damaged(path: Any) -> InputError:
    return InputError(f"{path} is damaged, or was not saved by `kiteray select` or `verify`")


def mark_of(image: str) -> int:
    """Shorten an image's digest to the number by which a winner records it."""
    return int(image[:15], 16)


def marks_of(images: Iterable[str]) -> np.ndarray:
    return np.array(list(map(mark_of, images)), np.int64)


def seen_by(path: Any) -> np.ndarray | None:
    """Give the marks of the images that a winner has learnt from, or None if its format does not record them."""
    about, data = read_checked(path)
    return safetensors.numpy.load(data).get(SEEN) if CHECKSUM in about else None


def _description(data: bytes) -> dict[str, Any]:
    header = data[8 : 8 + int.from_bytes(data[:8], "little")]  # safetensors reads metadata from local files only
    return json.loads(json.loads(header)["__metadata__"]["kiteray"])


def _checksum(data: bytes, stated: str) -> str:
    start, view = data.index(stated.encode()), memoryview(data)
    found = hashlib.sha256(view[:start])
    found.update(BLANK.encode())
    found.update(view[start + len(BLANK) :])
    return found.hexdigest()
