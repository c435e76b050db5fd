"""The FastAPI application: its routes, its health, and every error as a `Problem`."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from kiteray.service import page
from kiteray.service.config import ServiceConfig
from kiteray.service.job_runner import JobRunner
from kiteray.service.results import UNEXPECTED
from kiteray.service.routes import AskLabeller, problems, version_one
from kiteray.service.schemas import Health, InspectionRequest, Refusal, RunRequest, reasons_of
from kiteray.versions import __version__

DESCRIPTION = "Find out which pretrained vision model to fine-tune on your images."


def create_application(
    config: ServiceConfig, token_digest: str | None, runner: JobRunner, label: AskLabeller
) -> FastAPI:
    application = FastAPIOffline(title="kiteray", version=__version__, description=DESCRIPTION, redoc_url=None)
    application.include_router(version_one(config, token_digest, runner, label))
    application.include_router(page.router)
    for kind in (Refusal, RequestValidationError, HTTPException, Exception):
        application.add_exception_handler(kind, _as_problem)

    @application.get("/healthz", responses=problems(503))
    async def health() -> Health:
        if not runner.thread.is_alive():
            raise Refusal(503, None, "runs are not being worked on")
        return Health(status="ok")

    # The routes read their own bodies, to bound their size, so FastAPI does not know of these schemas.
    for body in (RunRequest, InspectionRequest):
        application.openapi()["components"]["schemas"][body.__name__] = body.model_json_schema()
    return application


async def _as_problem(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = Refusal(422, field := str(first["loc"][-1]), f"{field} {reasons_of([first])}")
    elif isinstance(error, HTTPException):
        headers = dict(error.headers or {}) | (_allowed_methods(request) if error.status_code == 405 else {})
        error = Refusal(error.status_code, "body" if error.status_code == 400 else None, error.detail, headers)
    if not isinstance(error, Refusal):  # Starlette raises it again once this is sent, so it is logged
        error = Refusal(500, None, UNEXPECTED)
    return JSONResponse(error.problem.model_dump(), error.status, error.headers)


def _allowed_methods(request: Request) -> dict[str, str]:
    """Make the Allow header for a path. Starlette names only the methods of the first route that has it."""
    for path, operations in request.app.openapi()["paths"].items():
        if compile_path(path)[0].match(request.scope["path"]):
            implied = ["head"] if "get" in operations else []  # FastAPI answers it without listing it
            return {"Allow": ", ".join(sorted([*operations, *implied])).upper()}
    return {}
