"""Who may call the API, and the address that a worker goes by."""

import hmac
import re
import socket
from contextlib import suppress
from typing import Literal
from urllib.parse import urlsplit

from aiohttp import BasicAuth, web

from tailrace.config.listeners import LOOPBACK, is_loopback
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal

#: Addresses that are the same on every machine, and so name no worker.
ANONYMOUS = (LOOPBACK, "localhost", "::1", "0.0.0.0", "::")
#: The console's files show nothing of the cluster, and it has to load before a sign-in.
NEEDS_NO_TOKEN = re.compile(r"/health/*|/console(/.*)?")
CONSOLE_HEADER = "X-Tailrace-Console"
Verdict = Literal["allowed", "unknown", "read-only"]
REFUSALS: dict[Verdict, str] = {
    "unknown": "Send the API token as 'Authorization: Bearer <token>'",
    "read-only": "This call needs TAILRACE_API_TOKEN: the read-only token does not allow it",
}


def require_token_off_loopback(host: str, token: str | None) -> None:
    if not token and not is_loopback(host):
        raise Fatal(f"set TAILRACE_API_TOKEN to listen on {host}, which other machines can reach")


def worker_address(settings: WorkerSettings, named: str, bound: str, port: int) -> str:
    """The host:port in a worker's id. `named` is Faust's --web-host option."""
    named, bound = ("" if host in ANONYMOUS else host for host in (named, bound))
    host = named or settings.advertised_host or bound or socket.gethostname()
    host = f"[{host.strip('[]')}]" if ":" in host else host
    return f"{host}:{settings.advertised_port or port}"


def admit(request: web.Request, settings: WorkerSettings, *, reads: bool) -> None:
    """Raise the reply that refuses a request.

    Without a token, the Host check stops a web page that has pointed its own name at loopback.
    The Origin check stops any other page from making a browser call the API.
    """
    try:
        host = urlsplit(f"//{request.host}").hostname or ""
        origin = urlsplit(request.headers.get("Origin", f"//{request.host}")).netloc
    except ValueError:
        raise web.HTTPBadRequest(text="The Host or Origin header is malformed") from None
    if not settings.api_token and not is_loopback(host):
        raise web.HTTPForbidden(text="Without TAILRACE_API_TOKEN, the Host must be loopback")
    if origin.lower() != request.host.lower():
        raise web.HTTPForbidden(text="Requests from other origins are not allowed")
    verdict = judge(request.headers.get("Authorization", ""), settings, reads=reads)
    if verdict == "unknown" and not NEEDS_NO_TOKEN.fullmatch(request.path):
        # At Basic, a browser would put its own password prompt over the console's.
        scheme = "Bearer" if CONSOLE_HEADER in request.headers else "Basic"
        challenge = {"WWW-Authenticate": f'{scheme} realm="tailrace"'}
        raise web.HTTPUnauthorized(text=REFUSALS[verdict], headers=challenge)
    if verdict == "read-only":
        raise web.HTTPForbidden(text=REFUSALS[verdict])


def judge(authorization: str, settings: WorkerSettings, *, reads: bool) -> Verdict:
    """Whether a call that only reads, or one that may not, can go on with this header.

    The token comes as a bearer token, or as the password of Basic, which is all that many Connect
    tools have.
    """
    scheme, _, offered = authorization.partition(" ")
    if scheme.lower() != "bearer":
        offered = ""
        with suppress(ValueError):
            offered = BasicAuth.decode(authorization, "utf-8").password
    if not settings.api_token or _is(offered, settings.api_token):
        return "allowed"
    if settings.api_read_token and _is(offered, settings.api_read_token):
        return "allowed" if reads else "read-only"
    return "unknown"


def is_read_only(authorization: str, settings: WorkerSettings) -> bool:
    return judge(authorization, settings, reads=False) != "allowed"


def access_of(authorization: str, settings: WorkerSettings) -> str:
    verdict = judge(authorization, settings, reads=False)
    return {"allowed": "full", "read-only": "read-only", "unknown": "none"}[verdict]


def _is(offered: str, token: str) -> bool:
    return hmac.compare_digest(offered.strip().encode(errors="replace"), token.encode())
