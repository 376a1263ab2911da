"""The names that tables and columns are stored under."""

import hashlib
from collections.abc import Callable

from tailrace.core.changes import Table
from tailrace.targets.transfer.names import HASH_LENGTH, Names, shortened


def fields_of(table: Table, rename: Callable[[str], str]) -> dict[str, str]:
    """By column. Raises `Fatal` if two would share a field."""
    stored = Names(f"columns of {table}", rename)
    return {name: stored(name) for name in table.schema.names}


def made_legal(name: str, legal: str, most_bytes: int) -> str:
    """The name itself, or else its legal spelling with a hash that keeps names apart."""
    if legal != name:
        legal += f"_{hashlib.sha256(name.encode()).hexdigest()[:HASH_LENGTH]}"
    return shortened(legal, most_bytes)
