"""Fetching a job's winner from a cluster that shares no store with the submitter.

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
from pathlib import PurePosixPath

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pyarrow import fs
from pydantic import BaseModel

from kiteray.errors import ClusterError, one_line
from kiteray.jobs.client import JobClient
from kiteray.store.home import data_folder
from kiteray.store.location import Location

PIECE_BYTES = 48 << 20
PIECE_MARK = "kiteray piece: "
SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
SECONDS_BETWEEN_POLLS, MOST_SECONDS_A_PIECE = 0.5, 300


class SavedWinner(BaseModel):
    """The file in which a job saved its winner, as the cluster sees it."""

    file: str
    size: int
    sha256: str

    @classmethod
    def at(cls, file: str) -> "SavedWinner":
        location, checksum = Location.of(file), hashlib.sha256()
        with location.open() as opened:
            for block in iter(lambda: opened.read(1 << 20), b""):
                checksum.update(block)
        return cls(file=file, size=location.info().size, sha256=checksum.hexdigest())


def fetch_winner(winner: SavedWinner, run_id: str, client: JobClient) -> Location:
    """Bring a winner into this home folder's `winners`, unless a shared store has it there already."""
    own = data_folder() / "winners" / PurePosixPath(winner.file).name
    if own.info().type == fs.FileType.File and own.info().size == winner.size:
        return own
    checksum = hashlib.sha256()
    with own.writing() as file:
        for start in range(0, winner.size, PIECE_BYTES):
            checksum.update(piece := _fetch_piece(winner, start, f"{run_id}-winner-{secrets.token_hex(4)}", client))
            file.write(piece)
        if checksum.hexdigest() != winner.sha256:
            raise _not_fetched(winner, "it arrived damaged")
    return own


def _fetch_piece(winner: SavedWinner, start: int, job_id: str, client: JobClient) -> bytes:
    key = X25519PrivateKey.generate()
    wanted = f"{key.public_key().public_bytes_raw().hex()} {start} {PIECE_BYTES} {winner.file}"
    client.submit(job_id, __name__, [], {"KITERAY_PIECE": wanted})
    deadline = time.monotonic() + MOST_SECONDS_A_PIECE
    while client.status(job_id)[0] in ("queued", "running"):
        if time.monotonic() > deadline:
            client.stop(job_id)
            raise _not_fetched(winner, "the job that sends it did not finish")
        time.sleep(SECONDS_BETWEEN_POLLS)
    lines = client.logs(job_id).splitlines()
    if client.status(job_id)[0] != "done":
        raise _not_fetched(winner, "".join(lines[-1:]) or "the job that sends it failed")
    sent = "".join(line.removeprefix(PIECE_MARK) for line in lines if line.startswith(PIECE_MARK))
    try:
        return SUITE.decrypt(base64.b64decode(sent), key)
    except (InvalidTag, ValueError):
        raise _not_fetched(winner, "it arrived damaged") from None


def _not_fetched(winner: SavedWinner, reason: str) -> ClusterError:
    return ClusterError(
        f"the run has ended, but its winner could not be fetched ({reason}). Ask again with `kiteray runs show`, or "
        f"copy {winner.file} from the cluster's head into {data_folder() / 'winners'}"
    )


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
