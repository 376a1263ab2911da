"""Rejecting the rows that a transform cannot take."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import NoReturn

import pyarrow as pa

from tailrace.core.errors import Rejected
from tailrace.core.kernels import Flags


def flags(mask: pa.Array) -> Flags:
    """Null counts as false."""
    return (mask.fill_null(False) if mask.null_count else mask).to_numpy(zero_copy_only=False)


def refuse_all(rows: Sized, reason: str) -> NoReturn:
    raise Rejected(list(range(len(rows))), reason)


@contextmanager
def naming(field: str | None) -> Iterator[None]:
    """Start the reasons of a rejection with the field, if any, that they are about."""
    try:
        yield
    except Rejected as error:
        if field is None:
            raise
        named = {reason: f"field {field}: {reason}" for reason in {error.reason, *error.reasons}}
        reasons = [named[reason] for reason in error.reasons]
        raise Rejected(error.rows, reasons or named[error.reason]) from None
