"""Who does what on a node with a GPU. Ray is told of one, and its actors claim an 80 GB card but compute on the CPU."""

import asyncio
from contextlib import closing
from functools import partial

import pytest
from torch import nn

import factories
import kiteray
from kiteray.execution.engine import Engine
from kiteray.execution.ray import actor_pool
from kiteray.execution.ray.actor import Card, ModelActor
from kiteray.execution.ray.patches import ray
from kiteray.execution.ray.runtime import connected
from kiteray.execution.ray.scheduler import WorkKind
from kiteray.execution.session import Session
from kiteray.models.catalogue.names import module_source
from kiteray.models.info import Network
from kiteray.progress import Observer
from kiteray.settings import ExtractionSettings
from samples import QUICK, encoded, shape_image, values_of

pytestmark = pytest.mark.slow
FILES = {str(number): encoded(shape_image("circle", number, (32, 32)), "PNG") for number in range(5)}
SETTINGS = ExtractionSettings(resolution=32, precision="fp32")


@pytest.fixture(scope="module")
def session():
    class Claiming(ModelActor):
        def use_gpu(self, wanted, visible=None):
            self.visible = visible or ",".join(map(str, ray.get_gpu_ids()))
            return Card(self.visible, 80 << 30, None)

        def card(self):
            return self.visible, ray.get_gpu_ids()

    with pytest.MonkeyPatch.context() as patch, connected(None, num_cpus=8, num_gpus=1, _memory=64 << 30):
        patch.setattr(actor_pool, "RemoteActor", ray.remote(Claiming))
        with closing(Session()) as own, own.as_current():
            yield own


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


def test_tasks_and_downloads_go_on_while_every_actor_is_busy_and_small_models_get_more(session, tmp_path):
    (stall := tmp_path / "stall").touch()

    async def work():
        engine = Engine(session, SETTINGS, Observer())
        sources = [
            module_source(nn.Sequential(factories.small(), factories.Stall(len(FILES), stall)), str(number))
            for number in range(12)
        ]
        networks = [Network(await engine.info(source)) for source in sources]
        executor, scheduler = engine.executor, session._pool.scheduler
        assert str(executor.layout) == "CUDA, 2 actors with 0.5 GPU and 4 cores each"
        runs = asyncio.gather(*map(partial(engine.features, outputs=["features"], files=FILES), sources, networks))

        def actors():
            return [slot.actor for slot in scheduler.all if slot.actor]

        try:
            # Eight also wait for a moment while the queue fills, before the further actors have started.
            await until(lambda: len(actors()) >= 4 and scheduler.backlog(WorkKind.SMALL_NETWORK) == 12 - 4)
            await until(lambda: len(scheduler.free(WorkKind.TASK)) == 4)
            cards = actors()
            assert len(cards) == 4 and not scheduler.free(WorkKind.SMALL_NETWORK)

            assert await executor.compute(ray.get_gpu_ids) == []
            await executor.download("weights", (tmp_path / "weights").touch)
            assert (tmp_path / "weights").exists()
        finally:
            stall.unlink()  # the next test needs the actors
        await runs
        return [await actor.card.remote() for actor in cards]

    cards = session.run(work())
    assert {visible for visible, _ in cards} == {"0"} and sorted(len(reserved) for _, reserved in cards) == [0, 0, 1, 1]


def test_pixels_are_decoded_while_the_actors_are_held_and_forwarded_while_the_cpu_workers_are(session):
    async def hold(scheduler, kind, release):
        async with scheduler.hold(kind):
            await release.wait()

    async def work():
        engine, source = Engine(session, SETTINGS, Observer()), module_source(factories.small(), "small")
        network, scheduler = Network(await engine.info(source)), session._pool.scheduler
        actors_go, workers_go = asyncio.Event(), asyncio.Event()
        held = [asyncio.create_task(hold(scheduler, WorkKind.DESCRIBING, actors_go)) for _ in range(20)]
        await until(lambda: not scheduler.free(WorkKind.DESCRIBING))
        stored = asyncio.create_task(engine.store(source, network, ["features"], FILES))
        await until(lambda: scheduler.backlog(WorkKind.SMALL_NETWORK))  # it asks for an actor once it has its pixels
        held += [asyncio.create_task(hold(scheduler, WorkKind.TASK, workers_go)) for _ in range(20)]
        await until(lambda: not scheduler.free(WorkKind.TASK))
        actors_go.set()
        rows = (await stored)["features"].read(list(FILES))
        workers_go.set()
        await asyncio.gather(*held)
        return rows

    assert session.run(work()).shape == (len(FILES), 16)


def test_the_scores_are_the_same_and_a_lost_actor_is_replaced_with_its_workers(session, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("kiteray.execution.ray.shared_pixels.KEPT_BYTES", 0)
    module = factories.small()
    crashed = kiteray.rank(shapes, nn.Sequential(module, factories.Crash(tmp_path / "crashed")), **QUICK)
    monkeypatch.setenv("KITERAY_HOME", str(tmp_path / "other"))
    calm = kiteray.rank(shapes, nn.Sequential(module, nn.Identity()), address="in-process", **QUICK)
    assert (tmp_path / "crashed").exists() and values_of(crashed) == pytest.approx(values_of(calm), abs=1e-5)
    pool = session._pool
    assert len(pool.scheduler.all) == 4 * len(pool.actors)
