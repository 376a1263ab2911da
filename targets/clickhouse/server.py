"""Requests to one ClickHouse server, with Arrow both ways, and what its errors mean."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

import aiohttp
import pyarrow as pa
from clickhouse_connect.driver.asyncclient import AsyncClient
from clickhouse_connect.driver.exceptions import Error, ProgrammingError
from clickhouse_connect.driver.external import ExternalData
from yarl import URL

from tailrace.config.tls import TRUST_TEXT, ssl_context
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Fenced, Rejected, Transient
from tailrace.targets.clickhouse.types import wire_type

if TYPE_CHECKING:
    from tailrace.targets.clickhouse.settings import ClickHouseSettings

#: What a query throws if its task has lost a partition.
FENCE = "tailrace: fenced"
GIVEN = "__tailrace_given"
_THROWN, _ID_IN_USE = 395, 216
#: A constraint, or a value that an expression of the table or of a view cannot take.
_BAD_ROWS = {6, 27, 38, 41, 69, 70, 72, 131, 153, 321, 349, _THROWN, 407, 469, 691}
#: The login, rights, and a database or a statement that the server does not know.
_NEEDS_A_PERSON = {36, 43, 44, 46, 48, 50, 53, 62, 81, 115, 164, 192, 193, 194, 195, 452, 497, 516}
_CHUNK_BYTES = 1 << 20

#: Whatever the user's profile says, an insert is whole and visible when it is acknowledged.
_SETTINGS = {
    "async_insert": 0,
    "insert_null_as_default": 1,
    # A table that drops repeated blocks must not drop a change that is applied again.
    "insert_deduplicate": 0,
    "max_partitions_per_insert_block": 0,
    # A lookup needs the versions of deleted rows.
    "final": 0,
    "transform_null_in": 1,
    "use_query_cache": 0,
    "wait_end_of_query": 1,
    "output_format_arrow_string_as_string": 0,
    "output_format_arrow_low_cardinality_as_dictionary": 0,
}


class StillRunning(Transient):
    """Another query has the same id."""


def quoted(name: str, quote: str = "`") -> str:
    escaped = name.replace("\\", "\\\\").replace(quote, "\\" + quote).replace("\0", "\\0")
    return quote + escaped + quote


def literal(text: str) -> str:
    return quoted(text, "'")


class Server:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def run(self, statement: str, query_id: str | None = None) -> None:
        with _translated():
            settings = {"query_id": query_id} if query_id else None
            await self._client.raw_query(statement, settings=settings)

    async def select(self, query: str, given: pa.RecordBatch | None = None) -> pa.Table:
        """The query may read `given` as the table `GIVEN`. Strings come back as binary."""
        external = None
        if given is not None:
            data = (await compute(_encoded, given)).to_pybytes()
            external = ExternalData(None, GIVEN, data, "ArrowStream", None, _structure(given))
        with _translated():
            answer = await self._client.raw_query(query, fmt="Arrow", external_data=external)
        return await compute(lambda: pa.ipc.open_file(answer).read_all())

    async def stream(self, query: str) -> AsyncGenerator[pa.RecordBatch, None]:
        with _translated():
            async with await self._client.query_arrow_stream(query) as blocks:
                async for block in blocks:
                    yield block

    async def insert(
        self, table: str, columns: Mapping[str, pa.Array], condition: str, query_id: str
    ) -> None:
        """One attempt. The server checks `condition` after it has taken `query_id`."""
        rows = pa.record_batch({f"c{n}": array for n, array in enumerate(columns.values())})
        statement = (
            f"INSERT INTO {quoted(table)} ({', '.join(map(quoted, columns))}) SELECT * "
            f"FROM input({literal(_structure(rows))}) WHERE {condition} FORMAT ArrowStream\n"
        )
        data = memoryview(await compute(_encoded, rows))

        # The driver would send a body of bytes again after a broken connection.
        async def body() -> AsyncIterator[Any]:
            yield statement.encode()
            for start in range(0, len(data), _CHUNK_BYTES):
                yield data[start : start + _CHUNK_BYTES]

        with _translated():
            await self._client.raw_insert(insert_block=body(), settings={"query_id": query_id})


@asynccontextmanager
async def connect(settings: "ClickHouseSettings") -> AsyncIterator[Server]:
    url = URL(settings.url)
    client = await asyncio.to_thread(
        AsyncClient,
        url.scheme,
        url.host or "",
        url.port or 0,
        username=settings.user,
        password=settings.password,
        database=settings.database,
        proxy_path=url.path.strip("/"),
        compress=False,
        client_name="tailrace",
        send_receive_timeout=120,
        query_retries=0,
        settings=dict(_SETTINGS),
        autogenerate_session_id=False,
    )
    # The driver would take a proxy from the worker's environment.
    client._backend.proxy_url = None
    if settings.tls_ca:
        # The driver takes authorities only from a file, and then trusts the system's too.
        context = await asyncio.to_thread(ssl_context, {TRUST_TEXT: settings.tls_ca})
        client._backend.connector_kwargs["ssl"] = client._backend.ssl_context = context
    try:
        with _translated():
            await client._initialize()
        yield Server(client)
    finally:
        await client.close()


def _structure(rows: pa.RecordBatch) -> str:
    return ", ".join(f"{field.name} {wire_type(field.type)}" for field in rows.schema)


def _encoded(rows: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_batch(rows)
    return sink.getvalue()


@contextmanager
def _translated() -> Iterator[None]:
    """The server's own text may quote values, so only the name of its error is passed on."""
    try:
        yield
    except ProgrammingError as error:
        # Such as a setting that the user may not change.
        raise Fatal(f"ClickHouse's driver refuses a request: {error}") from None
    except Error as error:
        if error.code is None:
            cause = type(error.__cause__ or error).__name__
            raise Transient(f"ClickHouse cannot be reached at target.url ({cause})") from None
        message = f"ClickHouse answered {error.name or 'with an error'} (code {error.code})"
        if error.code == _THROWN and f"Exception: {FENCE}" in str(error):
            raise Fenced("another task has claimed a partition in ClickHouse") from None
        if error.code == _ID_IN_USE:
            raise StillRunning("an earlier owner's insert is still running in ClickHouse") from None
        if error.code in _BAD_ROWS:
            raise Rejected([], message) from None
        if error.code in _NEEDS_A_PERSON:
            raise Fatal(f"{message}: check target.database, the login and its rights") from None
        raise Transient(message) from None
    except (aiohttp.ClientError, OSError) as error:
        raise Transient(f"ClickHouse did not answer ({type(error).__name__})") from None
