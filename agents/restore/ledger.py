"""What Kafka remembers of the restores into one topic: whose turn it is, and how far each came."""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from tailrace.agents import stored
from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.core.errors import Fatal
from tailrace.wire import log
from tailrace.wire.cluster import Cluster
from tailrace.wire.produce import Producer
from tailrace.wire.topics import ensure_own_topic

RESTORES_TOPIC = f"{INTERNAL_PREFIX}restores"


class Mark(NamedTuple):
    """How far one partition is restored."""

    #: The next source offset.
    offset: int = 0
    written: int = 0
    #: The records of the row groups that start before `offset`, by which late files are noticed.
    passed: int = 0
    #: The target's topic id, and its offset after the last record written.
    target_id: str = ""
    target_offset: int = 0


class Ledger:
    """A restore claims its target before it fences others, so that they can tell why they failed.

    The claim only settles who gives up. The transactional id is what keeps records single.
    """

    def __init__(self, target: str, identity: Sequence[object]) -> None:
        self._target = target
        self._identity = identity
        self._claim_key = orjson.dumps(["claim", target])
        self._token: str | None = None

    async def claim(self, cluster: Cluster) -> None:
        """Take the target over, or on later calls raise if another restore has done so."""
        await ensure_own_topic(cluster, RESTORES_TOPIC, log.COMPACTED)
        if self._token:
            await self.read(cluster, ())
        else:
            token = secrets.token_hex(8)
            claim = self._claim_key, stored.encode(token=token)
            await log.write(cluster, RESTORES_TOPIC, [claim])
            self._token = token

    async def read(self, cluster: Cluster, partitions: Sequence[int]) -> dict[int, Mark]:
        keys = {self._key(partition): partition for partition in partitions}
        newest: dict[bytes, bytes] = {}
        async for pairs in log.read_all(cluster, RESTORES_TOPIC):
            newest |= {key: value for key, value in pairs if key in keys or key == self._claim_key}
        found = {key: _decode(value) for key, value in newest.items() if value}
        if found.pop(self._claim_key, {}).get("token", self._token) != self._token:
            raise Fatal(f"another restore into topic {self._target} has taken over")
        return {keys[key]: Mark(*map(at.get, Mark._fields)) for key, at in found.items()}

    async def commit(self, producer: Producer, marks: dict[int, Mark]) -> None:
        """With all that the producer has written, which must be flushed."""
        assert producer.transaction
        pairs = [(self._key(at), stored.encode(**mark._asdict())) for at, mark in marks.items()]
        await log.append(producer.send, RESTORES_TOPIC, pairs)
        await producer.flush()
        await producer.transaction.commit()

    def _key(self, partition: int) -> bytes:
        return orjson.dumps(["mark", self._target, partition, *self._identity])


def _decode(value: bytes) -> Any:
    return stored.decode(f"a record of {RESTORES_TOPIC}", value)
