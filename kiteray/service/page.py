"""The web page at `/`. It holds no data, so it needs no token; its script asks for one."""

from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'"
)
PARTS = ("css", "js", "common.js", "form.js", "runs.js", "trying.js", "words.js")

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> Response:
    return _file("service/page.html", "text/html")


@router.get("/page.{part}")
async def own_file(part: str) -> Response:
    if part not in PARTS:
        raise HTTPException(404)
    return _file(f"service/page.{part}", "text/css" if part == "css" else "text/javascript")


@router.get("/report.css")
async def style() -> Response:
    return _file("report/report.css", "text/css")


def _file(name: str, media_type: str) -> Response:
    content = files("kiteray").joinpath(name).read_bytes()
    return Response(content, media_type=media_type, headers={"Content-Security-Policy": POLICY})
