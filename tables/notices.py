"""The rows of the status table that are about no task. Their keys are JSON objects."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple

import orjson

from tailrace.tables.specs import Spec
from tailrace.tables.stored import Stored

#: Takes the subject and the value of each row of one kind.
Listener = Callable[[Any, bytes | None], object]


class Use(NamedTuple):
    """A topic that a connector has used since its topics were last reset."""

    connector: str
    #: See `Spec.topics_era`.
    era: int
    topic: str


class LevelOrder(Stored):
    logger: str
    level: str


class Notices:
    def __init__(self, write: Callable[[bytes, bytes | None], Awaitable[None]]) -> None:
        self._write = write
        self._listeners: dict[str, Listener] = {}
        self._topics: dict[tuple[str, int], set[str]] = {}
        #: What this worker's tasks have used, and is not stored yet.
        self.new_uses: set[Use] = set()
        #: Set once the table is read, so that a worker obeys no order from before its start.
        self.on_level_order: Callable[[LevelOrder], object] = lambda order: None

    def listen(self, kind: str, listener: Listener) -> None:
        self._listeners[kind] = listener

    async def post(self, kind: str, subject: Any, value: bytes | None) -> None:
        """Compaction keeps the last row of each kind and subject. None deletes it."""
        await self._write(orjson.dumps({kind: subject}), value)

    def topics_of(self, spec: Spec) -> Collection[str]:
        return self._topics.get((spec.name, spec.topics_era), ())

    def outdated_uses(self, spec_of: Callable[[str], Spec]) -> list[Use]:
        return [
            Use(connector, era, topic)
            for (connector, era), topics in self._topics.items()
            if era < spec_of(connector).topics_era
            for topic in topics
        ]

    async def store_use(self, use: Use, *, keep: bool) -> None:
        await self.post("use", [*use], Stored().encode() if keep else None)

    async def order_level(self, order: LevelOrder) -> None:
        await self.post("level", None, order.encode())

    def index(self, key: bytes, value: bytes | None) -> None:
        match orjson.loads(key):
            case {"use": [str(connector), int(era), str(topic)]}:
                topics = self._topics.setdefault((connector, era), set())
                (topics.add if value else topics.discard)(topic)
                if not topics:
                    del self._topics[connector, era]
            case {"level": _} if value:
                self.on_level_order(LevelOrder.decode(value))
            case dict(row):
                for kind in row.keys() & self._listeners.keys():
                    self._listeners[kind](row[kind], value)
