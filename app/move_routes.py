"""The routes that `tailrace import` and `tailrace cutover` call. No worker calls Connect."""

from typing import Annotated, Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tailrace.app.routes import CONNECTOR, DONE, Route, connector_name, json_reply
from tailrace.app.schemas import Schema
from tailrace.config.files import flatten, without_nulls
from tailrace.core.errors import InvalidConfig
from tailrace.service import moving_drain
from tailrace.service.connectors import Connectors
from tailrace.service.moving_import import Twin, import_connector
from tailrace.service.moving_steps import Steps
from tailrace.tables.cluster import Cluster


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _FromConnect(_Body):
    #: It is stored and shown, so it may hold no credentials.
    url: Annotated[str, Field(pattern=r"^https?://[^\s@?#]+$", max_length=2000)]


class Heading(_FromConnect):
    runs_there: bool


class Starting(_Body):
    offsets: str | None = None


class Original(_FromConnect):
    config: dict[str, str | None]
    kafka_cluster_id: str | None = None

    @property
    def twin(self) -> Twin:
        return Twin(self.url, without_nulls(flatten(self.config)), self.kafka_cluster_id)


class Checking(Original):
    validates: bool = True


class Importing(Original):
    worker: dict[str, str] | None = None
    dry_run: bool = False


B = TypeVar("B", bound=_Body)


async def _read(request: web.Request, model: type[B]) -> B:
    if request.query:
        raise web.HTTPBadRequest(text="this route takes its options in the body")
    try:
        return model.model_validate_json(await request.read())
    except ValidationError as error:
        problems = {".".join(map(str, e["loc"])) or "body": e["msg"] for e in error.errors()}
        raise InvalidConfig(problems) from None


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    def steps(request: web.Request) -> Steps:
        return Steps(cluster, connectors, connector_name(request))

    async def copy(request: web.Request) -> web.Response:
        name, body = connector_name(request), await _read(request, Importing)
        return json_reply(
            await import_connector(
                cluster, connectors, name, body.twin, body.worker, dry_run=body.dry_run
            )
        )

    async def standing(request: web.Request) -> web.Response:
        return json_reply(await steps(request).standing())

    async def check(request: web.Request) -> web.Response:
        body = await _read(request, Checking)
        return json_reply(await steps(request).check(body.twin, validates=body.validates))

    async def arrive(request: web.Request) -> web.Response:
        body = await _read(request, Heading)
        await steps(request).arrive(body.url, runs_there=body.runs_there)
        return web.Response(status=204)

    async def start(request: web.Request) -> web.Response:
        await steps(request).start((await _read(request, Starting)).offsets)
        return web.Response(status=204)

    async def leave(request: web.Request) -> web.Response:
        body = await _read(request, Heading)
        await steps(request).leave(body.url, runs_there=body.runs_there)
        return web.Response(status=204)

    async def release(request: web.Request) -> web.Response:
        return json_reply({"warnings": await steps(request).release()})

    async def left(request: web.Request) -> web.Response:
        await steps(request).left()
        return web.Response(status=204)

    def look(name: str, at: Any, summary: str) -> Route:
        async def handler(request: web.Request) -> web.Response:
            return json_reply(await at(connectors, connector_name(request)))

        return Route("GET", f"{path}/{name}", handler, summary)

    def step(handler: Any, summary: str, model: type[_Body] | None = None, **more: Any) -> Route:
        body = _schema(model) if model else None
        return Route("POST", f"{path}/{handler.__name__}", handler, summary, body=body, **more)

    path = CONNECTOR + "/cutover"
    return [
        Route("PUT", CONNECTOR + "/import", copy, "Copy from Connect", body=_schema(Importing)),
        Route("GET", path, standing, "Say where a connector came from, and which side has it"),
        look("connect-drain", moving_drain.connect_drain, "Say whether Connect has drained"),
        look("own-drain", moving_drain.own_drain, "Say whether Tailrace has drained"),
        look("own-start", moving_drain.own_start, "Say whether Tailrace has begun"),
        step(check, "List what stands in the way of a cutover", Checking),
        step(arrive, "Note that a cutover begins", Heading, replies=DONE),
        step(start, "Go on from Connect, which has drained", Starting, replies=DONE),
        step(leave, "Note that the way back begins, and stop", Heading, replies=DONE),
        step(release, "Give up the positions that Connect now has"),
        step(left, "Note that Connect has the connector again", replies=DONE),
    ]


def _schema(model: type[_Body]) -> Schema:
    return Schema(model.__name__, model.model_json_schema())
