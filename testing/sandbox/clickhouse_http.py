"""The part of ClickHouse's HTTP interface that clickhouse-connect uses, in front of chdb.

The engine runs every statement. This module stands in for the login, for the rule of one running
query for each id, and for the transport of inserted and external data, which go through files.
"""

import asyncio
import base64
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Any

import chdb
from aiohttp import web

from tailrace.targets.clickhouse.server import literal, quoted
from tailrace.testing.sandbox.stand_in import USER, Launch

_DATA = "data"
_NOT_SETTINGS = {"query", "query_id", "database", "wait_end_of_query", "client_protocol_version"}
_INSERT = re.compile(rb"\s*(INSERT INTO .*?)\s+FORMAT (\w+)(?:\n|$)", re.DOTALL)
_FORMAT = re.compile(r"\sFORMAT (\w+)\s*$")
#: Where the data begins at the latest.
_MAX_QUERY_BYTES = 256 << 10


class Interface:
    def __init__(self, secret: str) -> None:
        self._login = "Basic " + base64.b64encode(f"{USER}:{secret}".encode()).decode()
        self._running: set[str] = set()
        # The engine lives as long as any connection does.
        self._engine = chdb.connect(_DATA)

    async def answer(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != self._login:
            return _refusal("Code: 516. DB::Exception: Login failed. (AUTHENTICATION_FAILED)", 403)
        try:
            with self._holding(request.query.get("query_id")), ExitStack() as files:
                statements = await _statements(request, files)
                return web.Response(body=await asyncio.to_thread(_run, request.query, statements))
        except RuntimeError as error:
            return _refusal(str(error), 500)

    @contextmanager
    def _holding(self, query_id: str | None) -> Iterator[None]:
        if query_id in self._running:
            raise RuntimeError(
                f"Code: 216. DB::Exception: Query with id = {query_id} is already running. "
                "(QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING)"
            )
        held = {query_id} if query_id else set()
        self._running |= held
        try:
            yield
        finally:
            self._running -= held


async def _statements(request: web.Request, files: ExitStack) -> list[str]:
    def new_file() -> IO[bytes]:
        return files.enter_context(tempfile.NamedTemporaryFile(buffering=0, dir=Path.cwd()))

    given = request.query
    if request.content_type == "multipart/form-data":
        tables = []
        async for part in await request.multipart():
            external: Any = part
            (file := new_file()).write(await external.read())
            details = (given[f"{external.name}_{what}"] for what in ("format", "structure"))
            source = ", ".join(map(literal, (file.name, *details)))
            tables.append(
                f"CREATE TEMPORARY TABLE {quoted(external.name)} AS SELECT * FROM file({source})"
            )
        return [*tables, given["query"]]
    text = given["query"].encode() + b"\n" if "query" in given else b""
    while len(text) < _MAX_QUERY_BYTES and (chunk := await request.content.readany()):
        text += chunk
    if not (insert := _INSERT.match(text)):
        return [text.decode()]
    (file := new_file()).write(text[insert.end() :])
    async with asyncio.timeout(30):
        async for chunk in request.content.iter_any():
            file.write(chunk)
    statement, form, path = insert[1].decode(), insert[2].decode(), literal(file.name)
    if " FROM input(" in statement:
        return [statement.replace(" FROM input(", f" FROM file({path}, {form}, ")]
    return [f"{statement} FROM INFILE {path} FORMAT {form}"]


def _run(parameters: Mapping[str, str], statements: list[str]) -> bytes:
    settings = [
        f"{name} = {literal(value)}"
        for name, value in parameters.items()
        if name not in _NOT_SETTINGS and not name.endswith(("_format", "_structure"))
    ]
    setup = [f"USE {quoted(parameters.get('database', 'default'))}"]
    setup += [f"SET {', '.join(settings)}"] if settings else []
    with closing(chdb.connect(_DATA)) as session:
        for statement in setup + statements[:-1]:
            session.query(statement)
        form = _FORMAT.search(statements[-1])
        return session.query(statements[-1], form[1] if form else "TabSeparated").bytes()


def _refusal(text: str, status: int) -> web.Response:
    code = re.search(r"Code: (\d+)", text)
    headers = {"X-ClickHouse-Exception-Code": code[1] if code else "1001"}
    return web.Response(status=status, text=text, headers=headers)


if __name__ == "__main__":
    launch = Launch.read()
    app = web.Application(client_max_size=1 << 30)
    app.router.add_route("*", "/", Interface(launch.secret).answer)
    launch.serve(app)
