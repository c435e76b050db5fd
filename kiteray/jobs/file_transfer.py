"""Fetching a job's winner and its report's pictures from a cluster that shares no store with the submitter.

Ray's Jobs API returns nothing but logs, and reads each one whole. So a short job prints each piece of the file, and
the dashboard never holds more than one. Anyone may read logs, so a piece is encrypted (HPKE, RFC 9180) for a key whose
private half never leaves the process that asked.
"""

import base64
import hashlib
import os
import secrets
import sys
import time

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pyarrow import fs
from pydantic import BaseModel

from kiteray.errors import ClusterError, one_line
from kiteray.jobs.client import JobClient
from kiteray.store.location import Location

PIECE_BYTES = 48 << 20
PIECE_MARK = "kiteray piece: "
SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
SECONDS_BETWEEN_POLLS, MOST_SECONDS_A_PIECE = 0.5, 300


class ClusterFile(BaseModel):
    """A file that a job has saved, as the cluster sees it."""

    file: str
    size: int
    sha256: str

    @classmethod
    def at(cls, file: str) -> "ClusterFile":
        location, checksum = Location.of(file), hashlib.sha256()
        with location.open() as opened:
            for block in iter(lambda: opened.read(1 << 20), b""):
                checksum.update(block)
        return cls(file=file, size=location.info().size, sha256=checksum.hexdigest())


def fetch_file(remote: ClusterFile, own: Location, run_id: str, client: JobClient) -> None:
    """Copy a job's file to `own`, unless a shared store has it there already."""
    if own.info().type == fs.FileType.File and own.info().size == remote.size:
        return
    checksum = hashlib.sha256()
    with own.writing() as file:
        for start in range(0, remote.size, PIECE_BYTES):
            checksum.update(piece := _fetch_piece(remote, start, f"{run_id}-file-{secrets.token_hex(4)}", client))
            file.write(piece)
        if checksum.hexdigest() != remote.sha256:
            raise ClusterError("it arrived damaged")


def _fetch_piece(remote: ClusterFile, start: int, job_id: str, client: JobClient) -> bytes:
    key = X25519PrivateKey.generate()
    wanted = f"{key.public_key().public_bytes_raw().hex()} {start} {PIECE_BYTES} {remote.file}"
    client.submit(job_id, __name__, [], {"KITERAY_PIECE": wanted})
    deadline = time.monotonic() + MOST_SECONDS_A_PIECE
    while client.status(job_id)[0] in ("queued", "running"):
        if time.monotonic() > deadline:
            client.stop(job_id)
            raise ClusterError("the job that sends it did not finish")
        time.sleep(SECONDS_BETWEEN_POLLS)
    lines = client.logs(job_id).splitlines()
    if client.status(job_id)[0] != "done":
        raise ClusterError("".join(lines[-1:]) or "the job that sends it failed")
    sent = "".join(line.removeprefix(PIECE_MARK) for line in lines if line.startswith(PIECE_MARK))
    try:
        return SUITE.decrypt(base64.b64decode(sent), key)
    except (InvalidTag, ValueError):
        raise ClusterError("it arrived damaged") from None


def _print_piece() -> None:
    key, start, size, file = os.environ["KITERAY_PIECE"].split(" ", 3)
    try:
        with Location.of(file).open() as opened:
            opened.seek(int(start))
            piece = SUITE.encrypt(opened.read(int(size)), X25519PublicKey.from_public_bytes(bytes.fromhex(key)))
            print(f"\n{PIECE_MARK}{base64.b64encode(piece).decode()}")
    except OSError as error:
        sys.exit(one_line(error))


if __name__ == "__main__":
    _print_piece()
