import asyncio
from itertools import groupby

import pytest

from kiteray.cluster.layout import Layout, plan_layout
from kiteray.cluster.slots import Slots

GIB = 1 << 30


@pytest.mark.parametrize(
    ("resources", "actors", "expected"),
    [
        ({"CPU": 1, "memory": GIB}, None, Layout(1, 1, 0)),
        ({"CPU": 2, "memory": 16 * GIB}, None, Layout(2, 1, 0)),
        ({"CPU": 8, "memory": 7 * GIB}, None, Layout(2, 4, 0)),
        ({"CPU": 12, "memory": 64 * GIB}, None, Layout(6, 2, 0)),
        ({"CPU": 16, "GPU": 2, "memory": 64 * GIB}, None, Layout(4, 4, 0.5)),
        ({"CPU": 2, "memory": 16 * GIB}, 3, Layout(3, 0.6666, 0)),
    ],
)
def test_the_pool_fits_the_resources(resources, actors, expected):
    assert plan_layout(resources, actors) == expected


def history(slots, networks):
    """What each slot ran, in order."""

    async def run():
        pool, ran = Slots(slots), {}

        async def work(network):
            async with pool.hold(network) as slot:
                ran.setdefault(slot, []).append(network)
                await asyncio.sleep(0)

        await asyncio.gather(*map(work, networks))
        return list(ran.values())

    return asyncio.run(run())


def test_each_network_is_loaded_once_when_there_are_enough_to_go_round():
    assert sum(len(list(groupby(ran))) for ran in history(2, "abcd" * 5)) == 4


def test_one_large_network_uses_every_slot():
    assert history(3, "a" * 9) == [["a"] * 3] * 3


def test_tasks_go_before_further_extraction():
    assert history(1, ["a", "a", None]) == [[None, "a", "a"]]
