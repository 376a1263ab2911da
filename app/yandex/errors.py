"""Failures as the status codes of gRPC, which Yandex's REST API uses too."""

from tailrace.core.errors import InvalidConfig, TailraceError, Transient
from tailrace.service.connectors import Conflict, Forbidden, NotFound, TimedOut

INTERNAL = 13
LONGEST_MESSAGE = 2000


class AlreadyExists(TailraceError):
    pass


class Unauthenticated(TailraceError):
    pass


#: Each failure's code, and its HTTP status.
_CODES: dict[type[TailraceError], tuple[int, int]] = {
    InvalidConfig: (3, 400),
    TimedOut: (4, 504),
    NotFound: (5, 404),
    AlreadyExists: (6, 409),
    Forbidden: (7, 403),
    Conflict: (9, 400),
    Transient: (14, 503),
    Unauthenticated: (16, 401),
}
_BY_STATUS = {400: 3, 401: 16, 403: 7, 404: 5, 405: 12, 413: 8}


def codes_of(error: Exception) -> tuple[int, int]:
    return next((pair for kind, pair in _CODES.items() if isinstance(error, kind)), (INTERNAL, 500))


def code_for_status(status: int) -> int:
    return _BY_STATUS.get(status, INTERNAL)


def shortened(message: str) -> str:
    """gRPC sends a message as a header, which clients limit."""
    return message.encode(errors="replace")[:LONGEST_MESSAGE].decode(errors="ignore")
