"""The client of Ray's Jobs API, against a stub."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kiteray import ClusterError
from kiteray.execution.ray.patches import ray
from kiteray.jobs.client import CLIENT_LOG, JobClient
from samples import free_ports


class Dashboard(BaseHTTPRequestHandler):
    """Drops a package, as Ray does, ten minutes after it was last asked about. Each upload takes `minutes`."""

    def do_GET(self):
        if self.path == "/api/version":
            return self.reply(200, {"version": "4", "ray_version": ray.__version__})
        self.server.asked_at[self.path] = self.server.now
        self.reply(200 if self.path in self.server.packages else 404)

    def do_PUT(self):
        server = self.server
        server.now += server.minutes
        server.packages = {path for path in server.packages if server.now - server.asked_at[path] < 10} | {self.path}
        self.reply(200)

    def do_POST(self):
        self.reply(200, {"job_id": "job", "submission_id": "job"})

    def reply(self, status, document=None):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


@pytest.fixture
def dashboard():
    with HTTPServer(("127.0.0.1", 0), Dashboard) as server:
        vars(server).update(now=0, asked_at={}, packages=set(), url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def submit_pieces(dashboard, folder, minutes):
    dashboard.minutes, pieces = minutes, [folder / f"piece_{number}" for number in range(4)]
    for piece in pieces:
        piece.mkdir()
        (piece / "part").write_text(piece.name)
    JobClient(dashboard.url).submit("job", "module", pieces, {})


def test_the_first_pieces_of_a_long_upload_are_kept(dashboard, tmp_path):
    submit_pieces(dashboard, tmp_path, minutes=6)
    assert (dashboard.now, len(dashboard.packages)) == (24, 4)


def test_an_upload_that_loses_a_piece_starts_no_job(dashboard, tmp_path):
    with pytest.raises(ClusterError, match="dropped a piece"):
        submit_pieces(dashboard, tmp_path, minutes=11)


@pytest.mark.parametrize("variable", ["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"])
def test_the_address_that_is_given_counts_before_the_environments(dashboard, tmp_path, monkeypatch, variable):
    other = f"http://127.0.0.1:{free_ports(1)[0]}"
    monkeypatch.setenv(variable, other)
    submit_pieces(dashboard, tmp_path, minutes=0)
    assert len(dashboard.packages) == 4 and os.environ[variable] == other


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
