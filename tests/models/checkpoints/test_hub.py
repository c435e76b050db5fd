"""Asking the Hugging Face Hub for files, against a stand-in on loopback."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

import kiteray
from kiteray.models.checkpoints import hub

FILE = ["model.safetensors", "pytorch_model.bin"]
FOUND = (200, {"ETag": '"abc"', "X-Repo-Commit": "a" * 40, "Content-Length": "7"})
SILENCE = (None, {})


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """Gives the `answers` in turn, and the last one from then on. It records the requests and the waits."""
    state, finished = SimpleNamespace(answers=[FOUND], asked=[], waits=[]), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            state.asked.append(self.path)
            status, headers = state.answers.pop(0) if len(state.answers) > 1 else state.answers[0]
            if status is None:
                finished.wait()
                return
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(hub, "_offline_until", 0)
        monkeypatch.setattr(hub, "time", SimpleNamespace(sleep=state.waits.append, monotonic=time.monotonic, time=int))
        yield state
        finished.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("answers", "waits"),
    [
        ([(429, {"Retry-After": "17"})], [17]),
        ([(429, {"RateLimit": '"resolvers";r=0;t=42'})], [42]),
        ([(503, {"Retry-After": "Thu, 01 Jan 1970 00:00:09 GMT"})], [9]),
        ([(503, {}), (502, {}), (429, {})], [1, 2, 4]),
    ],
)
def test_a_busy_hub_is_asked_again_when_it_says(stand_in, answers, waits):
    stand_in.answers = [*answers, FOUND]
    assert hub.remote_file("owner/name", FILE) == (FILE[0], 7)
    assert stand_in.waits == waits


def test_a_slow_answer_is_asked_for_again(stand_in, monkeypatch):
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.3)
    stand_in.answers = [SILENCE, FOUND]
    assert hub.pending_download("owner/name", FILE).size == 7


@pytest.mark.parametrize(
    ("answer", "requests", "message"),
    [((503, {}), 4, r"not working \(HTTP 503\)"), ((429, {"Retry-After": "3600"}), 1, "try again in 3600 s")],
)
def test_a_hub_that_stays_busy_is_waited_for_once_and_not_called_empty(stand_in, answer, requests, message):
    stand_in.answers = [answer]
    for repository in ("owner/first", "owner/second"):
        with pytest.raises(kiteray.ModelError, match=message):
            hub.fetch(repository, FILE)
    assert len(stand_in.asked) == requests


def test_a_hub_that_never_answers_is_waited_for_once(stand_in, monkeypatch):
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.02)
    stand_in.answers = [SILENCE]
    first, second = kiteray.list_models(["owner/first", "owner/second"])
    assert first.problem == second.problem and "cannot be reached" in first.problem
    assert len(stand_in.waits) == hub.ATTEMPTS - 1


def test_the_cached_copy_is_used_even_after_the_cache_has_moved_to_another_revision(stand_in, tmp_path):
    path = hub.fetch("owner/name", FILE)
    stand_in.answers, stand_in.asked = [(503, {})], []
    assert (path.read_bytes(), hub.fetch("owner/name", FILE), stand_in.asked) == (b"weights", path, [])
    hub.revision_file(path).write_text("b" * 40)
    assert (hub.pending_download("owner/name", FILE), hub.fetch("owner/name", FILE)) == (None, path)


@pytest.mark.parametrize(
    ("name", "status", "code", "message"),
    [
        ("owner/gated", 403, "GatedRepo", "accept its terms at https://huggingface.co/owner/gated"),
        ("facebook/dinov2-smal", 404, "RepoNotFound", "did you mean hf:facebook/dinov2-small"),
        ("owner/private", 401, "RepoNotFound", "set HF_TOKEN if it is private"),
    ],
)
def test_the_hubs_refusals_say_what_to_do_at_once(stand_in, name, status, code, message):
    stand_in.answers = [(status, {"X-Error-Code": code})]
    assert message in kiteray.list_models(name)[0].problem and not stand_in.waits
