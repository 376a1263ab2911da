"""The route that verifies a connector, for as long as its caller listens."""

from aiohttp import web

from tailrace.app.routes import CONNECTOR, Route, connector_name, options_in_body, stream_lines
from tailrace.app.schemas import BOOLEAN, INTEGER, TEXT, Schema, record
from tailrace.service.connectors import Connectors
from tailrace.service.verify import Verifications

OPTIONS = Schema(
    "VerifyOptions",
    record(
        {
            "topic?": TEXT,
            "partition?": TEXT,
            "since?": TEXT,
            "until?": TEXT,
            "max-findings?": INTEGER,
            "call-function?": BOOLEAN,
        }
    ),
)


def routes(connectors: Connectors) -> list[Route]:
    verifications = Verifications(connectors)

    async def post_verify(request: web.Request) -> web.StreamResponse:
        options = await options_in_body(request, "verify")
        return await stream_lines(request, verifications.run(connector_name(request), options))

    summary = "Compare the source with the target"
    path = CONNECTOR + "/verify"
    return [Route("POST", path, post_verify, summary, body=OPTIONS, replies={200: "Lines"})]
