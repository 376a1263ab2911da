"""A Kafka cluster as one client sees it: connections, metadata and coordinators."""

import asyncio
import re
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from tailrace.config.clients import Client
from tailrace.config.renewal import RenewingContext
from tailrace.config.sasl import Password
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, InvalidConfig, Transient
from tailrace.core.positions import TopicPartition
from tailrace.wire import apis
from tailrace.wire.codes import COORDINATOR_BUSY, Code, Refused, check, failure
from tailrace.wire.connection import Connection
from tailrace.wire.metadata import METADATA, Listing, Topic
from tailrace.wire.prefix import Prefix
from tailrace.wire.schema import Api

#: How long a request is repeated, through an election for instance, before its task hears of it.
PATIENCE = 5.0
_MISSING = (Code.UNKNOWN_TOPIC_OR_PARTITION, Code.LEADER_NOT_AVAILABLE)


class Cluster:
    def __init__(self, client: Client, default_client_id: str, lenient: bool = False) -> None:
        """To a `lenient` one, a topic that it may not describe is missing, and no error."""
        self.denied: set[str] = set()
        self._lenient = lenient
        self.id: str | None = None
        self.brokers: dict[int, str] = {}
        self.controller = -1
        self.topics: dict[str, Topic] = {}
        self.prefix = Prefix(client.prefix)
        self.client = client
        self._client_id = client.id or default_client_id
        self._tls: ssl.SSLContext | None = None
        self._last_good: str | None = None
        #: Of all topics. It is shared for as long as someone holds it.
        self._listing: Listing | None = None
        self._connections: dict[tuple[str, object], Connection] = {}
        self._opening: dict[tuple[str, object], asyncio.Lock] = defaultdict(asyncio.Lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._connections.values():
            connection.close()

    def sibling(self, default_client_id: str) -> "Cluster":
        """With connections of its own, and what this one has learnt of how to connect."""
        other = Cluster(self.client, default_client_id)
        other.brokers, other._tls, other._last_good = self.brokers, self._tls, self._last_good
        return other

    @property
    def address(self) -> str:
        return self.client.bootstrap[0]

    @property
    def user(self) -> str:
        """Who the brokers take this client for, as far as it can tell."""
        if isinstance(login := self.client.login, Password):
            return login.username
        return "PRINCIPAL" if login or self.client.tls is not None else "ANONYMOUS"

    async def connect(self, address: str, lane: object = None) -> Connection:
        """A broker answers a connection's requests in turn, so slow ones get their own lane."""
        key = (address, lane)
        async with self._opening[key]:
            if key not in self._connections or self._connections[key].closed:
                self._connections[key] = await self._open(address)
        return self._connections[key]

    async def _open(self, address: str) -> Connection:
        if self.client.tls is not None and not self._tls:
            try:
                self._tls = await asyncio.to_thread(RenewingContext, lambda: self.client.tls or {})
            except InvalidConfig as error:
                raise Refused(str(error)) from None
        connection = Connection(address, self.client, self._client_id, self.prefix)
        await connection.open(self._tls)
        return connection

    def hang_up(self, address: str, lane: object) -> None:
        if connection := self._connections.get((address, lane)):
            connection.close()

    def close_lane(self, lane: object) -> None:
        for key in [key for key in self._opening if key[1] is lane]:
            del self._opening[key]
            if key in self._connections:
                self._connections.pop(key).close()

    async def any_broker(self) -> Connection:
        known = filter(None, [self._last_good, *self.brokers.values(), *self.client.bootstrap])
        # A frozen broker's other connections still look open, and each would cost a timeout.
        silent = {old.address for old in self._connections.values() if old.timed_out}
        errors = []
        for address in sorted(dict.fromkeys(known), key=silent.__contains__):
            try:
                connection = await self.connect(address)
            except Transient as error:
                errors.append(error)
            else:
                self._last_good = address
                return connection
        cause = next((error for error in errors if isinstance(error, Refused)), errors[-1])
        # Credentials that have never worked are wrong. Those that have are tried again.
        raise Fatal(str(cause)) if isinstance(cause, Refused) and not self._last_good else cause

    async def refresh(
        self, names: Iterable[str] | None = None, *, rights: bool = False
    ) -> dict[str, Topic]:
        """Those of the named topics that exist, or all topics."""
        connection = await self.any_broker()
        wanted = None if names is None else [{"name": name} for name in set(names)]
        frame = await connection.send(METADATA, {"topics": wanted, "topic_rights": rights})
        response = await compute(connection.decode, METADATA, frame)
        if names is None:
            self._listing = response.topics
        self.id, self.controller = response.cluster_id, response.controller
        self.brokers = {broker.node: f"{broker.host}:{broker.port}" for broker in response.brokers}
        found = {}
        for full, error, topic in response.topics.entries:
            if (name := self.prefix.decode_topic(full)) is None:
                continue
            self.denied.discard(name)
            if error == Code.TOPIC_AUTHORIZATION_FAILED and self._lenient:
                self.denied.add(name)
            if error in _MISSING or name in self.denied:
                self.topics.pop(name, None)
                continue
            check(error, f"describe topic {name}")
            found[name] = topic
        self.topics |= found
        return found

    async def find(
        self, patterns: Sequence[re.Pattern[str]], is_allowed: Callable[[str], bool] = bool
    ) -> dict[str, Topic]:
        """The topics that match, spelt as their patterns spell them."""
        listed = await self.refresh()
        matched = (self.prefix.matching(name, patterns) for name in listed)
        names = [name for name in matched if name and is_allowed(name)]
        if all(name in listed for name in names):
            return {name: listed[name] for name in names}
        return await self.refresh(names)

    def leader(self, tp: TopicPartition) -> str | None:
        """The address of a partition's leader, as of the last refresh."""
        topic = self.topics.get(tp.topic)
        leader = topic.leaders.get(tp.partition) if topic else None
        return self.brokers.get(leader.node) if leader else None

    def leader_epoch(self, tp: TopicPartition) -> int:
        return self.topics[tp.topic].leaders[tp.partition].epoch if self.knows(tp) else -1

    def why_offline(self, tp: TopicPartition) -> str:
        if tp.topic in self.denied:
            return f"there is no right to describe topic {tp.topic}"
        return f"{tp} has no leader" if self.knows(tp) else f"{tp} does not exist"

    def knows(self, tp: TopicPartition) -> bool:
        return tp.topic in self.topics and tp.partition in self.topics[tp.topic].leaders

    async def await_leaders(self, partitions: Iterable[TopicPartition]) -> None:
        await self.await_partitions(partitions, self.leader)

    async def await_partitions(
        self, partitions: Iterable[TopicPartition], is_ready: Callable[[TopicPartition], object]
    ) -> dict[str, Topic]:
        """Their topics, once they are ready. New partitions take a moment to be known."""
        partitions = list(partitions)
        async for _ in attempts():
            topics = await self.refresh(tp.topic for tp in partitions)
            missing = [tp for tp in partitions if not is_ready(tp)]
            if not missing:
                return topics
        raise Transient(self.why_offline(missing[0]))


class Coordinator:
    """The broker that serves a group or a transactional id, wherever it moves."""

    GROUP, TRANSACTION = 0, 1

    def __init__(self, cluster: Cluster, kind: int, key: str) -> None:
        self._cluster = cluster
        self._request = {"kind": kind, "key": key}
        self._address: str | None = None

    async def call(
        self, api: Api, request: Mapping[str, Any], timeout: float | None = None
    ) -> tuple[int, Any]:
        """The response's first error code, or 0, and the response. A busy broker is asked again."""
        async for _ in attempts():
            code, response = await self.call_once(api, request, timeout)
            if code not in COORDINATOR_BUSY:
                break
        return code, response

    async def call_once(
        self, api: Api, request: Mapping[str, Any], timeout: float | None = None
    ) -> tuple[int, Any]:
        if self._address:
            try:
                await self._cluster.connect(self._address, self)
            except Transient:  # It may have died long ago, and have a successor.
                self._address = None
        if self._address is None:
            broker = await self._cluster.any_broker()
            found = await broker.call(apis.FIND_COORDINATOR, self._request)
            if found.error:
                return found.error, None
            self._address = f"{found.host}:{found.port}"
        try:
            connection = await self._cluster.connect(self._address, self)
            response = await connection.call(api, request, timeout)
        except Transient:
            self._address = None
            raise
        codes = [getattr(response, "error", 0)]
        codes += [part.error for _, part in by_partition(getattr(response, "topics", ()))]
        codes += [each.error for each in getattr(response, "transactions", ())]
        code = next((c for c in codes if c not in (0, Code.OPERATION_NOT_ATTEMPTED)), max(codes))
        if code in (Code.NOT_COORDINATOR, Code.COORDINATOR_NOT_AVAILABLE):
            self._address = None
        return code, response

    async def require(self, api: Api, request: Mapping[str, Any], doing: str) -> Any:
        code, response = await self.call(api, request)
        if code:
            raise failure(code, doing)
        return response

    def close(self) -> None:
        self._cluster.close_lane(self)


async def attempts(patience: float = PATIENCE) -> AsyncIterator[None]:
    """Yield at once, and then after growing pauses, until patience runs out."""
    deadline, pause = time.monotonic() + patience, 0.002
    yield
    while time.monotonic() < deadline:
        await asyncio.sleep(pause)
        pause = min(pause * 2, 0.25)
        yield


def by_topic(partitions: Iterable[tuple[TopicPartition, Any]]) -> list[dict[str, Any]]:
    """Nest per-partition entries under their topics, as requests do."""
    topics = defaultdict(list)
    for tp, entry in partitions:
        topics[tp.topic].append(entry)
    return [{"name": name, "partitions": entries} for name, entries in topics.items()]


def by_partition(topics: Iterable[Any]) -> Iterator[tuple[TopicPartition, Any]]:
    """Flatten the per-partition entries of a response."""
    for topic in topics:
        for entry in topic.partitions:
            yield TopicPartition(topic.name, entry.index), entry
