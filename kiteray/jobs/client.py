"""A client of Ray's Jobs API."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kiteray.errors import ClusterError, InputError, one_line
from kiteray.store.job_records import Status

CLIENT_LOG = logging.getLogger("ray.dashboard.modules.dashboard_sdk")
STATUSES: dict[str, Status] = {
    "PENDING": "queued",
    "RUNNING": "running",
    "SUCCEEDED": "done",
    "FAILED": "failed",
    "STOPPED": "cancelled",
}


class JobClient:
    """Submits, asks about and stops jobs through a cluster's dashboard."""

    def __init__(self, address: str) -> None:
        if not address.startswith(("http://", "https://")):
            raise InputError(f"jobs go to the cluster's dashboard, such as http://head:8265, not to {address}")
        from kiteray.execution.ray.patches import job_submission_client

        self._address = address
        with self._request():
            self._client: Any = job_submission_client(address)

    def submit(self, job_id: str, module: str, packages: Sequence[Path], environment: dict[str, str]) -> None:
        """Run `module` with each of `packages`, a folder that is uploaded by itself, on its import path."""
        runtime_env: dict[str, Any] = {"env_vars": environment}
        if packages:  # Ray cannot set up an empty list of them
            runtime_env["py_modules"] = list(map(str, packages))
        with self._request():
            self._client.submit_job(submission_id=job_id, entrypoint=f"python -m {module}", runtime_env=runtime_env)

    def status(self, job_id: str) -> tuple[Status, str]:
        """Return a job's status in kiteray's words, and Ray's message about it."""
        with self._request():
            details = self._client.get_job_info(job_id)
        return STATUSES[details.status.value], details.message or ""

    def logs(self, job_id: str) -> str:
        with self._request():
            return self._client.get_job_logs(job_id)

    def stop(self, job_id: str) -> None:
        with self._request():
            self._client.stop_job(job_id)

    @contextmanager
    def _request(self) -> Iterator[None]:
        """Turn the client's failures into ClusterError, and keep its lines about each upload out of the log."""

        def is_error(record: logging.LogRecord) -> bool:
            return record.levelno >= logging.ERROR

        CLIENT_LOG.addFilter(is_error)
        try:
            yield
        except Exception as error:  # the client raises connection, authentication and plain runtime errors
            raise ClusterError(f"the Ray dashboard at {self._address} did not serve: {one_line(error)}") from error
        finally:
            CLIENT_LOG.removeFilter(is_error)
