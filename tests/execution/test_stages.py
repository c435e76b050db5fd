import asyncio
from typing import NamedTuple

from kiteray import ModelError, Observer
from kiteray.execution.stages import Deadline, Stage, StageLoop


class Model(NamedTuple):
    name: str


MODELS = list(map(Model, "abcd"))


async def place(model, count):
    if model.name == "b":
        raise ModelError("it is broken")
    return MODELS.index(model)


def test_a_failure_is_recorded_once_and_only_survivors_go_on():
    loop = StageLoop(Deadline(None), Observer())
    stages = [Stage("First", place, survivors=lambda results: list(results)[1:]), Stage("Second", place)]
    assert asyncio.run(loop.deadline.allows(loop.through(stages, MODELS)))
    assert [list(stage.results.values()) for stage in stages] == [[0, 2, 3], [2, 3]]
    assert [(each.model, each.reason) for each in loop.failed] == [("b", "it is broken")]


def test_the_deadline_less_the_reserve_cancels_a_stage_and_keeps_what_it_had(clock):
    cancelled = []

    async def stall_at_the_last(model, count):
        if model is MODELS[-1]:
            clock.now = 50
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.append(model)

    loop, stages = StageLoop(Deadline(60), Observer()), [Stage("First", stall_at_the_last), Stage("Second", place)]
    assert not asyncio.run(loop.deadline.allows(loop.through(stages, MODELS), reserve=10))
    assert (list(stages[0].results), stages[0].is_complete, stages[1].results) == (MODELS[:3], False, {})
    assert cancelled == MODELS[3:] and loop.deadline.remaining == 10
