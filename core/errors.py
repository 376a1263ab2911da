"""The kinds of failure. The type, never the text, picks the engine's response."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any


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

    `rows` are ascending indexes into the batch. Each may become a dead letter, so list only rows
    that are bad, and for speed all that one check finds. With no rows, the engine finds the bad
    ones by trying halves. `reason` is one text for all, or one for each. It never quotes record
    contents, which may be secret. A `retriable` rejection is tried for `errors.retry.timeout`.
    """

    def __init__(
        self, rows: Sequence[int], reason: str | Sequence[str], *, retriable: bool = False
    ) -> None:
        self.rows = rows
        self.reason = reason if isinstance(reason, str) else reason[0]
        self.reasons = [reason] * len(rows) if isinstance(reason, str) else reason
        self.retriable = retriable
        super().__init__(self.reason)

    def among(self, rows: Any) -> "Rejected":
        """This rejection of some items as one of their rows: item i belongs to `rows[i]`."""
        reasons: dict[int, str] = {}
        for item, reason in zip(self.rows, self.reasons, strict=True):
            reasons.setdefault(int(rows[item]), reason)
        blamed = sorted(reasons)
        texts = [reasons[row] for row in blamed] or self.reason
        return Rejected(blamed, texts, retriable=self.retriable)


class Unready(Exception):
    """A converter or transform lacks something from outside, such as a schema.

    The engine awaits `prepare`, which may raise `Transient` or `Fatal`, and then calls it again.
    """

    def __init__(self, prepare: Callable[[], Awaitable[None]]) -> None:
        self.prepare = prepare


class InvalidConfig(TailraceError):
    """Settings that are refused, as a message for each key at fault."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__("; ".join(f"{key}: {message}" for key, message in problems.items()))
        self.problems = problems


def require_format(what: str, found: object, known: int) -> None:
    """Refuse something stored in a format that this release cannot read."""
    if found != known:
        raise Fatal(f"{what} has format version {found}, and this release reads {known}: upgrade")
