import asyncio
import time
from contextlib import closing
from itertools import groupby
from types import SimpleNamespace

import pytest

from kiteray.data.images.preprocessing import Geometry
from kiteray.execution.actor_layout import plan_layout
from kiteray.execution.ray.actor_pool import SHARED_WORK
from kiteray.execution.ray.scheduler import Affinity, Scheduler, Slot, WorkKind
from kiteray.execution.ray.shared_pixels import ReadAhead
from kiteray.execution.room import Room
from kiteray.execution.session import Session
from kiteray.execution.shards import Shard

GIB = 1 << 30


def node(cores, gibibytes=64, gpus=0):
    return {"CPU": cores, "memory": gibibytes * GIB} | ({"GPU": gpus} if gpus else {})


@pytest.mark.parametrize(
    ("nodes", "options", "expected"),
    [
        ([node(1, 1)], {}, (1, 1, 1, 0)),
        ([node(2)], {}, (2, 2, 1, 0)),
        ([node(8, 7)], {}, (2, 2, 4, 0)),
        ([node(12)], {}, (6, 6, 2, 0)),
        ([node(16, gpus=2)], {}, (4, 4, 4, 0.5)),
        ([node(16, gpus=2)], {"actors": 2}, (2, 2, 8, 1)),
        ([node(16, gpus=2)], {"device": "cpu"}, (8, 8, 2, 0)),
        ([node(2)], {"actors": 3}, (3, 3, 0.6666, 0)),
        ([node(0), node(16), node(32)], {"fixed": False}, (24, 256, 2, 0)),
        ([node(64), node(8, gpus=1), node(32, gpus=4)], {"fixed": False}, (10, 256, 4, 0.5)),
        ([node(2), node(2)], {"fixed": False, "actors": 100}, (4, 100, 1, 0)),
        ([node(4)], {"fixed": False, "device": "cuda"}, (0, 256, 1, 0.5)),
    ],
)
def test_the_pool_fits_the_nodes(nodes, options, expected):
    layout = plan_layout(nodes, **options)
    assert (layout.actors, layout.most, layout.cores, layout.gpus) == expected


@pytest.mark.parametrize(("chip", "name"), [("M2-Pro", "MPS"), ("M4", "MPS"), ("M60", "CUDA"), ("H100", "CUDA")])
def test_the_plan_names_apples_gpu(chip, name):
    assert str(plan_layout([node(8, gpus=1) | {f"accelerator_type:{chip}": 1}])).startswith(name)


def test_more_work_is_admitted_as_soon_as_more_actors_fit():
    async def run():
        executor, inside = SimpleNamespace(layout=SimpleNamespace(actors=0)), asyncio.Queue()
        room = Room(executor)

        async def work(number):
            async with room:
                inside.put_nowait(number)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(work(number)) for number in range(9)]
        assert [await inside.get() for _ in range(2)] == [0, 1] and inside.empty()
        executor.layout.actors = 4
        assert [await inside.get() for _ in range(3)] == [2, 3, 4] and inside.empty()
        tasks[0].cancel()
        assert await inside.get() == 5

    asyncio.run(run())


def history(scheduler, networks, is_brief=False, **gflops):
    """What each slot ran, in order."""

    async def run():
        pool, ran = Scheduler(on_shortage=lambda: None), {}
        for _ in range(scheduler):
            pool.add(Slot(actor=None, node="here"))

        async def work(network):
            async with pool.hold(
                Affinity(network, gflops.get(network, 1), network.lower(), is_brief=is_brief)
                if network
                else WorkKind.TASK
            ) as slot:
                ran.setdefault(slot, []).append(network)
                await asyncio.sleep(0)

        await asyncio.gather(*map(work, networks))
        return list(ran.values())

    return asyncio.run(run())


def test_each_network_is_loaded_once_when_there_are_enough_to_go_round():
    assert sum(len(list(groupby(ran))) for ran in history(2, "abcd" * 5)) == 4


def test_one_large_network_uses_every_slot():
    assert history(3, "a" * 9) == [["a"] * 3] * 3


def test_brief_work_stays_with_the_actor_that_has_begun_it():
    assert history(3, "aaaab", is_brief=True) == [list("aaaa"), list("b")]


def test_a_network_that_would_outlast_the_rest_gets_help_at_once():
    assert history(2, "aaaabbcc", a=10) == [list("aabb"), list("aacc")]


def test_one_more_shard_is_not_worth_a_second_load():
    assert history(2, "aabb", a=10) == [list("aa"), list("bb")]


def test_an_actor_goes_on_to_the_twins_of_the_model_that_it_has_loaded():
    assert history(2, "aAbB") == [list("aA"), list("bB")]


def test_a_large_network_and_training_wait_for_an_actor_with_a_reserved_share():
    async def run():
        scheduler, sharer, reserved = Scheduler(), Slot("sharer", "here", takes=SHARED_WORK), Slot("reserved", "here")

        async def actor_for(need):
            async with scheduler.hold(need) as slot:
                return slot.actor

        scheduler.add(sharer)
        waiting = asyncio.gather(actor_for(Affinity("large", 99)), actor_for(WorkKind.TRAINING))
        first = await actor_for(Affinity("small", 1, kind=WorkKind.SMALL_NETWORK))
        scheduler.add(reserved)
        return [first, *await waiting]

    assert asyncio.run(run()) == ["sharer", "reserved", "reserved"]


@pytest.mark.parametrize(
    ("cores", "gibibytes", "card", "expected"),
    [(2, 64, 80, (1, 0)), (16, 128, 80, (7, 3)), (16, 128, 24, (7, 0)), (16, 12, 80, (1, 0)), (64, 512, 80, (31, 4))],
)
def test_a_gpu_actor_lends_the_cores_that_memory_allows(cores, gibibytes, card, expected):
    layout = plan_layout([node(cores, gibibytes, gpus=1)])
    assert (layout.lent, layout.sharers(card * GIB)) == expected


def test_pixels_that_wait_for_a_gpu_are_bounded_and_count_once(monkeypatch):
    monkeypatch.setattr("kiteray.execution.ray.shared_pixels.KEPT_BYTES", 2 * 3 * 8**2)

    async def run():
        ahead, inside = ReadAhead(lambda: 0), asyncio.Queue()

        async def work(image):
            async with ahead.room_for(Geometry(8, 8), Shard({image: b""}, 1)):
                inside.put_nowait(image)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(work(image)) for image in "abcda"]
        assert [await inside.get() for _ in range(3)] == list("aba") and inside.empty()
        tasks[1].cancel()
        assert await inside.get() == "c" and inside.empty()

    asyncio.run(run())


def test_tasks_go_before_further_extraction():
    assert history(1, ["a", "a", None]) == [[None, "a", "a"]]


def test_what_the_last_work_held_is_freed_before_ray_shuts_down():
    events = []

    class Reference:
        def __del__(self):
            time.sleep(0.1)  # as Ray's does, it lets other threads run
            events.append("freed")

    async def work():
        return Reference()

    with closing(Session()) as session:
        session._connection.callback(events.append, "shut down")
        session.run(work())
    assert events == ["freed", "shut down"]
