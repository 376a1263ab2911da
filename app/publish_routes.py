"""The route that takes records for a `publish` connector."""

from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name, json_reply
from tailrace.app.schemas import INTEGER, OBJECT, TEXT, Schema, either, list_of, record
from tailrace.service.connectors import Connectors
from tailrace.service.posting import Posting, Unclear
from tailrace.tables.cluster import Cluster

_FAILURE = record({"line": INTEGER, "reason": TEXT})
RECORDS = Schema("Records", either(OBJECT, list_of(OBJECT)))
PUBLISHED = Schema(
    "Published", record({"published": INTEGER, "failed": INTEGER, "failures": list_of(_FAILURE)})
)


def routes(cluster: Cluster, connectors: Connectors) -> list[Route]:
    posting = Posting(cluster, connectors)

    async def post(request: web.Request) -> web.Response:
        sent = await request.read(), request.content_type, request.charset
        try:
            reply, is_refused = await posting.post(connector_name(request), *sent)
        except Unclear as error:
            raise web.HTTPGatewayTimeout(text=str(error)) from None
        return json_reply(reply, 422 if is_refused else 200)

    replies = {200: PUBLISHED, 422: PUBLISHED}
    path = CONNECTOR + "/records"
    return [Route("POST", path, post, "Publish records", body=RECORDS, replies=replies)]
