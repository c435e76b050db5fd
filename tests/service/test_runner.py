"""The order of events between the runner's thread and a request's, which a real server hits only by chance."""

import asyncio
import threading

from kiteray.execution.session import Session, run_in_session
from kiteray.service import runner
from kiteray.service.config import ServiceConfig
from kiteray.store.job_records import JobRecord
from kiteray.store.runs import new_run_id, now
from samples import wait_until


def test_actors_are_freed_when_a_run_stops_before_its_job_is_marked(shapes, monkeypatch):
    started, released = threading.Event(), threading.Event()

    async def endless(session):
        await asyncio.sleep(0.1)  # lets `Session.run` note the work that it can cancel
        started.set()
        await asyncio.Event().wait()

    class Overtaken(Session):
        def cancel(self):
            super().cancel()
            wait_until(lambda: queue.current is None, 20)

        def release_actors(self):
            super().release_actors()
            released.set()

    monkeypatch.setattr(runner, "Session", Overtaken)
    monkeypatch.setattr(runner, "execute", lambda *_: run_in_session(endless))
    queue = runner.Runner(ServiceConfig(data_root=str(shapes.parent), models=["timm:resnet18.a1_in1k"]))
    job = JobRecord(
        run_id=new_run_id(), created=now(), target=shapes.name, request={"models": ["timm:resnet18.a1_in1k"]}
    )
    queue.accept(job)
    assert started.wait(60), job.error
    queue.cancel(job)
    assert released.wait(20) and job.status == "cancelled"
