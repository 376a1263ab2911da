"""Moving files to a store: parts in the background, then a conditional completion."""

import asyncio
import logging
import secrets
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from tailrace.core.concurrency import together
from tailrace.core.errors import Fatal, Transient
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.formats.files.base import Encoder
from tailrace.targets.objects.stamps import Lineage, Stamp
from tailrace.targets.objects.store import Found, Store, Unreadable, Upload

log = logging.getLogger(__name__)

PARTS_IN_FLIGHT = 4
COMPLETIONS_IN_FLIGHT = 32
OVERWRITE_TRIES = 10
#: An answer that took longer may have waited for a frozen worker.
FRESH_SECONDS = 2
ABORT_SECONDS = 2
MERGED = (
    "two topics are routed to one name, and their offsets have met: "
    "change the transforms so that each source topic keeps names of its own"
)
TAKEOVER = (
    "{url} already exists, and Tailrace did not write it. If a Java sink died between this upload "
    "and its commit, its records from offset {offset} on will be archived again: move away every "
    "object of {origin} whose name shows a start offset of {offset} or more, then restart the "
    "task. If it is from another connector or an earlier topic, write to another bucket"
)


class TakenUnseen(Fatal):
    """A name is taken by an object that we may not read, and may not have written."""


class Draft:
    """An object that is being written. `write` and `close` are work for the compute pool."""

    def __init__(
        self,
        store: Store,
        name: str,
        metadata: Mapping[str, str],
        encoder: Encoder,
        stamp: Stamp | None,
        cut_start: tuple[TopicPartition, int],
    ) -> None:
        self.name = name
        #: The name that it would have, had its cut begun at another time.
        self.name_at: Callable[[datetime], str] = lambda clock: name
        self.metadata = metadata
        self.upload = store.upload(name, metadata)
        #: Only for an object that replaces those of older records.
        self.stamp = stamp
        self.cut_start = cut_start
        #: As its cut is.
        self.is_inherited = self.is_contested = False
        self.part_count = 0
        #: Numbered parts that wait to be sent.
        self.parts: list[tuple[int, bytes]] = []
        #: The whole of a closed object that is smaller than a part.
        self.body = b""
        # What it replaces goes into its metadata, so nothing of such an object is sent early.
        self._part_size = sys.maxsize if stamp else store.part_size
        self._encoder: Encoder | None = encoder

    @property
    def nbytes(self) -> int:
        """Without `parts`."""
        return self._encoder.nbytes if self._encoder is not None else len(self.body)

    def write(self, records: Records) -> None:
        assert self._encoder is not None
        self._encoder.write(records)
        self._split_off_parts(self._encoder.output, at_least=self._part_size)

    def close(self) -> None:
        assert self._encoder is not None
        self._encoder.close()
        output, self._encoder = self._encoder.output, None
        if self.part_count or len(output) > self._part_size:
            self._split_off_parts(output, at_least=1)
        else:
            self.body = bytes(output)

    def _split_off_parts(self, output: bytearray, at_least: int) -> None:
        while len(output) >= at_least:
            self.part_count += 1
            self.parts.append((self.part_count, bytes(memoryview(output)[: self._part_size])))
            del output[: self._part_size]


