"""A worker's memory of one registry's answers, and the pace at which it asks for more."""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from tailrace.formats.registry.client import Answer, Client, Registered, Unknown
from tailrace.formats.registry.connection import Access, Registry
from tailrace.formats.registry.frames import SchemaId

MAX_SCHEMAS, MAX_CHARACTERS = 1000, 32 << 20
#: An answer is held for the batch that asked for it until that has read it, and a little longer.
#: After that a schema may be evicted, and an id that gave none is asked for again.
UNREAD_SECONDS, READ_SECONDS = 60, 3
PARALLEL_LOOKUPS = 4
#: After a burst, lookups of unknown ids take as long as if one client made them in turn, and so
#: garbage loads a registry no more than one of Confluent's converters would.
UNKNOWN_BURST_SECONDS, UNKNOWN_PER_SECOND = 5, 1000


@dataclass(slots=True)
class Entry:
    answer: Answer
    held_until: float = 0
    #: Added to each hold, so that slow lookups for a batch's keys and for its values do not
    #: take turns at outlasting each other's answers.
    slack: float = 0
    #: What converters have made of the answer.
    readers: dict[Hashable, Any] = field(default_factory=dict)


class SchemaCache:
    """Looked into from any thread, and filled on the event loop."""

    def __init__(self, access: Access) -> None:
        self._registry = Registry(access)
        self._lock = threading.Lock()
        self._entries: OrderedDict[SchemaId, Entry] = OrderedDict()
        self._paced_until = 0.0

    def lookup(self, ids: Collection[SchemaId]) -> dict[SchemaId, Entry] | None:
        """None unless it has an answer for each."""
        with self._lock:
            found = self._current(ids)
            if len(found) < len(ids):
                return None
            soon = time.monotonic() + READ_SECONDS
            for name, entry in found.items():
                entry.held_until = min(entry.held_until, soon + entry.slack)
                self._entries.move_to_end(name)
        return found

    def _current(self, ids: Collection[SchemaId]) -> dict[SchemaId, Entry]:
        now = time.monotonic()
        entries = ((name, self._entries.get(name)) for name in ids)
        return {name: entry for name, entry in entries if entry and not _expired(entry, now)}

    async def probe(self) -> None:
        """Raise `Transient` unless a registry answers. Whether it has the schema is no matter."""
        async with self._registry.connect() as connection:
            await Client(connection).schema(2**31 - 1)

    async def fetch(self, ids: Collection[SchemaId]) -> dict[SchemaId, Entry]:
        """Raises `Transient`."""
        with self._lock:
            found = self._current(ids)
        started = time.monotonic()
        missing = (name for name in ids if name not in found)
        try:
            async with self._registry.connect() as connection, asyncio.TaskGroup() as group:
                client = Client(connection)
                for _ in range(PARALLEL_LOOKUPS):
                    group.create_task(self._ask(client, missing, found))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            # Also after a fault, or a long list might never be got through.
            self._keep(found, slack=2 * (time.monotonic() - started))
        return found

    async def _ask(
        self, client: Client, ids: Iterator[SchemaId], found: dict[SchemaId, Entry]
    ) -> None:
        for name in ids:
            asked = time.monotonic()
            found[name] = entry = Entry(await client.schema(name))
            if isinstance(entry.answer, Unknown):
                now = time.monotonic()
                took = max(now - asked, 1 / UNKNOWN_PER_SECOND)
                self._paced_until = max(self._paced_until, now - UNKNOWN_BURST_SECONDS) + took
                await asyncio.sleep(self._paced_until - now)

    def _keep(self, found: dict[SchemaId, Entry], slack: float) -> None:
        now = time.monotonic()
        with self._lock:
            for name, entry in found.items():
                entry.held_until, entry.slack = now + UNREAD_SECONDS + slack, slack
                self._entries[name] = entry
                self._entries.move_to_end(name)
            schemas = characters = 0
            for name, entry in reversed(list(self._entries.items())):
                schemas += isinstance(entry.answer, Registered)
                characters += entry.answer.size if isinstance(entry.answer, Registered) else 0
                full = schemas > MAX_SCHEMAS or characters > MAX_CHARACTERS
                if _expired(entry, now) or (full and entry.held_until <= now):
                    del self._entries[name]


def _expired(entry: Entry, now: float) -> bool:
    return not isinstance(entry.answer, Registered) and entry.held_until <= now


_caches: WeakValueDictionary[Access, SchemaCache] = WeakValueDictionary()
_caches_lock = threading.Lock()


def shared_cache(access: Access) -> SchemaCache:
    """One for all who reach a registry in the same way. It lasts while any of them holds it."""
    with _caches_lock:
        return _caches.setdefault(access, SchemaCache(access))
