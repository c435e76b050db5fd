"""The HTTP routes."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import UploadFile

from kiteray.errors import KiterayError
from kiteray.models.catalogue.zoos import ZOOS
from kiteray.results.predictions import SkippedFile
from kiteray.service.config import ServiceConfig
from kiteray.service.guards import authorise, limited
from kiteray.service.inspection import inspect_target
from kiteray.service.intake import job_for_json, job_for_upload, target_to_inspect, targets_under_root
from kiteray.service.job_runner import JobRunner
from kiteray.service.predictions import MOST_WAITING, Labelled, Question
from kiteray.service.results import Results, public_message, without_folders
from kiteray.service.schemas import (
    Accepted,
    Inspection,
    ModelList,
    PredictionList,
    Problem,
    Progress,
    Refusal,
    RunEntry,
    RunList,
    RunState,
    ServiceLimits,
    TargetList,
    Uploaded,
)
from kiteray.store.job_records import JobRecord
from kiteray.store.location import Location

MOST_JSON_BYTES = 1 << 20
BINARY = "application/octet-stream"
MOST_INSPECTIONS_AT_ONCE = 2
FILE_FIELD = {"file": {"type": "string", "format": "binary", "description": "A zip or tar archive."}}
SETTINGS_FIELD = {"settings": {"type": "string", "description": "RunRequest without target and upload, as JSON."}}
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}


MOST_IMAGES, MOST_IMAGE_BYTES = 64, 50_000_000  # of one request for predictions
IMAGES_FIELD = {"file": {"type": "array", "items": {"type": "string", "format": "binary"}, "description": "Images."}}
AskLabeller = Callable[[Question], Awaitable[Labelled | KiterayError]]


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


def body_of(schema: str | None = None, /, **form: Any) -> dict[str, Any]:
    """Describe a body that a route reads for itself: JSON of a named schema, a form with a file, or either."""
    content: dict[str, Any] = {}
    if schema:
        content["application/json"] = {"schema": {"$ref": f"#/components/schemas/{schema}"}}
    if form:
        content["multipart/form-data"] = {"schema": {"type": "object", "required": ["file"], "properties": form}}
    return {"requestBody": {"required": True, "content": content}}


def reply_of(media_type: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {"schema": {"type": "string"}}}}}


def media_type_of(request: Request, *allowed: str) -> str:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind not in allowed:
        raise Refusal(415, "Content-Type", f"send {' or '.join(allowed)}")
    return kind


@asynccontextmanager
async def form_of(request: Request, config: ServiceConfig, *fields: str) -> AsyncIterator[tuple[UploadFile, str]]:
    """Receive an upload. Yield its archive, and its settings as JSON."""
    async with limited(request, config.max_upload_mb * 10**6, "file").form(max_files=1, max_fields=4) as form:
        file, settings = form.get("file"), form.get("settings") or "{}"
        if unknown := set(form) - set(fields):
            raise Refusal(422, unknown.pop(), f"this form takes only {' and '.join(fields)}; settings go in JSON")
        if not isinstance(file, UploadFile) or not isinstance(settings, str):
            raise Refusal(422, "file", "send the archive as a file named `file`")
        yield file, settings


async def images_of(request: Request, most_bytes: int) -> list[tuple[str, bytes]]:
    """Receive the files of a form, or one image that is the whole body."""
    bounded = limited(request, most_bytes, "file")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return [("image", await bounded.body())]
    async with bounded.form(max_files=MOST_IMAGES, max_fields=4) as form:
        files = [each for _, each in form.multi_items() if isinstance(each, UploadFile)]
        if not files or len(files) < len(form.multi_items()):
            raise Refusal(422, "file", "send each image as a file named `file`, and any setting in the query")
        return [(each.filename or "image", await each.read()) for each in files]


def chunks_of(file: Location) -> Iterator[bytes]:
    with file.open() as opened:
        yield from iter(lambda: opened.read(1 << 20), b"")


def version_one(config: ServiceConfig, token_digest: str | None, runner: JobRunner, label: AskLabeller) -> APIRouter:
    """Build the `/v1` routes, all of which are guarded by the token."""
    bearer = HTTPBearer(auto_error=False, description="KITERAY_TOKEN, where the operator has set one.")

    async def guard(request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]) -> None:
        authorise(request, token_digest, given.credentials if given else None)

    router = APIRouter(prefix="/v1", dependencies=[Depends(guard)], responses=problems(401, 403, 422))
    results, inspections = Results(), threading.Semaphore(MOST_INSPECTIONS_AT_ONCE)

    waiting = threading.Semaphore(MOST_WAITING)

    async def job_of(run_id: str) -> JobRecord:
        if run_id not in runner.jobs:
            raise Refusal(404, "run_id", f"there is no run {run_id!r}")
        return runner.jobs[run_id]

    async def finished(job: Annotated[JobRecord, Depends(job_of)]) -> str:
        if job.status != "done":
            raise Refusal(409, "run_id", f"the run is {job.status}, so it has no result")
        return job.run_id

    def entry(job: JobRecord) -> RunEntry:
        fields = job.model_dump(include=set(RunEntry.model_fields))  # once, since the runner changes the job
        observer, progress, outcome = runner.current, None, None
        if fields["status"] == "done":
            progress, outcome = Progress(stage="Done", fraction=1, seconds_left=0), results.outcome(job.run_id)
        elif fields["status"] == "running" and observer and observer.job is job:
            pace, leader = observer.pace, observer.leader
            stage = pace.stage or "Starting"
            progress = Progress(stage=stage, fraction=pace.share, seconds_left=pace.seconds_left, leader=leader)
        settings = {name: value for name, value in job.request.items() if name != "command"}
        command = job.request.get("command", "rank")
        return RunEntry(**fields, command=command, settings=settings, progress=progress, outcome=outcome)

    @router.post(
        "/runs",
        status_code=202,
        responses=problems(400, 413, 415, 429),
        openapi_extra=body_of("RunRequest", **FILE_FIELD, **SETTINGS_FIELD),
    )
    async def start_run(request: Request, response: Response) -> Accepted:
        """Queue a ranking or a selection of a path under the data root, or of an uploaded archive."""
        runner.require_room()
        if media_type_of(request, "application/json", "multipart/form-data") == "application/json":
            body = await limited(request, MOST_JSON_BYTES, "body").body()
            job = await run_in_threadpool(job_for_json, body, config, runner.uploads)
        else:
            async with form_of(request, config, "file", "settings") as (file, settings):
                job = await run_in_threadpool(job_for_upload, file.filename or "", file.file, settings, config)
        await run_in_threadpool(runner.accept, job)
        response.headers["Location"] = f"/v1/runs/{job.run_id}"
        return Accepted(run_id=job.run_id)

    @router.get("/runs")
    def list_runs(
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
        before: Annotated[str | None, Query(description="List only the runs that are older than this one.")] = None,
    ) -> RunList:
        ids = list(runner.jobs)
        if before is not None and before not in ids:
            raise Refusal(422, "before", f"there is no run {before!r}")
        ids = ids if before is None else ids[: ids.index(before)]
        runs = [entry(runner.jobs[run_id]) for run_id in ids[: -limit - 1 : -1]]
        return RunList(runs=runs, older=runs[-1].run_id if len(ids) > limit else None)

    @router.get("/runs/{run_id}", responses=problems(404, 410))
    def show_run(job: Annotated[JobRecord, Depends(job_of)]) -> RunState:
        state, observer = entry(job), runner.current
        lines = list(observer.lines) if state.status == "running" and observer and observer.job is job else []
        result = results.ranking(job.run_id) if state.status == "done" else None
        return RunState(**dict(state), plan=[without_folders(line, config) for line in lines], result=result)

    @router.delete("/runs/{run_id}", responses=problems(404))
    def cancel_run(job: Annotated[JobRecord, Depends(job_of)]) -> RunEntry:
        """Cancel a run and free its actors. One that has ended is left as it is."""
        runner.cancel(job)
        return entry(job)

    no_result = problems(404, 409, 410)

    @router.get("/runs/{run_id}/report", response_class=Response, responses=reply_of("text/html") | no_result)
    def show_report(run_id: Annotated[str, Depends(finished)], thumbnails: bool = True) -> Response:
        return HTMLResponse(results.report(run_id, thumbnails), headers=PAGE_HEADERS)

    @router.get("/runs/{run_id}/winner", response_class=Response, responses=reply_of(BINARY) | no_result)
    def download_winner(run_id: Annotated[str, Depends(finished)]) -> Response:
        """The trained model of a selection, or of a later verification, as a safetensors file."""
        file = results.winner(run_id)
        headers = {
            "Content-Disposition": f'attachment; filename="{quote(file.name)}"',
            "Content-Length": str(file.info().size),
        }
        return StreamingResponse(chunks_of(file), media_type=BINARY, headers=headers)

    @router.post(
        "/runs/{run_id}/predictions",
        responses=no_result | problems(400, 413, 429),
        openapi_extra=body_of(**IMAGES_FIELD),
    )
    async def predict(
        request: Request,
        run_id: Annotated[str, Depends(finished)],
        min_precision: Annotated[float | None, Query(gt=0, le=1)] = None,
    ) -> PredictionList:
        """Label up to 64 images with a run's winner, as `kiteray predict` does."""
        if not waiting.acquire(blocking=False):
            raise Refusal(429, None, "too many predictions are waiting; try again in a moment", {"Retry-After": "1"})
        try:
            file = await run_in_threadpool(results.winner, run_id)
            images = await images_of(request, min(MOST_IMAGE_BYTES, config.max_upload_mb * 10**6))
            found = await label(Question(str(file), images, min_precision))
        finally:
            waiting.release()
        if isinstance(found, KiterayError):
            setting = getattr(found, "setting", None)
            raise Refusal(422 if setting else 410, setting or "run_id", public_message(found, config))
        if not found.rows:
            raise Refusal(422, "file", f"no image can be read: {found.skipped[0][1]}")
        skipped = [SkippedFile(path=path, reason=reason) for path, reason in found.skipped]
        return PredictionList(predictions=found.rows, skipped=skipped)

    @router.post(
        "/uploads", status_code=201, responses=problems(400, 413, 415, 429), openapi_extra=body_of(**FILE_FIELD)
    )
    async def keep_upload(request: Request) -> Uploaded:
        """Keep an archive, so that inspections and runs can name it by its id."""
        media_type_of(request, "multipart/form-data")
        await run_in_threadpool(runner.uploads.require_room)
        async with form_of(request, config, "file") as (file, _):
            return Uploaded(upload=await run_in_threadpool(runner.uploads.add, file.filename or "", file.file))

    @router.delete("/uploads/{upload}", status_code=204)
    def remove_upload(upload: str) -> None:
        """Give up an upload. Its file stays until the runs that name it have ended."""
        runner.uploads.remove(upload)

    @router.post("/inspections", responses=problems(413, 415, 429), openapi_extra=body_of("InspectionRequest"))
    async def inspect(request: Request) -> Inspection:
        """Say how a target would be read, and which sheets, columns and splits it has."""
        media_type_of(request, "application/json")
        body = await limited(request, MOST_JSON_BYTES, "body").body()
        target, settings = await run_in_threadpool(target_to_inspect, body, config, runner.uploads)
        if not inspections.acquire(blocking=False):
            raise Refusal(429, None, "other data sets are being read; try again in a moment", {"Retry-After": "2"})
        try:
            return await run_in_threadpool(inspect_target, target, settings, config)
        finally:
            inspections.release()

    @router.get("/models")
    async def list_models() -> ModelList:
        zoos = {name: list(zoo) for name, zoo in ZOOS.items() if set(zoo) <= set(config.models)}
        return ModelList(models=list(config.models), zoos=zoos)

    @router.get("/limits")
    async def show_limits() -> ServiceLimits:
        return ServiceLimits(**config.model_dump(include=set(ServiceLimits.model_fields)))

    @router.get("/targets")
    def list_targets() -> TargetList:
        """What lies directly under the data root and may be a data set."""
        return TargetList(targets=targets_under_root(config))

    return router
