"""Checking a request, and turning one for a run into a job record."""

from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO, Any, TypeVar

from pyarrow import fs
from pydantic import BaseModel, ValidationError

from kiteray.data.formats.dispatch import TARGET_SUFFIXES
from kiteray.data.sources.folders import is_clutter
from kiteray.data.splits.holding_out import require_enough_to_hold_out
from kiteray.data.target import Target
from kiteray.errors import InputError, did_you_mean
from kiteray.models.catalogue.names import PREFIXES
from kiteray.models.catalogue.zoos import ZOOS
from kiteray.service import workload
from kiteray.service.config import ServiceConfig
from kiteray.service.results import public_message
from kiteray.service.schemas import (
    SELECT_SETTINGS,
    InspectionRequest,
    NamedTarget,
    Refusal,
    RunRequest,
    RunSettings,
    reasons_of,
)
from kiteray.service.uploads import KeptUploads, Upload
from kiteray.settings import SETTINGS_BY_COMMAND, RankSettings, TargetSettings
from kiteray.store.job_records import JobRecord
from kiteray.store.location import Location
from kiteray.store.runs import new_run_id, now
from kiteray.text import duration

MOST_LISTED = 1000

Body = TypeVar("Body", bound=BaseModel)


def job_for_json(body: bytes, config: ServiceConfig, uploads: KeptUploads) -> JobRecord:
    """Make the job for a JSON request, whose target is a path under the data root or a kept upload."""
    asked = _parsed(RunRequest, body, "body")
    request = _checked(_settings_in(asked), config)
    name, upload = _named_target(asked, config, uploads)
    job = JobRecord(run_id=new_run_id(), created=now(), target=name, request=request, upload=upload)
    _require_within_limit(job, config)
    return job


def job_for_upload(name: str, file: IO[bytes], settings: str, config: ServiceConfig) -> JobRecord:
    """Make the job for an uploaded archive, and store the archive until its run ends."""
    request = _checked(_settings_in(_parsed(RunSettings, settings, "settings")), config)
    upload = Upload.named(run_id := new_run_id(), name)
    job = JobRecord(run_id=run_id, created=now(), target=upload.name, request=request, upload=upload.file)
    upload.write(file)
    try:
        _require_within_limit(job, config)
    except Refusal:
        upload.location.delete()
        raise
    return job


def target_to_inspect(body: bytes, config: ServiceConfig, uploads: KeptUploads) -> tuple[Location, TargetSettings]:
    asked = _parsed(InspectionRequest, body, "body")
    _require_inner_sheet(settings := _settings_in(asked))
    try:
        return _locate(*_named_target(asked, config, uploads), config), TargetSettings.of(settings)
    except InputError as error:
        raise Refusal(422, error.setting, str(error)) from None


def target_of(job: JobRecord, config: ServiceConfig) -> Location:
    """Locate a job's target, which is its upload or a path that cannot lead out of the data root."""
    return _locate(job.target, job.upload, config)


def settings_of(request: dict[str, Any], config: ServiceConfig) -> RankSettings:
    """Make the settings of a job's request, with the operator's choice of machines."""
    kind = SETTINGS_BY_COMMAND[request.get("command") or "rank"]
    own = {name: value for name, value in request.items() if name not in ("command", "models")}
    return kind.of(own | {"device": config.device, "actors": config.actors})


def targets_under_root(config: ServiceConfig) -> list[str]:
    if config.data_root is None:
        return []
    root, names = Location.of(config.data_root).as_boundary(), []
    for entry in root.filesystem.get_file_info(fs.FileSelector(root.path, allow_not_found=True)):
        with suppress(UnicodeError):  # a name that is not text cannot be asked for in JSON
            if entry.type == fs.FileType.Directory or entry.base_name.lower().endswith(TARGET_SUFFIXES):
                names.append(entry.base_name)
    return sorted(name for name in names if not is_clutter(name) and (root / name).is_in_bounds)[:MOST_LISTED]


def _locate(name: str, upload: str | None, config: ServiceConfig) -> Location:
    if upload:
        return Upload(upload, name).location
    if config.data_root is None:
        raise InputError("the service no longer has a data root")
    return (Location.of(config.data_root).as_boundary() / name).shown_as(name)


