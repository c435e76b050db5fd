"""The HTTP routes."""

from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import UploadFile

from kiteray.errors import InputError
from kiteray.models.zoos import ZOOS
from kiteray.report.ranking import Ranking
from kiteray.service.config import ServiceConfig
from kiteray.service.guards import authorise, limited
from kiteray.service.intake import job_for_path, job_for_upload, targets_under_root
from kiteray.service.runner import Runner
from kiteray.service.schemas import (
    Accepted,
    ModelList,
    Problem,
    Progress,
    Refusal,
    RunEntry,
    RunList,
    RunState,
    TargetList,
)
from kiteray.store.job_records import JobRecord
from kiteray.store.runs import Records

MOST_JSON_BYTES = 1 << 20
UPLOAD_SCHEMA = {
    "type": "object",
    "required": ["file"],
    "properties": {
        "file": {"type": "string", "format": "binary", "description": "A zip or tar archive."},
        "settings": {"type": "string", "description": "The fields of RunRequest other than target, as JSON."},
    },
}
RUN_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"$ref": "#/components/schemas/RunRequest"}},
        "multipart/form-data": {"schema": UPLOAD_SCHEMA},
    },
}
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


def version_one(config: ServiceConfig, token_digest: str | None, runner: Runner) -> APIRouter:
    """Build the `/v1` routes, all of which are guarded by the token."""
    bearer = HTTPBearer(auto_error=False, description="KITERAY_TOKEN, where the operator has set one.")

    async def guard(request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]) -> None:
        authorise(request, token_digest, given.credentials if given else None)

    router = APIRouter(prefix="/v1", dependencies=[Depends(guard)], responses=problems(401, 403, 422))
    records = Records()

    async def job_of(run_id: str) -> JobRecord:
        if run_id not in runner.jobs:
            raise Refusal(404, "run_id", f"there is no run {run_id!r}")
        return runner.jobs[run_id]

    @lru_cache(64)
    def result_of(run_id: str) -> Ranking:
        try:
            return records.read(records.location(run_id), Ranking)
        except InputError:
            raise Refusal(410, "run_id", "this run's result is no longer in the store") from None

    @lru_cache(16)
    def report_of(run_id: str, thumbnails: bool) -> str:
        return result_of(run_id).to_html(thumbnails)

    def entry(job: JobRecord) -> RunEntry:
        observer, progress = runner.current, None
        if job.status == "done":
            progress = Progress(stage="Done", fraction=1, seconds_left=0)
        elif job.status == "running" and observer and observer.job is job:
            pace = observer.pace
            progress = Progress(stage=pace.stage or "Starting", fraction=pace.share, seconds_left=pace.seconds_left)
        return RunEntry(**job.model_dump(include=set(RunEntry.model_fields)), progress=progress)

    @router.post(
        "/runs", status_code=202, responses=problems(400, 413, 415, 429), openapi_extra={"requestBody": RUN_BODY}
    )
    async def start_run(request: Request, response: Response) -> Accepted:
        """Queue a ranking of a path under the data root, or of an uploaded archive."""
        runner.require_room()
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind == "application/json":
            body = await limited(request, MOST_JSON_BYTES, "body").body()
            job = await run_in_threadpool(job_for_path, body, config)
        elif kind == "multipart/form-data":
            async with limited(request, config.max_upload_mb * 10**6, "file").form(max_files=1, max_fields=4) as form:
                file, settings = form.get("file"), form.get("settings") or "{}"
                if unknown := set(form) - {"file", "settings"}:
                    raise Refusal(
                        422, unknown.pop(), "an upload takes `file`, and the other fields as JSON in `settings`"
                    )
                if not isinstance(file, UploadFile) or not isinstance(settings, str):
                    raise Refusal(422, "file", "send the archive as a file named `file`")
                job = await run_in_threadpool(job_for_upload, file.filename or "", file.file, settings, config)
        else:
            raise Refusal(415, "Content-Type", "send application/json, or multipart/form-data for an upload")
        await run_in_threadpool(runner.accept, job)
        response.headers["Location"] = f"/v1/runs/{job.run_id}"
        return Accepted(run_id=job.run_id)

    @router.get("/runs")
    async def list_runs(limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> RunList:
        return RunList(runs=list(map(entry, list(runner.jobs.values())[: -limit - 1 : -1])))

    @router.get("/runs/{run_id}", responses=problems(404, 410))
    async def show_run(job: Annotated[JobRecord, Depends(job_of)]) -> RunState:
        state = entry(job)
        result = await run_in_threadpool(result_of, job.run_id) if state.status == "done" else None
        return RunState(**dict(state), result=result)

    @router.delete("/runs/{run_id}", responses=problems(404))
    def cancel_run(job: Annotated[JobRecord, Depends(job_of)]) -> RunEntry:
        """Cancel a run and free its actors. One that has ended is left as it is."""
        runner.cancel(job)
        return entry(job)

    page: dict[int | str, dict[str, Any]] = {200: {"content": {"text/html": {"schema": {"type": "string"}}}}}

    @router.get("/runs/{run_id}/report", response_class=Response, responses=page | problems(404, 409, 410))
    def show_report(job: Annotated[JobRecord, Depends(job_of)], thumbnails: bool = True) -> Response:
        if job.status != "done":
            raise Refusal(409, "run_id", f"the run is {job.status}, so it has no report")
        return HTMLResponse(report_of(job.run_id, thumbnails), headers=PAGE_HEADERS)

    @router.get("/models")
    async def list_models() -> ModelList:
        zoos = {name: list(zoo) for name, zoo in ZOOS.items() if set(zoo) <= set(config.models)}
        return ModelList(models=list(config.models), zoos=zoos)

    @router.get("/targets")
    def list_targets() -> TargetList:
        """What lies directly under the data root and may be a data set."""
        return TargetList(targets=targets_under_root(config))

    return router
