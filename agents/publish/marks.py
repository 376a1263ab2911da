"""How far each followed file is published. It is kept in Kafka, and commits with the records."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import orjson

from tailrace.agents import stored
from tailrace.agents.publish.sending import TRANSACTIONAL_PREFIX
from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.targets.publish.settings import SourceSettings
from tailrace.targets.publish.tail import Mark
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.publishing import Publisher, publisher
from tailrace.wire.topics import ensure_own_topic

FILES_TOPIC = f"{INTERNAL_PREFIX}files"
_KNOWN = [name for name in Mark._fields if name != "unknown"]


@asynccontextmanager
async def sole_writer(cluster: Cluster, settings: SourceSettings) -> AsyncIterator[Publisher]:
    """It fences whoever wrote for the connector before, so marks that are read inside hold."""
    await ensure_own_topic(cluster, FILES_TOPIC, log.COMPACTED)
    name = f"{TRANSACTIONAL_PREFIX}file-{settings.name}"
    async with publisher(cluster, name, settings.patience, atomic=True) as producer:
        yield producer


async def read_marks(cluster: Cluster, connector: str) -> dict[str, Mark]:
    """By file, as the config spelt it."""
    if FILES_TOPIC not in await cluster.refresh([FILES_TOPIC]):
        return {}
    own = orjson.dumps([connector])[:-1] + b","
    newest: dict[bytes, bytes] = {}
    async for pairs in log.read_all(cluster, FILES_TOPIC):
        newest |= {key: value for key, value in pairs if key.startswith(own)}
    return {
        orjson.loads(key)[1]: _mark(stored.decode(f"a record of {FILES_TOPIC}", value))
        for key, value in newest.items()
        if value
    }


async def commit_marks(
    producer: Publisher, connector: str, marks: Mapping[str, Mark | None]
) -> None:
    """With all that the producer has sent. None forgets a file."""
    pairs: Any = [
        (orjson.dumps([connector, file]), mark and stored.encode(**_fields(mark)))
        for file, mark in marks.items()
    ]
    await log.append(producer.send, FILES_TOPIC, pairs)
    await producer.commit()


def _fields(mark: Mark) -> dict[str, Any]:
    inner = {"others": [*map(_fields, mark.others)], "left": mark.left and _fields(mark.left)}
    return {name: getattr(mark, name) for name in _KNOWN} | inner | dict(mark.unknown)


def _mark(fields: Mapping[str, Any]) -> Mark:
    mark = Mark(*(fields[name] for name in _KNOWN))
    mark = mark._replace(unknown=tuple(stored.others(fields, _KNOWN).items()))
    left = fields["left"] and _mark(fields["left"])
    return mark._replace(others=tuple(map(_mark, fields["others"])), left=left)
