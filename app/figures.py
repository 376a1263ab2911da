"""Rates, lag and staleness, in the words that the verbs show them in."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from tailrace.app.partition_verbs import duration, time_left
from tailrace.app.verbs import Session, remark

Json = dict[str, Any]


def scaled(value: float | None, base: int = 1000, units: Sequence[str] = ("", *"kMGT")) -> str:
    """In about three digits."""
    if value is None:
        return "?"
    power = 0
    while value >= 999.5 and power < len(units) - 1:
        value, power = value / base, power + 1
    digits = f"{value:.0f}" if value >= 99.5 else f"{value:.3g}"
    return digits + units[power]


def size(value: float | None) -> str:
    return scaled(value, 1024, (" B", " KiB", " MiB", " GiB", " TiB"))


def stale_text(stale: Json) -> str:
    since = datetime.fromtimestamp(stale["since"]).astimezone().isoformat(" ", "seconds")
    return f"as of {since}: {stale['reason']}"


def warn_if_stale(replies: Iterable[Json]) -> None:
    if stale := next(filter(None, (reply.get("stale") for reply in replies)), None):
        remark("stale", stale_text(stale))


def show_lags(session: Session, statuses: Iterable[Json]) -> None:
    """Takes statuses that were asked for with `lag=true`."""
    rows = [
        (
            status["name"],
            "unknown" if records is None else records,
            duration(status["lag_seconds"]),
            time_left(status, records),
            status["lag_note"] or "",
        )
        for status in statuses
        if (records := status.get("lag_records")) is not None or status.get("lag_note")
    ]
    if rows:
        session.show_more(("CONNECTOR", "LAG", "AGE", "TIME LEFT", "NOTE"), rows)
