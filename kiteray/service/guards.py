"""Who may ask, and how much they may send."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from fastapi import Request
from starlette.types import Message

from kiteray.service.config import token_digest
from kiteray.service.schemas import Refusal


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address((host or "").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def authorise(request: Request, expected_digest: str | None, token: str | None) -> None:
    """Refuse a request that lacks the token or, where there is no token, one that is not from localhost."""
    if expected_digest:
        if not hmac.compare_digest(token_digest(token or "") or "", expected_digest):
            raise Refusal(
                401, "Authorization", "send the service's token as a bearer token", {"WWW-Authenticate": "Bearer"}
            )
        return
    # Without a token, a web page in the operator's browser must not be able to use the service either.
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        is_local = is_loopback(urlsplit(f"//{host}").hostname) and origin in (None, f"http://{host}")
    except ValueError:
        is_local = False
    if not is_local:
        raise Refusal(403, "Host", "without KITERAY_TOKEN the service answers only to localhost")


def limited(request: Request, most_bytes: int, field: str) -> Request:
    """Wrap a request so that its body is refused as soon as it is known to be too long."""
    too_long = Refusal(413, field, f"the request is larger than the limit of {most_bytes:,} bytes")
    declared, received = request.headers.get("content-length", ""), 0
    if declared.isdigit() and int(declared) > most_bytes:
        raise too_long

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > most_bytes:
            raise too_long
        return message

    return Request(request.scope, receive)
