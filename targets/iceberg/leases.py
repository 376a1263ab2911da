"""Tokens and temporary keys, renewed before they expire."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tailrace.core.errors import Transient

T = TypeVar("T")

#: The rest of its life is left for the request that uses it, and for an issuer that is away.
RENEW_AFTER = 2 / 3
RETRY_SECONDS = 5


class Lease(Generic[T]):
    """`obtain` gives a value and the seconds that it is good for. `first` is such a pair."""

    def __init__(
        self, obtain: Callable[[], tuple[T, float]], first: tuple[T, float] | None = None
    ) -> None:
        self._obtain = obtain
        self._lock = threading.Lock()
        self._renew_at = self._expires_at = -math.inf
        if first:
            self._keep(time.time(), *first)

    def current(self) -> T:
        """It may block, and raises `Transient` only if there is no value that is still good."""
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._keep(now, *self._obtain())
                except Transient:
                    if time.time() >= self._expires_at:
                        raise
                    self._renew_at = min(time.time() + RETRY_SECONDS, self._expires_at)
            return self._value

    def forget(self) -> None:
        """The value was refused."""
        self._renew_at = self._expires_at = -math.inf

    def _keep(self, now: float, value: T, seconds: float) -> None:
        self._value = value
        self._renew_at, self._expires_at = now + seconds * RENEW_AFTER, now + seconds
