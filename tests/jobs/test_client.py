"""The client of Ray's Jobs API, against a stub."""

import pytest

from kiteray import ClusterError
from kiteray.jobs.client import CLIENT_LOG, JobClient


def test_rays_client_is_quiet_only_during_a_request_and_its_error_is_the_cause(monkeypatch, caplog):
    class Refusing:
        def __init__(self, address):
            CLIENT_LOG.warning("during")

        def stop_job(self, job_id):
            raise ConnectionError("refused")

    monkeypatch.setattr("ray.job_submission.JobSubmissionClient", Refusing)
    monkeypatch.setattr(CLIENT_LOG, "handlers", [caplog.handler])
    level = CLIENT_LOG.level
    with pytest.raises(ClusterError, match="refused") as raised:
        JobClient("http://127.0.0.1:8265").stop("job")
    CLIENT_LOG.warning("after")
    assert set(caplog.messages) == {"after"} and CLIENT_LOG.level == level
    assert isinstance(raised.value.__cause__, ConnectionError)
