"""Moving files to a store: parts in the background, then a completion that replaces nothing."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import suppress

from tailrace.core.errors import Fatal
from tailrace.core.records import Records
from tailrace.formats.files.base import Encoder
from tailrace.targets.objects.store import Store, Upload

log = logging.getLogger(__name__)

PARTS_IN_FLIGHT = 4
COMPLETIONS_IN_FLIGHT = 16
ABORT_SECONDS = 2
MERGED = (
    "two topics are routed to one name, and their offsets have met: "
    "change the transforms so that each source topic keeps names of its own"
)


class Draft:
    """An object that is being written. `write` and `close` are work for the compute pool."""

    def __init__(
        self, store: Store, name: str, metadata: Mapping[str, str], encoder: Encoder
    ) -> None:
        self.name = name
        self.metadata = metadata
        self.upload = store.upload(name, metadata)
        self.is_closed = False
        self.part_count = 0
        #: Numbered parts that wait to be sent.
        self.parts: list[tuple[int, bytes]] = []
        #: The whole of a closed object that is smaller than a part.
        self.body = b""
        self._part_size = store.part_size
        self._encoder = encoder

    @property
    def nbytes(self) -> int:
        return self._encoder.nbytes + len(self.body) + sum(len(part) for _, part in self.parts)

    def write(self, records: Records) -> None:
        self._encoder.write(records)
        self._split_off_parts(at_least=self._part_size)

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self._encoder.close()
        if self.part_count or len(self._encoder.output) > self._part_size:
            self._split_off_parts(at_least=1)
        else:
            self.body = self._pop()

    def _split_off_parts(self, at_least: int) -> None:
        while len(self._encoder.output) >= at_least:
            self.part_count += 1
            self.parts.append((self.part_count, self._pop()))

    def _pop(self) -> bytes:
        output = self._encoder.output
        piece = bytes(memoryview(output)[: self._part_size])
        del output[: self._part_size]
        return piece


class Uploader:
    """All the uploads of one task."""

    def __init__(self, store: Store, *, topics_may_merge: bool) -> None:
        self._store = store
        self._topics_may_merge = topics_may_merge
        self._in_flight: dict[asyncio.Task[None], int] = {}
        self._unfinished: set[Upload] = set()
        self._completions = asyncio.Semaphore(COMPLETIONS_IN_FLIGHT)

    @property
    def nbytes(self) -> int:
        return sum(self._in_flight.values())

    async def send_parts(self, drafts: Iterable[Draft]) -> None:
        """Start to send the parts that are ready. Waits only while too many are in flight."""
        for draft in drafts:
            while draft.parts:
                await self.settle(leaving=PARTS_IN_FLIGHT - 1)
                number, part = draft.parts.pop(0)
                self._unfinished.add(draft.upload)
                self._in_flight[asyncio.create_task(draft.upload.send(number, part))] = len(part)

    async def settle(self, leaving: int = 0) -> None:
        """Wait until at most `leaving` parts are in flight. Raises if any part has failed."""
        while True:
            for task in [task for task in self._in_flight if task.done()]:
                del self._in_flight[task]
                task.result()
            if len(self._in_flight) <= leaving:
                return
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)

    def check_names(self, drafts: Iterable[Draft]) -> None:
        """Call it before announcing, while a change of settings can still part the names."""
        for name, count in Counter(draft.name for draft in drafts).items():
            if count > 1:
                raise Fatal(f"two files would be {self._store.url(name)}: {MERGED}")

    async def complete(self, drafts: Iterable[Draft]) -> None:
        """Make closed drafts visible, once their parts are settled."""
        await _all_or_first_error(self._complete(draft) for draft in drafts)

    async def abort(self) -> None:
        """Stop sending, and try briefly to discard stored parts, which are billed."""
        await _cancel(self._in_flight)
        aborts = (upload.abort() for upload in self._unfinished)
        with suppress(TimeoutError):
            async with asyncio.timeout(ABORT_SECONDS):
                await asyncio.gather(*aborts, return_exceptions=True)

    async def _complete(self, draft: Draft) -> None:
        async with self._completions:
            if not await draft.upload.complete(draft.body, overwrite=False):
                await self._resolve_conflict(draft)
        self._unfinished.discard(draft.upload)

    async def _resolve_conflict(self, draft: Draft) -> None:
        url = self._store.url(draft.name)
        found = await self._store.metadata(draft.name)
        if found is None and self._topics_may_merge:
            raise Fatal(
                f"{url} already exists, and may hold the records of another topic that is routed "
                "to the same name. Allow reading objects, so that the sink can tell, and restart"
            )
        if found is None:
            log.warning("Overwriting %s: it exists, and we may not read who wrote it", url)
            await draft.upload.complete(draft.body, overwrite=True)
        elif draft.metadata.items() <= found.items():
            await draft.upload.abort()
        else:
            raise Fatal(
                f"{url} already exists and is not from this upload. It may be from another "
                "connector, from before offsets were reset, or from an earlier topic of this "
                "name. Move it away or write to another bucket, then restart the task"
                + f". Or else {MERGED}"
                * self._topics_may_merge
            )


async def _all_or_first_error(steps: Iterable[Awaitable[None]]) -> None:
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        await asyncio.gather(*tasks)
    finally:
        await _cancel(tasks)


async def _cancel(tasks: Iterable[asyncio.Future[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
