"""The commands that a reader may run next. They follow from a result's data, and no result stores them."""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from kiteray.report.snippets import export_call, verify_call
from kiteray.results.ranking import RankingData
from kiteray.results.verification import VerificationData
from kiteray.text import escape_controls, paragraph


class Step(NamedTuple):
    """A command, and the start of a sentence that says what it is for."""

    purpose: str
    command: str


def after_run(run: RankingData) -> list[Step]:
    if run.verification:
        return after_training(run.verification)
    if not run.ranking or run.is_unfinished:
        return []
    return [Step("To train and save the best model", verify_call(run.run_id, run.target))]


def after_training(verification: VerificationData) -> list[Step]:
    winner, choice, target = verification.results[0], verification.trade_off, verification.target
    steps = [Step("To ship the winner", export_call(verification.saved))]
    if choice and target:
        cheaper = choice.smallest if choice.fastest == winner.name else choice.fastest
        steps += [
            Step(f"To train {row.model} instead", verify_call(verification.run_id, target, row.model))
            for row in verification.results[1:]
            if row.name == cheaper and not row.model.startswith("module:")
        ]
    return steps


def labelling(verification: VerificationData) -> Step:
    return Step("To label new images", f"kiteray predict {shlex.quote(verification.saved)} FOLDER")


def steps_text(steps: Iterable[Step]) -> str:
    """Give each command a line of its own that is never wrapped, so that it can be pasted."""
    return "\n".join(f"{paragraph(step.purpose)}:\n  {escape_controls(step.command)}" for step in steps)
