"""What MongoDB's errors mean. The server's own texts may quote documents, so few are passed on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pymongo import errors

from tailrace.core.errors import Fatal, TailraceError, Transient

UNAUTHORIZED, LOGIN_FAILED, NAMESPACE_EXISTS, DUPLICATE_KEY = 13, 18, 48, 11000
_TOO_LARGE_FOR_CACHE = 388
#: Timeouts, conflicts, elections, shutdowns, ended transactions and stale routing.
_PASSING = {
    *(6, 7, 24, 46, 50, 63, 64, 89, 91, 112, 133, 134, 150, 189, 225, 244, 246, 251, 262, 290),
    *(365, 9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436),
}
_ROW_FAULTS = {
    **dict.fromkeys((2, 14, 22), "a value is not allowed"),
    **dict.fromkeys((52, 53, 55, 56, 57), "a name is not allowed"),
    **dict.fromkeys((171, 201, 16755, 16756, 16766, 17262), "an index cannot take a value"),
    **dict.fromkeys((10334, 17419, 17420), "the document is over 16 MB"),
    15: "it is nested too deeply",
    121: "it fails the collection's validator",
    DUPLICATE_KEY: "a unique index has its value already",
}


def row_fault(error: Mapping[str, Any], place: str) -> str:
    """Why one statement was refused. Raises what is not the fault of its row."""
    if (code := error["code"]) not in _ROW_FAULTS:
        raise failure(error, f"write to {place}")
    return f"MongoDB refused the document: {_ROW_FAULTS[code]} (code {code})"


def failure(error: Mapping[str, Any], doing: str) -> TailraceError:
    code = error.get("code")
    if code == LOGIN_FAILED:
        return Fatal("MongoDB refused the login: check target.user, .password and .auth.source")
    if code == UNAUTHORIZED:
        return Fatal(f"MongoDB's user may not {doing}: set target.user, with the role readWrite")
    if code == _TOO_LARGE_FOR_CACHE:
        return Fatal("a transaction is too large for MongoDB's cache: lower transfer.flush.bytes")
    passing = code in _PASSING or "TransientTransactionError" in error.get("errorLabels", ())
    named = error.get("codeName", "error")
    return (Transient if passing else Fatal)(f"MongoDB could not {doing}: {named} (code {code})")


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except errors.OperationFailure as error:
        raise failure(error.details or {"code": error.code}, doing) from None
    except errors.ConnectionFailure as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise Fatal("MongoDB's certificate is not trusted: check target.tls.ca") from None
        cause = str(error).partition(", full error")[0].partition(" (configured timeouts")[0]
        hint = "check target.hosts and target.tls"
        raise Transient(f"MongoDB cannot be reached ({hint}): {cause[:300]}") from None
    except errors.PyMongoError as error:
        raise Fatal(f"MongoDB's driver could not {doing}: {type(error).__name__}") from None
