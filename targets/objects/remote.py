"""An object as a file, for a thread to read while the event loop makes the requests."""

import asyncio
import io
import os
from typing import Any

from tailrace.targets.objects.store import Listed, Store

READ_BYTES = 4 << 20


def open_remote(store: Store, listed: Listed) -> io.BufferedReader:
    """Call it on the event loop, and read elsewhere."""
    return io.BufferedReader(_Remote(store, listed), min(READ_BYTES, listed.size + 1))


class _Remote(io.RawIOBase):
    def __init__(self, store: Store, listed: Listed) -> None:
        self._store, self._listed, self._at = store, listed, 0
        self._loop = asyncio.get_running_loop()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._listed.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if (end := min(self._at + len(buffer), self._listed.size)) <= self._at:
            return 0
        reading = self._store.read(self._listed.name, self._at, end)
        data = asyncio.run_coroutine_threadsafe(reading, self._loop).result()
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