def _named_target(asked: NamedTarget, config: ServiceConfig, uploads: KeptUploads) -> tuple[str, str | None]:
    """Check that a request's target exists. Return its name, and its file if it is an upload."""
    if asked.upload and not asked.target:
        upload = uploads.get(asked.upload)
        return upload.name, upload.file
    if asked.upload or not asked.target:
        raise Refusal(422, "target", "give either a target under the data root or the id of an upload")
    if config.data_root is None:
        raise Refusal(422, "target", "this service has no data root; upload an archive")
    try:
        exists = "://" not in asked.target and _locate(asked.target, None, config).info().type != fs.FileType.NotFound
    except (OSError, ValueError):
        exists = False
    if not exists:  # the same words for a path outside the root, so that they tell nothing of it
        raise Refusal(422, "target", f"there is no {asked.target!r} under the data root")
    return asked.target, None


def _require_within_limit(job: JobRecord, config: ServiceConfig) -> None:
    """Refuse a job that is too much work, or too small to train on. A ranking's target is listed only if need be."""
    settings, models = settings_of(job.request, config), len(job.request["models"])
    if not settings.training and workload.passes(settings, models) <= config.max_work:
        return
    try:
        target = Target(target_of(job, config), settings)
        target.usable()
    except InputError:
        return  # its run fails with the reason, as that of any unusable target does
    try:
        workload.require_within(config.max_work, settings, models, target)
        if settings.training:
            require_enough_to_hold_out(target, settings.seed)
    except InputError as error:
        raise Refusal(422, None, public_message(error, config)) from None


def _parsed(kind: type[Body], text: str | bytes, whole: str) -> Body:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise Refusal(422, whole, f"the {whole} must be a JSON object") from None
        field = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            hint = did_you_mean(field, kind.model_fields, 0.8)
            raise Refusal(422, field, f"a request cannot give {field!r}{hint}") from None
        own = (each for each in error.errors() if each["loc"][:1] == first["loc"][:1])
        raise Refusal(422, field, f"{field} {reasons_of(own)}") from None


def _settings_in(body: BaseModel) -> dict[str, Any]:
    return body.model_dump(exclude_none=True, exclude=set(NamedTarget.model_fields))


def _require_inner_sheet(settings: dict[str, Any]) -> None:
    sheet = settings.get("labels", "")
    if "://" in sheet or sheet.startswith("/") or ".." in PurePosixPath(sheet).parts:
        raise Refusal(422, "labels", "labels must be a relative path inside the target or the data root")


def _checked(request: dict[str, Any], config: ServiceConfig) -> dict[str, Any]:
    """Check a request's settings, and spell its models as the allow-list does. No other name reaches a loader."""

    def allowed(name: str, field: str) -> str:
        spellings = (name, *(f"{prefix}:{name}" for prefix in PREFIXES))
        if found := next((spelling for spelling in spellings if spelling in config.models), None):
            return found
        hint = did_you_mean(name, config.models, 0.8) or "; see /v1/models"
        raise Refusal(422, field, f"{name!r} is not on this service's list of models{hint}")

    _require_inner_sheet(request)
    if request.get("command") != "select" and (misplaced := sorted(SELECT_SETTINGS & request.keys())):
        raise Refusal(422, misplaced[0], f'{misplaced[0]} is a setting of select; add "command": "select"')
    models = [allowed(name, "models") for name in request.pop("models", [])]
    models += [allowed(name, "zoo") for zoo in request.pop("zoo", []) for name in ZOOS[zoo]]
    if not models:
        usual = ZOOS["default"], ZOOS["starter"]
        models = list(next((zoo for zoo in usual if set(zoo) <= set(config.models)), config.models))
    if "reference_model" in request:
        request["reference_model"] = allowed(request["reference_model"], "reference_model")
    if "source_images" in request:
        sizes = request["source_images"].items()
        request["source_images"] = {allowed(name, "source_images"): size for name, size in sizes}
    try:
        settings = settings_of(request, config)
    except InputError as error:
        raise Refusal(422, error.setting, str(error)) from None
    if settings.training and settings.training.budget > config.max_budget:
        if "budget" in request:
            raise Refusal(422, "budget", f"this service allows a budget of {duration(config.max_budget)} at most")
        request["budget"] = config.max_budget
    return request | {"models": list(dict.fromkeys(models))}
