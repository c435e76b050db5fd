"""Python that a report's reader can paste. Every name in it is a literal, so none can become code."""

import shlex
from typing import Any

from kiteray.results.ranking import RankingData
from kiteray.results.target import TargetSummary
from kiteray.results.verification import VerificationData
from kiteray.settings import SETTINGS_BY_COMMAND, VerifySettings
from kiteray.tasks import TASKS

LINE = 88


def loading_code(ranking: RankingData) -> str:
    """Write the code that loads the best model, with timm alone where that gives what was ranked."""
    best, settings = ranking.ranking[0], ranking.settings
    outputs = len(ranking.target.classes) or max(1, len(settings["label_column"]))
    options = {name: settings.get(name) for name in ("resolution", "pixel_range", "background")} | {"layer": best.layer}
    options = {name: value for name, value in options.items() if value}
    if not TASKS[ranking.target.task].has_linear_head:  # which is the only kind that load_model makes
        call = _call("verification = kiteray.verify", ranking.run_id, models=_model(best.model))
        return f"import kiteray\n\n{call}  # trains its head\nmodel = kiteray.load_classifier(verification.saved)"
    if best.model.startswith("timm:") and "@" not in best.model and not options:
        return (
            "import timm\n\n"
            + _call("model = timm.create_model", best.model.removeprefix("timm:"), pretrained=True, num_classes=outputs)
            + "\nconfig = timm.data.resolve_model_data_config(model)"
            + " | {'crop_mode': 'squash', 'crop_pct': 1.0}" * settings["squash"]
            + "\ntransform = timm.data.create_transform(**config)"
        )
    options |= {} if settings["squash"] else {"squash": False}
    return (
        "import kiteray\n\n"
        + _call("model = kiteray.load_model", _model(best.model), classes=outputs, **options)
        + "  # an nn.Module\nlogits = model(model.preprocess(['image.jpg']))"
    )


def repeating_code(ranking: RankingData) -> str:
    """Write the call of `rank` or `select` that repeats a run, with the settings that differ from their defaults."""
    settings = {name: value for name, value in ranking.settings.items() if name not in ("models", "zoo")}
    kind = SETTINGS_BY_COMMAND[ranking.command]
    defaults = kind.of({"preset": settings["preset"]}).model_dump(mode="json") | {"preset": None}
    changed = {name: value for name, value in settings.items() if value != defaults.get(name)}
    models = list(map(_model, ranking.settings["models"]))
    call = _call(
        f"ranking = kiteray.{ranking.command}", ranking.target.source, models, **changed | {"sort_by": ranking.sort_by}
    )
    if ranking.verification and (ranking.command == "rank" or ranking.earlier_verifications):
        call += "\n" + _verifying_code(ranking, ranking.verification)
    return f"import kiteray\n\n{call}"


def _verifying_code(ranking: RankingData, verification: VerificationData) -> str:
    defaults = VerifySettings().model_dump(mode="json")
    changed = {
        name: value
        for name, value in verification.settings.items()
        if value != defaults.get(name) or ranking.settings.get(name) not in (None, value)  # it might be inherited
    }
    tried = {row.name for row in verification.results} | {each.model for each in verification.failed}
    if tried != {row.name for row in ranking.ranking[: verification.settings["top"]]}:
        changed["models"] = [_model(row.model) for row in verification.results]
    return _call("verification = kiteray.verify", _Code("ranking"), **changed)


def verify_call(run_id: str, target: TargetSummary, model: str | None = None) -> str:
    """Write the command that verifies a run, or the Python call where its target was an object in memory."""
    if target.in_memory:
        return f"kiteray.verify({run_id!r}, target=...{f', models={model!r}' if model else ''})"
    return f"kiteray verify {run_id}{f' --model {shlex.quote(model)}' if model else ''}"


def export_call(winner: str) -> str:
    """Write the command that exports a saved winner."""
    return f"kiteray export {shlex.quote(winner)} --output model.onnx"


def move_winner(run: RankingData, verification: VerificationData, file: str) -> None:
    """Make one of a run's verifications name `file` as its winner, in its advice and its code too."""
    old, new = export_call(verification.saved), export_call(file)  # in the advice of runs that releases stored
    run.recommendation = run.recommendation.replace(old, new)
    verification.verdict = verification.verdict.replace(old, new)
    verification.usage = verification.usage.replace(repr(verification.saved), repr(file))
    verification.saved = file


class _Code(str):
    """An argument that is written without quotes."""

    __repr__ = str.__str__


def _model(name: str) -> object:
    return _Code("your_module") if name.startswith("module:") else name


def _call(function: str, *arguments: Any, **keywords: Any) -> str:
    parts = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
    line = f"{function}({', '.join(parts)})"
    return line if len(line) <= LINE else "\n".join([f"{function}(", *(f"    {part}," for part in parts), ")"])
