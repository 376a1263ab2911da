"""What stands before every route: access, readiness, and errors in the caller's format."""

import logging
import re
from collections.abc import Sequence

from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.app.access import admit
from tailrace.app.routes import Dialect, Route, json_reply
from tailrace.config.files import MAX_CONFIG_BYTES
from tailrace.core.errors import InvalidConfig, TailraceError, Transient
from tailrace.service.connectors import Conflict, Connectors, Forbidden, NotFound
from tailrace.service.health import Health
from tailrace.tables.cluster import Cluster

ERROR_CODES = {InvalidConfig: 400, Forbidden: 403, NotFound: 404, Conflict: 409, Transient: 503}
#: These are answered without the cluster's tables.
ALWAYS_READY = re.compile(
    r"/|/health|/metrics|/openapi.json|/admin/.*|/console.*|/connector-plugins(.*config)?"
)

log = logging.getLogger(__name__)


def _connect_error(status: int, message: str, _: Exception) -> web.Response:
    return json_reply({"error_code": status, "message": message}, status)


def _explain(request: web.Request, error: Exception) -> tuple[int, str]:
    if isinstance(error, web.HTTPException):
        return error.status, error.text or error.reason
    if isinstance(error, TailraceError):
        codes = (code for kind, code in ERROR_CODES.items() if isinstance(error, kind))
        return next(codes, 500), str(error)
    if isinstance(error, web.RequestPayloadError):
        return 400, "The body cannot be read: check its Content-Encoding and length"
    log.error("%s %s failed", request.method, request.rel_url.raw_path, exc_info=error)
    return 500, f"{type(error).__name__}; the worker's log has the details"


def _is_browser_at_root(request: web.Request) -> bool:
    """Accept alone does not tell: Java's HTTP client asks for text/html first."""
    return (
        (request.method, request.path) == ("GET", "/")
        and "text/html" in request.headers.get("Accept", "")
        and "Upgrade-Insecure-Requests" in request.headers
    )


class Guard:
    def __init__(self, cluster: Cluster, connectors: Connectors, health: Health) -> None:
        self._cluster = cluster
        self._connectors = connectors
        self._health = health
        self._routes: dict[object, Route] = {}
        self._dialects: Sequence[Dialect] = ()

    def application(self, routes: Sequence[Route], dialects: Sequence[Dialect]) -> web.Application:
        self._dialects = dialects
        application = web.Application(middlewares=[self._guard], client_max_size=MAX_CONFIG_BYTES)
        for given in (*routes, *(route for dialect in dialects for route in dialect.routes)):
            route = Route(*given)
            for path in dict.fromkeys((route.path, route.path.rstrip("/") + "/")):
                resource = application.router.add_resource(path)
                for method in ("GET", "HEAD") if route.method == "GET" else (route.method,):
                    self._routes[resource.add_route(method, route.handler)] = route
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if _is_browser_at_root(request):
            return web.Response(status=302, headers={"Location": "console/"})
        try:
            await self._prepare(request)
            return await handler(request)
        except Exception as error:
            formats = (d.error for d in self._dialects if request.path.startswith(d.prefixes))
            status, message = _explain(request, error)
            message = message.encode(errors="replace").decode()
            response = next(formats, _connect_error)(status, message, error)
            if isinstance(error, web.HTTPException):
                for header in {"Allow", "WWW-Authenticate"}.intersection(error.headers):
                    response.headers[header] = error.headers[header]
            return response

    async def _prepare(self, request: web.Request) -> None:
        route = self._routes.get(request.match_info.route)
        admit(request, self._cluster.settings, reads=route is None or route.only_reads)
        limit = route.max_bytes if route else MAX_CONFIG_BYTES
        if (request.content_length or 0) > limit:
            raise web.HTTPRequestEntityTooLarge(limit, request.content_length or 0)
        if route and not ALWAYS_READY.fullmatch(route.path):
            await self.require_ready(refresh=request.method == "GET")

    async def require_ready(self, *, refresh: bool) -> None:
        if self._health.state == "starting" or not self._cluster.workers:
            raise Transient(self._health.message)
        if refresh and self._health.state == "healthy":
            await self._connectors.refresh()
