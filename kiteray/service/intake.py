"""Checking a request for a run, and turning it into a job record."""

import shutil
from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO, Any, TypeVar

from pyarrow import fs
from pydantic import ValidationError

from kiteray.data.archives import ARCHIVE_SUFFIXES
from kiteray.data.folders import is_clutter
from kiteray.data.sources import TARGET_SUFFIXES
from kiteray.errors import InputError, did_you_mean
from kiteray.models.names import PREFIXES
from kiteray.models.zoos import ZOOS
from kiteray.service.config import ServiceConfig
from kiteray.service.schemas import Refusal, RunRequest, RunSettings
from kiteray.settings import RankSettings
from kiteray.store.home import data_folder
from kiteray.store.job_records import JobRecord
from kiteray.store.location import Location
from kiteray.store.runs import new_run_id, now

MOST_LISTED = 1000

Body = TypeVar("Body", bound=RunSettings)


def job_for_path(body: bytes, config: ServiceConfig) -> JobRecord:
    """Make the job for a JSON request, whose target is a path under the data root."""
    asked = _parsed(RunRequest, body, "body")
    request = _checked(asked.model_dump(exclude_none=True, exclude={"target"}), config)
    job = JobRecord(run_id=new_run_id(), created=now(), target=asked.target, request=request)
    if config.data_root is None:
        raise Refusal(422, "target", "this service has no data root; upload an archive")
    try:
        exists = "://" not in asked.target and target_of(job, config).info().type != fs.FileType.NotFound
    except (OSError, ValueError):
        exists = False
    if not exists:  # the same words for a path outside the root, so that they tell nothing of it
        raise Refusal(422, "target", f"there is no {asked.target!r} under the data root")
    return job


def job_for_upload(name: str, file: IO[bytes], settings: str, config: ServiceConfig) -> JobRecord:
    """Make the job for an uploaded archive, and store the archive until its run ends."""
    request = _checked(_parsed(RunSettings, settings, "settings").model_dump(exclude_none=True), config)
    suffix = next((suffix for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), None)
    if suffix is None:
        raise Refusal(422, "file", f"upload an archive, with a name that ends in {', '.join(ARCHIVE_SUFFIXES)}")
    run_id, shown = new_run_id(), PurePosixPath(name).name[-200:]
    job = JobRecord(run_id=run_id, created=now(), target=shown, request=request, upload=run_id + suffix)
    with target_of(job, config).writing() as kept:
        shutil.copyfileobj(file, kept, 1 << 20)
    return job


def target_of(job: JobRecord, config: ServiceConfig) -> Location:
    """Locate a job's target, which is its upload or a path that cannot lead out of the data root."""
    if job.upload:
        return (data_folder() / "uploads" / job.upload).as_boundary().shown_as(job.target)
    if config.data_root is None:
        raise InputError("the service no longer has a data root")
    return (Location.of(config.data_root).as_boundary() / job.target).shown_as(job.target)


def targets_under_root(config: ServiceConfig) -> list[str]:
    if config.data_root is None:
        return []
    root, names = Location.of(config.data_root).as_boundary(), []
    for entry in root.filesystem.get_file_info(fs.FileSelector(root.path, allow_not_found=True)):
        with suppress(UnicodeError):  # a name that is not text cannot be asked for in JSON
            if entry.type == fs.FileType.Directory or entry.base_name.lower().endswith(TARGET_SUFFIXES):
                names.append(entry.base_name)
    return sorted(name for name in names if not is_clutter(name) and (root / name).is_in_bounds)[:MOST_LISTED]


def _parsed(kind: type[Body], text: str | bytes, whole: str) -> Body:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        place = error.errors()[0]["loc"][:1]
        # A field that is a union fails with a reason for each of its members.
        reasons = dict.fromkeys(each["msg"] for each in error.errors() if each["loc"][:1] == place)
        raise Refusal(422, str(place[0]) if place else whole, "; or: ".join(reasons)) from None


def _checked(request: dict[str, Any], config: ServiceConfig) -> dict[str, Any]:
    """Check a request's settings, and spell its models as the allow-list does. No other name reaches a loader."""

    def allowed(name: str, field: str) -> str:
        spellings = (name, *(f"{prefix}:{name}" for prefix in PREFIXES))
        if found := next((spelling for spelling in spellings if spelling in config.models), None):
            return found
        hint = did_you_mean(name, config.models, 0.8) or "; see /v1/models"
        raise Refusal(422, field, f"{name!r} is not on this service's list of models{hint}")

    sheet = request.get("labels", "")
    if "://" in sheet or sheet.startswith("/") or ".." in PurePosixPath(sheet).parts:
        raise Refusal(422, "labels", "labels must be a relative path inside the target or the data root")
    models = [allowed(name, "models") for name in request.pop("models", [])]
    models += [allowed(name, "zoo") for zoo in request.pop("zoo", []) for name in ZOOS[zoo]]
    if not models:
        models = list(ZOOS["starter"] if set(ZOOS["starter"]) <= set(config.models) else config.models)
    if "reference_model" in request:
        request["reference_model"] = allowed(request["reference_model"], "reference_model")
    if "source_images" in request:
        sizes = request["source_images"].items()
        request["source_images"] = {allowed(name, "source_images"): size for name, size in sizes}
    try:
        RankSettings.of(request)
    except InputError as error:
        raise Refusal(422, error.setting, str(error)) from None
    return request | {"models": list(dict.fromkeys(models))}
