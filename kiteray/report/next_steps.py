"""The commands that a reader may run next. They follow from a result's data, and no result stores them."""

import shlex
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from kiteray.report.class_text import never_found
from kiteray.report.snippets import export_call, verify_call
from kiteray.results.ranking import RankingData
from kiteray.results.verification import VerificationData
from kiteray.tasks import TASKS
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
    step = Step("To fine-tune the first rows and save the winner", verify_call(run.run_id, run.target))
    return _not_in(run.recommendation, [step])


def after_training(verification: VerificationData) -> list[Step]:
    winner, choice, target = verification.results[0], verification.trade_off, verification.target
    missed = never_found(verification.per_class)
    purpose = f"To ship the winner, although it finds nothing of {missed}" if missed else "To ship the winner"
    steps = _using_the_file(verification, purpose, export_call(verification.saved))
    if choice and target:
        cheaper = choice.smallest if choice.fastest == winner.name else choice.fastest
        steps += [
            Step(f"To train {row.model} instead", verify_call(verification.run_id, target, row.model))
            for row in verification.results[1:]
            if row.name == cheaper and not row.model.startswith("module:")
        ]
    return _not_in(verification.verdict, steps)


def labelling(verification: VerificationData) -> list[Step]:
    output = TASKS[verification.task].usual_output
    command = f"kiteray predict {shlex.quote(verification.saved)} FOLDER --output {output}"
    return _using_the_file(verification, "To label new images", command)


def with_a_copy(verification: VerificationData, has_size_limit: bool) -> list[Step]:
    """Give the steps of someone who has nothing of the run but the winner's file, in the folder where they work."""
    copy = verification.model_copy(update={"saved": PurePath(verification.saved).name})
    export = export_call(copy.saved) + " --quantize none" * has_size_limit  # shrinking is checked on the images
    return [*labelling(copy), *_using_the_file(copy, "To run it without kiteray", export)]


def _using_the_file(verification: VerificationData, purpose: str, command: str) -> list[Step]:
    """A winner's file never names code to run, so a command needs the factory again, and cannot take a module."""
    model = verification.results[0].model
    if model.startswith("module:"):
        return []
    return [Step(purpose, command + f" --model {shlex.quote(model)}" * model.startswith("python:"))]


def _not_in(advice: str, steps: Iterable[Step]) -> list[Step]:
    """Leave out the steps that `advice` gives already, as that of a run which a release stored does."""
    return [step for step in steps if step.command not in advice]


def steps_text(steps: Iterable[Step]) -> str:
    """Give each command a line of its own that is never wrapped, so that it can be pasted."""
    return "\n".join(f"{paragraph(step.purpose)}:\n  {escape_controls(step.command)}" for step in steps)
