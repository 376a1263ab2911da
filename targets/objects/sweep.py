"""Discarding the parts that a killed worker left in a store, which are billed.

A store does not tell who began an upload, so its name must. The next owner of a partition starts
at the same offset, and so comes to the same names, but for what they show of the clock. An upload
is discarded only if it is older than this assignment, and this task has now published its file.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from typing import NamedTuple, Protocol, runtime_checkable

from tailrace.core.errors import TailraceError
from tailrace.core.positions import TopicPartition
from tailrace.targets.objects.store import Store
from tailrace.targets.objects.uploads import Draft

log = logging.getLogger(__name__)

SWEEP_KEY = "tailrace.sweep.uploads"
MAX_UPLOADS = 10_000
#: Cleaning up may delay the archive by no more than this at a time.
SWEEP_SECONDS = 10
NUMBER = re.compile(r"\d+")


class Unfinished(NamedTuple):
    name: str
    id: str
    started: datetime


@runtime_checkable
class KeepsParts(Protocol):
    """A store in which the parts of an unfinished upload stay until they are discarded."""

    sweeps: bool

    def unfinished(self) -> AsyncIterator[list[Unfinished]]:
        """Pages of the whole bucket's uploads."""

    async def discard(self, name: str, upload_id: str) -> None: ...


class Sweeper:
    """For one assignment. Its first fault is logged, and none stops anything."""

    def __init__(self, store: Store) -> None:
        self._store = store if isinstance(store, KeepsParts) and store.sweeps else None
        #: By their names without the numbers.
        self._earlier: dict[str, list[Unfinished]] = {}
        self._first_cuts: dict[TopicPartition, int] = {}
        self._blindness: str | None = None
        self._has_warned = False

    async def look(self) -> None:
        """Call it before this task uploads anything."""
        if self._store is None:
            return
        count = 0
        try:
            async with asyncio.timeout(SWEEP_SECONDS):
                async for page in self._store.unfinished():
                    for upload in page:
                        self._earlier.setdefault(_outline(upload.name), []).append(upload)
                    if (count := count + len(page)) >= MAX_UPLOADS:
                        self._blindness = f"the bucket has {count} or more"
                        return
        except (TailraceError, TimeoutError) as error:
            self._blindness = _cause(error)

    async def sweep(self, files: Iterable[Draft]) -> None:
        """Call it with those that have just been published."""
        if self._store is None or not (self._earlier or self._blindness):
            return
        try:
            async with asyncio.timeout(SWEEP_SECONDS):
                for file in files:
                    # A connector whose files are all small leaves nothing, and needs no right.
                    if file.part_count and self._blindness:
                        self._warn(self._blindness)
                    origin, offset = file.cut_start
                    # The earlier owner had only this cut open, and comparing names takes time.
                    if self._first_cuts.setdefault(origin, offset) == offset:
                        for upload in self._take_forerunners(file):
                            await self._store.discard(upload.name, upload.id)
                        await asyncio.sleep(0)
        except (TailraceError, TimeoutError) as error:
            self._warn(_cause(error))

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "Abandoned uploads are not cleaned up: %s. If a lifecycle rule does that, set %s",
                cause,
                f"{SWEEP_KEY}=false",
            )

    def _take_forerunners(self, file: Draft) -> Iterable[Unfinished]:
        alike = self._earlier.get(_outline(file.name), [])
        for upload in list(alike):
            if upload.name in (file.name, file.name_at(upload.started.astimezone())):
                alike.remove(upload)
                yield upload


def _outline(name: str) -> str:
    return NUMBER.sub("", name)


def _cause(error: Exception) -> str:
    return str(error) or "it takes too long"
