"""One object on its way to GCS: in one request, or in a resumable upload.

A resumable upload is given its precondition when it starts, and a refusal ends it. So it starts
by looking what has its name, and can replace only that.
"""

import asyncio
import io
from collections.abc import Awaitable, Callable, Hashable, Mapping
from functools import partial
from typing import TypeVar

from cachetools import LRUCache
from google.cloud.storage import Blob

from tailrace.core.errors import Fatal, Transient
from tailrace.targets.gcs.client import TIMEOUT, Answered, Connection, timeout_to_send
from tailrace.targets.gcs.session import Damaged, Session
from tailrace.targets.objects.store import Found, Unreadable

T = TypeVar("T")

CONTENT_TYPE = "application/octet-stream"
#: As preconditions: the generation of no object, and whichever there is.
ABSENT, ANY = 0, None
REFUSED = 412
EXPIRED = (404, 410, 499)

#: The files whose names were found taken by an upload that may not look. It outlives the task's
#: start from its position, so that their next uploads can overwrite.
_taken: LRUCache[Hashable, bool] = LRUCache(10_000)


class GcsUpload:
    def __init__(
        self,
        connection: Connection,
        url: str,
        metadata: Mapping[str, str],
        new_blob: Callable[[], Blob],
        find: Callable[[], Awaitable[Found | None]],
    ) -> None:
        self._connection = connection
        self._url = url
        self._file = (url, *metadata.items())
        self._new_blob = new_blob
        self._find = find
        self._turn = asyncio.Condition()
        self._parts = 0
        self._session: Session | None = None
        self._replaces: int | None = ABSENT
        self._is_blind = False
        self._is_refused = False
        #: Why the object that has the name may not be replaced. That matters only if it must be.
        self._denial: Fatal | None = None

    async def send(self, number: int, part: bytes) -> None:
        async with self._turn:
            await self._turn.wait_for(lambda: self._parts >= number - 1)
            if not (self._session or self._is_refused):
                await self._start()
            if self._session and number > self._parts:
                await self._continue(partial(self._session.append, part))
            self._parts = max(self._parts, number)
            self._turn.notify_all()

    async def complete(self, body: bytes, *, overwrite: bool | str) -> bool:
        wanted = ANY if overwrite is True else int(overwrite)
        if not self._parts:
            return await self._put(body, wanted)
        if self._session and wanted in (self._replaces, ANY):
            await self._continue(self._session.finish)
            self._session = None
            if not self._is_refused:
                return True
        if self._denial and wanted in (self._replaces, ANY):
            raise self._denial
        if wanted is not ANY and (wanted == self._replaces or await self._is_ruled_out(wanted)):
            return False
        raise self._lost("another object had its name")

    async def abort(self) -> None:
        session, self._session = self._session, None
        if session:
            await self._connection.try_once(session.cancel)

    async def _put(self, body: bytes, replaces: int | None) -> bool:
        def put() -> None:
            self._new_blob().upload_from_file(
                io.BytesIO(body),
                size=len(body),
                content_type=CONTENT_TYPE,
                if_generation_match=replaces,
                checksum="crc32c",
                timeout=timeout_to_send(len(body)),
                retry=None,
            )

        try:
            await self._call(put, replaces)
        except Answered:
            return False
        return True

    async def _start(self) -> None:
        try:
            self._replaces = await self._generation()
        except Unreadable:
            self._is_blind = True
            self._replaces = ANY if self._file in _taken else ABSENT
        start = partial(
            self._new_blob().create_resumable_upload_session,
            CONTENT_TYPE,
            if_generation_match=self._replaces,
            timeout=TIMEOUT,
            retry=None,
        )
        try:
            self._session = Session(self._connection.http, await self._call(start, self._replaces))
        except Answered:
            self._note_refusal()
        except Fatal as denial:
            if self._replaces == ABSENT:
                raise
            self._is_refused, self._denial = True, denial

    async def _continue(self, step: Callable[[], None]) -> None:
        try:
            await self._call(step, self._replaces, EXPIRED)
        except Damaged:
            raise self._lost("the store did not hold the bytes that were sent") from None
        except Answered as answer:
            if answer.status != REFUSED:
                raise self._lost("the store no longer knows the upload") from None
            self._note_refusal()

    def _note_refusal(self) -> None:
        self._session, self._is_refused = None, True
        if self._is_blind:
            _taken[self._file] = True

    async def _generation(self) -> int:
        found = await self._find()
        return int(found.version) if found else ABSENT

    async def _is_ruled_out(self, wanted: int) -> bool:
        try:
            return await self._generation() != wanted
        except Unreadable:
            return True

    async def _call(
        self, request: Callable[[], T], replaces: int | None = ABSENT, also: tuple[int, ...] = ()
    ) -> T:
        right = "storage.objects.create"
        if replaces != ABSENT:
            right += ", and storage.objects.delete to replace an object"
        return await self._connection.call(request, f"writing {self._url}", right, (REFUSED, *also))

    def _lost(self, why: str) -> Transient:
        return Transient(f"the upload of {self._url} must start again: {why}")
