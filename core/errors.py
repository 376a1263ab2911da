"""The kinds of failure. The type, never the text, picks the engine's response."""

from collections.abc import Sequence


class TailraceError(Exception):
    """A failure whose message is written for the person on call."""


class Transient(TailraceError):
    """May pass by itself: the task drops its buffers, waits and resumes from its position."""


class Fenced(TailraceError):
    """Another owner has moved on: the task drops its buffers and rejoins its group."""


class Fatal(TailraceError):
    """Needs a person: the task stops and shows as FAILED."""


class Rejected(TailraceError):
    """Some rows of a batch cannot be used, and none of the batch has been kept.

    `rows` are ascending indexes into the batch and `reason` describes the first of them. They
    need not be all the bad rows. The reason never quotes record contents, which may be secret.
    """

    def __init__(self, rows: Sequence[int], reason: str) -> None:
        super().__init__(reason)
        self.rows = rows
        self.reason = reason


class InvalidConfig(TailraceError):
    """Settings that are refused, as a message for each key at fault."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__("; ".join(f"{key}: {message}" for key, message in problems.items()))
        self.problems = problems


def require_format(what: str, found: object, known: int) -> None:
    """Refuse something stored in a format that this release cannot read."""
    if found != known:
        raise Fatal(f"{what} has format version {found}, and this release reads {known}: upgrade")
