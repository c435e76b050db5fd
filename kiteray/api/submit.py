"""`submit`: hand a ranking to a cluster as a Ray job, which outlives the submitter."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kiteray.jobs.bundle import pack
from kiteray.jobs.client import JobClient
from kiteray.progress import Observer
from kiteray.selection.ranking import prepare
from kiteray.store.home import data_folder, scratch_folder
from kiteray.store.job_records import JobRecord, JobRecords
from kiteray.store.runs import now
from kiteray.text import byte_size


def submit(target: Any, models: Any = None, *, address: str, observer: Observer | None = None, **settings: Any) -> str:
    """Send the sample's images to the cluster whose dashboard is at `address`, and return the run's id.

    The arguments are those of `rank`. `load_run` gives the result once there is one.
    """
    observer = observer or Observer()
    request = prepare(target, models, observer, settings)
    client, home = JobClient(address), data_folder()
    with TemporaryDirectory(dir=scratch_folder()) as folder:
        pieces = pack(request, Path(folder))
        size = sum(file.stat().st_size for piece in pieces for file in piece.iterdir())
        observer.plan("Upload", f"{byte_size(size)} in {len(pieces)} piece{'s' * (len(pieces) > 1)} to {address}")
        client.submit(request.run_id, "kiteray.verbs.job", pieces, {} if home.is_local else {"KITERAY_HOME": str(home)})
    JobRecords().put(JobRecord(run_id=request.run_id, created=now(), target=request.summary.source, dashboard=address))
    return request.run_id
