"""The order of events between the runner's thread and a request's, which a real server hits only by chance."""

import asyncio
import threading

import pytest

from kiteray.execution.session import Session, run_in_session
from kiteray.service import job_runner
from kiteray.service.config import ServiceConfig
from kiteray.store.job_records import JobRecord
from kiteray.store.runs import new_run_id, now
from samples import wait_until
from servers import MODEL


@pytest.fixture
def config(shapes):
    return ServiceConfig(data_root=str(shapes.parent), models=[MODEL])


def accepted(queue, target="shapes", **settings):
    job = JobRecord(run_id=new_run_id(), created=now(), target=target, request={"models": [MODEL], **settings})
    queue.accept(job)
    return job


def ended(job):
    wait_until(lambda: not job.is_open, 60)
    return job


def test_actors_are_freed_when_a_run_stops_before_its_cancel_has_returned(config, monkeypatch):
    started, released = threading.Event(), threading.Event()

    async def endless(session):
        await asyncio.sleep(0.1)  # lets `Session.run` note the work that it can cancel
        started.set()
        await asyncio.Event().wait()

    class Watched(Session):
        def release_actors(self):
            super().release_actors()
            released.set()

    monkeypatch.setattr(job_runner, "Session", Watched)
    monkeypatch.setattr(job_runner, "execute", lambda *_: run_in_session(endless))
    queue = job_runner.JobRunner(config)
    job = accepted(queue)
    assert started.wait(60), job.error
    queue.cancel(job)
    assert released.wait(20) and job.status == "cancelled"


@pytest.mark.parametrize("step", ["open_inputs", "draw_request", "execute"])
def test_a_cancel_before_the_work_has_begun_leaves_the_runner_working(config, step, monkeypatch):
    real = getattr(job_runner, step)

    async def first_report(observer):
        observer.progress("Loading", 0, 1)

    def cancelled_first(*arguments):
        queue.cancel(queue.current.job)
        return run_in_session(lambda _: first_report(arguments[1])) if step == "execute" else real(*arguments)

    monkeypatch.setattr(job_runner, step, cancelled_first)
    queue = job_runner.JobRunner(config)
    assert ended(accepted(queue)).status == "cancelled"
    assert "no longer on" in ended(accepted(queue, models=["timm:other"])).error


def test_an_unexpected_error_is_logged_and_not_shown(config, monkeypatch, caplog):
    def broken(*_):
        raise OSError("/srv/secret is on fire")

    monkeypatch.setattr(job_runner, "execute", broken)
    monkeypatch.setattr(job_runner.log, "handlers", [caplog.handler])
    assert "unexpected error" in ended(accepted(job_runner.JobRunner(config))).error and "on fire" in caplog.text


def test_a_stored_job_past_the_limit_on_work_fails_and_does_not_start(config):
    assert "limit is 1,000,000" in ended(accepted(job_runner.JobRunner(config), seeds=100, twins=100)).error
