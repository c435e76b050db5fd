"""`python -m kiteray.jobs`, which a submitted job runs on the cluster."""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from kiteray.errors import KiterayError, one_line
from kiteray.jobs.bundle import PIECE_PREFIX, unpack
from kiteray.jobs.file_transfer import ClusterFile
from kiteray.jobs.tracking import DIAGNOSTICS_MARK, ERROR_MARK, PICTURES_MARK, RESULT_MARK, WINNER_MARK
from kiteray.pipeline.flow import execute
from kiteray.pipeline.run import NothingRanked
from kiteray.progress import LOG, LogObserver
from kiteray.results.diagnostics import diagnostics_records, stored_diagnostics


def main() -> int:
    """Run the bundle whose pieces are on the import path, print the outcome, and return the exit status."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    LOG.setLevel(logging.INFO)
    pieces = {piece for entry in sys.path for piece in Path(entry).glob(f"{PIECE_PREFIX}*")}
    try:
        with TemporaryDirectory() as folder:
            request = unpack(pieces, Path(folder))
            ranking = execute(request, LogObserver(LOG, request.run_id))
    except NothingRanked as error:
        ranking = error.ranking
    except KiterayError as error:
        print(f"\n{ERROR_MARK}{one_line(error)}")
        return 1
    if diagnostics := stored_diagnostics(ranking.run_id):
        # Anyone may read a log, so the user's pictures are fetched as a winner is.
        logged = diagnostics.without_pictures()
        print(f"\n{DIAGNOSTICS_MARK}{logged.model_dump_json(ensure_ascii=True)}")
        if logged != diagnostics:
            stored = ClusterFile.at(str(diagnostics_records().location(ranking.run_id)))
            print(f"{PICTURES_MARK}{stored.model_dump_json(ensure_ascii=True)}")
    if ranking.verification:
        print(f"\n{WINNER_MARK}{ClusterFile.at(ranking.verification.saved).model_dump_json(ensure_ascii=True)}")
    print(f"{ranking}\n{RESULT_MARK}{ranking.model_dump_json(ensure_ascii=True)}")
    return 0 if ranking.ranking else 1


if __name__ == "__main__":
    sys.exit(main())
