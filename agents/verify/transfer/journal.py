"""Fingerprints that wait in a temporary file with no name, until all that sways them is known."""

import pickle
import threading
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Generic, TypeVar

from tailrace.agents.verify.spill import IN_MEMORY_BYTES

T = TypeVar("T")


class Journal(Generic[T]):
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        self._count = 0

    def add(self, entry: T) -> None:
        with self._lock:
            pickle.dump(entry, self._file, pickle.HIGHEST_PROTOCOL)
            self._count += 1

    def __iter__(self) -> Iterator[T]:
        """Once all have been added."""
        self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)

    def close(self) -> None:
        self._file.close()
