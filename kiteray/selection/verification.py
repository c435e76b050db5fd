"""`verify`: fine-tune a run's shortlist, and say whether the ranking held."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kiteray.api.runs import load_run
from kiteray.data.holdout import Holdout, draw_holdout
from kiteray.data.sampling import draw_samples
from kiteray.errors import InputError, ModelError, abbreviate, unknown
from kiteray.execution.engine import Engine
from kiteray.execution.session import Session, gather, run_in_session
from kiteray.models.lessons import BATCH
from kiteray.models.names import ModelSource, parse_name
from kiteray.models.zoos import choose_models
from kiteray.progress import Meter, Observer
from kiteray.report.files import check_output
from kiteray.report.ranking import Ranking
from kiteray.results.ranking import LeftOut, Row, ScoreValue
from kiteray.results.verification import CLASSIFIER_FORMAT, Finisher, Verification, judge_ranking
from kiteray.scores.head import Marks
from kiteray.scores.intervals import accuracy_of, lead_of
from kiteray.selection.candidates import CandidateSet
from kiteray.selection.finetuning import Halving
from kiteray.selection.opening import open_target
from kiteray.selection.trials import Coach, Entrant, Trial
from kiteray.settings import TargetSettings, VerifySettings
from kiteray.store.home import data_folder
from kiteray.store.location import Location
from kiteray.versions import versions

INHERITED = (*TargetSettings.model_fields, "resolution", "squash", "precision", "seed")


def verify(
    run: Ranking | str | os.PathLike[str] = "latest",
    *,
    target: Any = None,
    models: Any = None,
    save: str | os.PathLike[str] | None = None,
    observer: Observer | None = None,
    **settings: Any,
) -> Verification:
    """Fine-tune the first `top` rows of a run, or those of `models`, and save the winner.

    `target` is needed where the run's was not a path, or has moved. `settings` are the options of `kiteray verify`.
    """
    started, observer = time.monotonic(), observer or Observer()
    ranking = run if isinstance(run, Ranking) else load_run(run)
    settings = {name: value for name, value in settings.items() if value is not None}
    chosen = VerifySettings.of({name: ranking.settings.get(name) for name in INHERITED} | settings)
    shortlist = _shortlist(ranking, models, chosen.top)
    if save:
        check_output(save, [".safetensors"], [source.path for _, source in shortlist])
    holdout = _holdout(ranking, target, chosen, observer)
    observer.plan("Models", abbreviate((row.name for row, _ in shortlist), 8))

    async def work(session: Session) -> Verification:
        coach = Coach(Engine(session, chosen, observer), holdout, chosen.seed)
        failed: dict[str, str] = {}
        halving = Halving(coach, await _entrants(coach, shortlist, failed, observer), chosen, observer)
        if chosen.method != "linear" and halving.standings:
            await halving.run(started + chosen.budget)
        failed |= halving.failed
        if not halving.standings:
            raise ModelError("no model could be trained" + "".join(f"\n  {n}: {why}" for n, why in failed.items()))
        results = await _results(coach, halving.standings, observer)
        winner, *losers = halving.standings
        file = Location.of(save) if save else data_folder() / f"winners/{ranking.run_id}-{winner.key[:6]}.safetensors"
        file.write(await coach.export(winner, _about(winner.entrant, holdout, ranking, chosen)))
        for trial in losers:
            coach.discard(trial)
        outcome, verdict = judge_ranking(results)
        return Verification(
            run_id=ranking.run_id,
            outcome=outcome,
            verdict=verdict,
            settings=chosen.model_dump(mode="json"),
            versions=versions(),
            images=dict(zip(("training", "validation", "test"), map(len, holdout.parts), strict=True)),
            results=results,
            failed=[LeftOut(model=name, reason=reason) for name, reason in sorted(failed.items())],
            notes=holdout.notes + halving.notes,
            saved=str(file),
            usage=_usage(file, winner.entrant.source),
            steps=coach.steps_taken,
            seconds=round(time.monotonic() - started, 2),
        )

    return run_in_session(work)


def _shortlist(ranking: Ranking, models: Any, top: int) -> list[tuple[Row, ModelSource]]:
    if not ranking.ranking:
        raise InputError(f"run {ranking.run_id} ranked no model")
    if models is None:
        rows = ranking.ranking[:top]
        if modules := [row.model for row in rows if row.model.startswith("module:")]:
            raise InputError(f"{modules[0]} was not stored with the run; in Python, pass it again in `models`")
        return [(row, parse_name(row.model)) for row in rows]
    sources = {source.name: source for source in choose_models(models, ())}
    best_rows = {row.model: row for row in reversed(ranking.ranking)}
    for name in sources.keys() - best_rows.keys():
        raise unknown("model of this run", name, best_rows)
    return [
        (row, sources[row.model]) for row in ranking.ranking if row.model in sources and best_rows[row.model] is row
    ]


def _holdout(ranking: Ranking, target: Any, settings: VerifySettings, observer: Observer) -> Holdout:
    source, ranked = ranking.target.source, ranking.settings
    if ranking.target.task != "classes":
        raise InputError(
            f"verify measures accuracy, which needs classes, and {source} is a {ranking.target.task} target"
        )
    if target is None and ranking.target.in_memory:
        raise InputError(f"the run's target ({source}) was not stored with it; in Python, pass it again as `target`")
    if target is None and not (source.startswith(("s3://", "torchvision:")) or Path(source).expanduser().exists()):
        raise InputError(f"the run's target, {source}, is not here; run this where it was ranked, or give --target")
    opened = open_target(source if target is None else target, settings)
    samples = draw_samples(opened, ranked["probe_size"], range(ranked["seed"], ranked["seed"] + ranked["seeds"]))
    if opened.summary(0).classes != ranking.target.classes:
        observer.warn(f"{opened.source} does not hold the images that were ranked.")
    holdout = draw_holdout(
        opened, {each for sample in samples for each in sample.entries}, settings.max_images, settings.seed
    )
    sizes = "{:,} images to train on, {:,} to choose on and {:,} to test on".format(*map(len, holdout.parts))
    observer.plan("Target", f"{len(holdout.classes):,} classes; {sizes}")
    for warning in opened.reading_warnings(opened.unreadable()):
        observer.warn(warning)
    return holdout


async def _entrants(
    coach: Coach, shortlist: Sequence[tuple[Row, ModelSource]], failed: dict[str, str], observer: Observer
) -> list[Entrant]:
    field = CandidateSet(list(dict.fromkeys(source for _, source in shortlist)), observer, failed)
    infos = await field.each(coach.engine.info)
    gflops = sum(infos[source].gflops for _, source in shortlist if source in infos)
    meter = Meter(observer, "Heads", gflops * sum(map(len, coach.holdout.parts)))

    async def enter(source: ModelSource) -> list[Entrant]:
        return [await coach.enter(row, source, infos[source], meter) for row, own in shortlist if own == source]

    entrants = {entrant.row.name: entrant for own in (await field.each(enter)).values() for entrant in own}
    return [entrants[row.name] for row, _ in shortlist if row.name in entrants]


async def _results(coach: Coach, standings: dict[Trial, Marks], observer: Observer) -> list[Finisher]:
    """The test images are first looked at here, when every choice has been made."""
    meter, holdout = Meter(observer, "Testing", len(standings)), coach.holdout

    async def test(trial: Trial) -> np.ndarray:
        right = await coach.test(trial)
        meter.advance()
        return right

    right, groups = dict(zip(standings, await gather(map(test, standings)), strict=True)), holdout.test.groups
    favourite = min(standings, key=lambda trial: trial.entrant.row.rank or np.inf)
    return [
        Finisher(
            **trial.entrant.row.model_dump(include={"model", "layer", "rank"}),
            learning_rate=trial.learning_rate or None,
            epochs=sum(trial.lessons) * BATCH / len(holdout.training),
            validation_accuracy=marks.accuracy,
            test_accuracy=ScoreValue(**accuracy_of(right[trial], groups)._asdict()),
            lead=None
            if trial is favourite
            else ScoreValue(**lead_of(right[trial], right[favourite], groups)._asdict()),
            head_test_accuracy=float(trial.entrant.right.mean()),
        )
        for trial, marks in standings.items()
    ]


def _about(winner: Entrant, holdout: Holdout, ranking: Ranking, settings: VerifySettings) -> dict[str, Any]:
    source = winner.source
    return {
        "format": CLASSIFIER_FORMAT,
        "run_id": ranking.run_id,
        "model": source.name,
        "folder": source.path if source.loader == "hf" else None,  # it holds the architecture
        "layer": winner.row.layer,
        "classes": holdout.classes,
        "pixel_range": settings.pixel_range,
    }


def _usage(file: Location, source: ModelSource) -> str:
    code = {"python": f", {source.name!r}", "module": ", your_module"}.get(source.loader, "")
    return f"import kiteray\nmodel = kiteray.load_classifier({str(file)!r}{code})\nprint(model.predict(['image.jpg']))"
