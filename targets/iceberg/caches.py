"""What was read from files that never change, kept for all of a worker's tasks."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

V = TypeVar("V")


class Cache(Generic[V]):
    """Holds at most `limit` bytes, as `weigh` counts them. Any thread may use it."""

    def __init__(self, limit: int, weigh: Callable[[V], int]) -> None:
        self._values: LRUCache[Hashable, V] = LRUCache(limit, weigh)
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], V]) -> V:
        with self._lock:
            value = self._values.get(key)
        if value is None:
            self.put(key, value := load())
        return value

    def put(self, key: Hashable, value: V) -> None:
        with self._lock:
            if self._values.getsizeof(value) <= self._values.maxsize:
                self._values[key] = value

    def forget(self, *keys: Hashable) -> None:
        with self._lock:
            for key in keys:
                self._values.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
