"""Digests that name cached things and seed random draws, the same in every process."""

import hashlib
import json


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def key_of(*parts: object) -> str:
    return digest(json.dumps(parts, sort_keys=True).encode())


def seed_of(*parts: object) -> int:
    return int(key_of(*parts)[:15], 16)
