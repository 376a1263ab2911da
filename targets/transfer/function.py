"""Calling a transfer's function: over HTTP in Yandex's format, or as a plugin."""

import asyncio
import logging
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import aiohttp
import orjson

from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Transient
from tailrace.formats.functions import Function
from tailrace.targets.transfer.function_settings import FunctionSettings

#: About what a request takes for a record, beside its topic's name and its value.
ENVELOPE_BYTES = 270
MAX_REPLY_BYTES = 32 << 20
FIRST_PAUSE, LONGEST_PAUSE = 0.2, 10.0
FAILED = "ProcessingFailed"

logger = logging.getLogger(__name__)


class Given(NamedTuple):
    #: topic-partition
    shard: str
    offset: int
    timestamp: int
    value: bytes

    @property
    def size(self) -> int:
        return ENVELOPE_BYTES + len(self.shard) + len(self.value) * 4 // 3


class Failed:
    """The function could not process a record."""


#: A new value, or None for a dropped record.
Outcome = bytes | Failed | None
Call = Callable[[Sequence[Given]], Awaitable[list[Outcome]]]


class _BadCall(Exception):
    """Its message quotes nothing of the reply, which may hold records."""


@asynccontextmanager
async def open_function(settings: FunctionSettings) -> AsyncIterator[Call | None]:
    if settings.function_plugin:
        function, own = settings.bind_function()
        yield lambda records: asyncio.to_thread(_call_plugin, function, own, records)
    elif settings.function_url:
        tls = await asyncio.to_thread(settings.function_tls)
        headers = {"Content-Type": "application/json"}
        if settings.function_token:
            headers["Authorization"] = f"Bearer {settings.function_token}"
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            headers=headers,
            timeout=aiohttp.ClientTimeout(settings.timeout_seconds),
        ) as session:
            yield partial(_call_url, settings, session)
    else:
        yield None


def _call_plugin(function: Function, settings: object, records: Sequence[Given]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    faults = []
    for record in records:
        try:
            value = function.apply(settings, record.value)
        except (Transient, Fatal):
            raise
        except Exception as error:
            faults.append((type(error).__name__, record.shard, record.offset))
            outcomes.append(Failed())
            continue
        if not isinstance(value, bytes | None):
            raise Fatal(f"the function returned a {type(value).__name__}, not bytes or None")
        outcomes.append(value)
    if faults:
        logger.warning("the function raised %s for the record of %s at offset %d", *faults[0])
    return outcomes


async def _call_url(
    settings: FunctionSettings, session: aiohttp.ClientSession, records: Sequence[Given]
) -> list[Outcome]:
    body = await compute(_request, records)
    for attempt in range(settings.function_retries + 1):
        if attempt:
            await asyncio.sleep(min(FIRST_PAUSE * 2 ** (attempt - 1), LONGEST_PAUSE))
        try:
            reply = await _post(session, settings.function_url or "", body)
            return await compute(_outcomes, reply, len(records))
        except _BadCall as error:
            cause = str(error)
        except TimeoutError:
            cause = f"gave no answer in {settings.function_timeout}"
        except aiohttp.ClientError as error:
            # Its text may hold the URL, whose query may hold a secret.
            cause = f"cannot be reached ({type(error).__name__})"
    first = records[0]
    raise Transient(f"the function {cause}, for {first.shard} from offset {first.offset}")


async def _post(session: aiohttp.ClientSession, url: str, body: bytes) -> bytearray:
    async with session.post(url, data=body, allow_redirects=False) as response:
        if response.status // 100 != 2:
            note = ", and redirects are not followed" if response.status // 100 == 3 else ""
            raise _BadCall(f"answered with status {response.status}{note}")
        reply = bytearray()
        async for chunk in response.content.iter_any():
            reply += chunk
            if len(reply) > MAX_REPLY_BYTES:
                raise _BadCall(f"answered with over {MAX_REPLY_BYTES >> 20} MiB")
        return reply


def _request(records: Sequence[Given]) -> bytes:
    described = [
        {
            "kinesis": {
                "partitionKey": record.shard,
                "data": b64encode(record.value).decode(),
                "sequenceNumber": record.offset,
                "approximateArrivalTimestamp": max(record.timestamp, 0) // 1000,
            },
            "eventID": f"{record.offset}.0",
            "eventSource": "YDS",
            "eventName": "dt:yds:record",
            "eventVersion": "1.0",
            "invokeIdentityArn": "tm",
        }
        for record in records
    ]
    return orjson.dumps({"Records": described})


def _outcomes(reply: bytearray, count: int) -> list[Outcome]:
    try:
        records = orjson.loads(reply)["Records"]
        if len(records) != count:
            raise _BadCall(f"answered with {len(records)} records for {count}")
        return [_outcome(record) for record in records]
    except (ValueError, TypeError, KeyError):
        raise _BadCall(
            "did not answer with JSON Records, each with a result and, if Ok, base64 kinesis.data"
        ) from None


def _outcome(record: dict) -> Outcome:
    match record["result"]:
        case "Ok":
            return b64decode(record["kinesis"]["data"], validate=True)
        case "Dropped":
            return None
        case "ProcessingFailed":
            return Failed()
    raise _BadCall(f"gave a result other than Ok, Dropped or {FAILED}")