class Uploader:
    """All the uploads of one task."""

    def __init__(self, store: Store, *, topics_may_merge: bool) -> None:
        self._store = store
        self._topics_may_merge = topics_may_merge
        self._in_flight: dict[asyncio.Task[None], int] = {}
        self._unfinished: set[Upload] = set()
        self._name = secrets.token_hex(6)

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

    def one_for_each_name(self, drafts: Iterable[Draft]) -> list[Draft]:
        """Call it before announcing, while a change of settings can still part the names."""
        chosen: dict[str, Draft] = {}
        for draft in drafts:
            if (rival := chosen.setdefault(draft.name, draft)) is draft:
                continue
            if not draft.stamp or not rival.stamp:
                raise Fatal(f"two files would be {self._store.url(draft.name)}: {MERGED}")
            chosen[draft.name] = draft if draft.stamp.follows(rival.stamp) else rival
        return list(chosen.values())

    async def complete(self, drafts: Sequence[Draft]) -> None:
        """Make closed drafts visible, once their parts are settled."""
        queue = iter(drafts)
        await together(*(self._complete_each(queue) for _ in drafts[:COMPLETIONS_IN_FLIGHT]))

    async def abort(self) -> None:
        """Stop sending, and try briefly to discard stored parts, which are billed."""
        await _cancel(self._in_flight)
        aborts = (upload.abort() for upload in self._unfinished)
        with suppress(TimeoutError):
            async with asyncio.timeout(ABORT_SECONDS):
                await asyncio.gather(*aborts, return_exceptions=True)

    async def _complete_each(self, queue: Iterator[Draft]) -> None:
        patience = self._store.patience
        for draft in queue:
            failures = patience.failures
            if draft.stamp:
                await self._replace_older(draft, draft.stamp)
            elif not await draft.upload.complete(draft.body, overwrite=False):
                is_repeat = draft.is_inherited or patience.failures > failures
                await self._resolve_conflict(draft, is_repeat=is_repeat)
            self._unfinished.discard(draft.upload)

    async def _replace_older(self, draft: Draft, stamp: Stamp) -> None:
        """The write names the version that was judged older, so a late one is refused."""
        url = self._store.url(draft.name)
        for _ in range(OVERWRITE_TRIES):
            found = await self._find_afresh(draft.name)
            if found and "tailrace-file" in found.metadata:
                raise Fatal(
                    f"{url} is the name for a record's key, and holds archived records. Give "
                    "file.name.template a folder of its own, or move the object away, and restart"
                )
            if found and (theirs := Stamp.read(url, found.metadata)) and not stamp.follows(theirs):
                return
            if await self._replace(draft, found):
                return
        raise Transient(f"{url} keeps changing: another task or connector writes it too")

    async def _replace(self, draft: Draft, found: Found | None) -> bool:
        if not found:
            return await draft.upload.complete(draft.body, overwrite=False)
        lineage = Lineage.after(found, self._name)
        metadata = {**draft.metadata, **lineage.metadata}
        self._unfinished.add(upload := self._store.upload(draft.name, metadata, lineage.suspects))
        if not (is_done := await upload.complete(draft.body, overwrite=found.version)):
            await upload.abort()
        self._unfinished.discard(upload)
        return is_done

    async def _find_afresh(self, name: str) -> Found | None:
        """An old answer may name a version that no lineage remembers any more."""
        asked_at = time.time()
        found = await self._store.find(name)
        return found if time.time() - asked_at < FRESH_SECONDS else await self._store.find(name)

    async def _overwrite_unseen(self, draft: Draft, url: str, *, is_repeat: bool) -> None:
        """Only what an earlier try of this very upload may have written."""
        if self._topics_may_merge:
            raise TakenUnseen(
                f"{url} already exists, and may hold the records of another topic that is routed "
                "to the same name. Allow reading objects, so that the sink can tell, and restart"
            ) from None
        if draft.is_contested or not is_repeat:
            raise TakenUnseen(
                f"{url} already exists, and we may not read who wrote it. It may be from another "
                "connector, from before offsets were reset, or from an earlier topic of this "
                "name. Move it away or allow reading objects, then restart the task"
            ) from None
        log.warning("Overwriting %s, which an interrupted upload is taken to have written", url)
        await draft.upload.complete(draft.body, overwrite=True)

    async def _resolve_conflict(self, draft: Draft, *, is_repeat: bool) -> None:
        url = self._store.url(draft.name)
        try:
            found = await self._store.find(draft.name)
        except Unreadable:
            await self._overwrite_unseen(draft, url, is_repeat=is_repeat)
            return
        if found is None:
            raise Transient(f"{url} was there a moment ago, and is gone")
        if draft.metadata.items() <= found.metadata.items():
            await draft.upload.abort()
        elif "tailrace-format" not in found.metadata:
            origin, offset = draft.cut_start
            raise Fatal(TAKEOVER.format(url=url, origin=origin, offset=offset))
        else:
            raise Fatal(
                f"{url} already exists and is not from this upload. It may be from another "
                "connector, from before offsets were reset, or from an earlier topic of this "
                "name. Move it away or write to another bucket, then restart the task"
                + f". Or else {MERGED}"
                * self._topics_may_merge
            )


async def _cancel(tasks: Iterable[asyncio.Future[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
