"""Failures as the status codes of gRPC, which Yandex's and Google's REST APIs use too."""

from enum import IntEnum

from tailrace.core.errors import InvalidConfig, TailraceError, Transient
from tailrace.service.connectors import Conflict, Forbidden, NotFound, TimedOut

LONGEST_MESSAGE = 2000


class Code(IntEnum):
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


class AlreadyExists(TailraceError):
    pass


class Unauthenticated(TailraceError):
    pass


_BY_KIND: dict[type[TailraceError], tuple[Code, int]] = {
    InvalidConfig: (Code.INVALID_ARGUMENT, 400),
    TimedOut: (Code.DEADLINE_EXCEEDED, 504),
    NotFound: (Code.NOT_FOUND, 404),
    AlreadyExists: (Code.ALREADY_EXISTS, 409),
    Forbidden: (Code.PERMISSION_DENIED, 403),
    Conflict: (Code.FAILED_PRECONDITION, 400),
    Transient: (Code.UNAVAILABLE, 503),
    Unauthenticated: (Code.UNAUTHENTICATED, 401),
}
_BY_STATUS = {
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    405: Code.UNIMPLEMENTED,
    413: Code.RESOURCE_EXHAUSTED,
}


def codes_of(error: Exception, status: int = 500) -> tuple[Code, int]:
    """A failure's code and HTTP status. `status` is the one that Connect's API would give."""
    found = (pair for kind, pair in _BY_KIND.items() if isinstance(error, kind))
    return next(found, (_BY_STATUS.get(status, Code.INTERNAL), status))


def shortened(message: str) -> str:
    """gRPC sends a message as a header, which clients limit."""
    return message.encode(errors="replace")[:LONGEST_MESSAGE].decode(errors="ignore")
