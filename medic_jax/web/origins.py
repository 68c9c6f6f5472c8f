"""Keeps the pages of other sites from using the server through a visitor's browser."""

import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from medic_jax.runtime.addresses import is_loopback
from medic_jax.web.refusals import Refusal

_LOCAL_ONLY = "This server answers only to localhost. Start it with --host."
_OTHER_SITE = "This server takes no request from a page of another site. Use its own, or a program."


def guard(app: ASGIApp, local_only: bool) -> ASGIApp:
    """It is plain ASGI, because `app.middleware` would delay the news that a client has left."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            # In DNS rebinding, another site points its own name at this machine.
            if local_only and not is_loopback(_host_name(headers)):
                answer = Refusal(400, _LOCAL_ONLY).response()
            elif scope["method"] == "POST" and _is_from_another_site(headers):
                answer = Refusal(403, _OTHER_SITE).response()
        await answer(scope, receive, send)

    return guarded


def _host_name(headers: Headers) -> str:
    """Starlette's `Request.url` would put the server's own address in place of an odd name."""
    return re.sub(r":\d*$", "", headers.get("host", "localhost")).strip("[]").lower()


def _is_from_another_site(headers: Headers) -> bool:
    """A browser names the page's origin in every POST, and other programs name none.

    A proxy may have rewritten `Host`. Then either the browser vouches for the page, as it does over
    HTTPS, or our page sends a header that other sites could add only if we allowed CORS.
    """
    return not (
        "origin" not in headers
        or headers["origin"].partition("://")[2] == headers.get("host")
        or headers.get("sec-fetch-site") == "same-origin"
        or "medic-page" in headers
    )
