"""Names of tables and columns that a target can hold, and that stay apart."""

import hashlib
from collections.abc import Callable

from tailrace.core.errors import Fatal

HASH_LENGTH = 8


def shortened(name: str, max_bytes: int) -> str:
    """The name if its UTF-8 fits, and else its start with a hash of the whole."""
    data = name.encode()
    if len(data) <= max_bytes:
        return name
    start = data[: max_bytes - HASH_LENGTH - 1].decode(errors="ignore")
    return f"{start}_{hashlib.sha256(data).hexdigest()[:HASH_LENGTH]}"


class Names:
    """The stored names in one scope, such as the columns of a table."""

    def __init__(
        self, what: str, stored: Callable[[str], str], fold: Callable[[str], str] = str
    ) -> None:
        """`what` is a plural for messages. Names count as one if `fold` makes them equal."""
        self._what, self._stored, self._fold = what, stored, fold
        self._owners: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        stored = self._stored(name)
        if (owner := self._owners.setdefault(self._fold(stored), name)) != name:
            raise Fatal(
                f"the {self._what} {owner!r} and {name!r} would both be {stored!r} in the target:"
                " rename one"
            )
        return stored
