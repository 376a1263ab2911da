"""The live screen of `tailrace top`."""

import os
import select
import sys
import termios
import time
import tty
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Thread

from rich.cells import cell_len
from rich.console import Console
from rich.live import Live
from rich.text import Text

from tailrace.app.figures import Json, scaled, size, stale_text
from tailrace.app.top_table import HEADINGS, cells
from tailrace.app.verbs import printable
from tailrace.core.errors import TailraceError

POLL_SECONDS, KEY_SECONDS = 2.0, 0.25
#: A call that takes longer is shown as unanswered.
PATIENCE = 5.0
STYLES = {
    **dict.fromkeys(("failed", "held"), "red"),
    **dict.fromkeys(("retrying", "at-risk"), "yellow"),
    **dict.fromkeys(("paused", "stopped"), "dim"),
}
TEXT_COLUMNS = ("NAME", "HEALTH", "PROBLEM")
#: What a narrow terminal does without, in this order.
EXPENDABLE = ("BYTES/S", "SKIPPED", "COMMIT", "TASKS", "PROBLEM", "AGE", "RECORDS/S")
MIN_NAME_WIDTH, MIN_PROBLEM_WIDTH, GAP = 16, 16, "  "


class _Poller:
    """On a thread, so that keys and resizes work while a worker is silent."""

    def __init__(self, first: Json, fetch: Callable[[], Json]) -> None:
        self.overview = first
        self._fetch = fetch
        self._fault: str | None = None
        self._answered_at = time.monotonic()
        Thread(target=self._poll, daemon=True).start()

    @property
    def trouble(self) -> str | None:
        age = time.monotonic() - self._answered_at
        if self._fault or age > POLL_SECONDS + PATIENCE:
            return f"{age:.0f}s old: {self._fault or 'the worker does not answer'}"
        return None

    def _poll(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            try:
                self.overview = self._fetch()
                self._fault, self._answered_at = None, time.monotonic()
            except TailraceError as error:
                self._fault = str(error)


def watch(first: Json, fetch: Callable[[], Json]) -> None:
    poller, console, shown = _Poller(first, fetch), Console(), None
    with (
        suppress(KeyboardInterrupt),
        _keys() as next_keys,
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            if (state := (poller.overview, poller.trouble, console.size)) != shown:
                overview, trouble, (width, height) = shown = state
                live.update(screen(overview, trouble, width, height), refresh=True)
            if b"q" in next_keys().lower():
                return


@contextmanager
def _keys() -> Iterator[Callable[[], bytes]]:
    """Gives a function that waits a moment for keys."""
    terminals = [sys.stdin.fileno()] if sys.stdin.isatty() else []

    def next_keys() -> bytes:
        ready, _, _ = select.select(terminals, [], [], KEY_SECONDS)
        # Reading nothing means that the terminal has closed.
        return (os.read(ready[0], 64) or b"q") if ready else b""

    modes = {terminal: termios.tcgetattr(terminal) for terminal in terminals}
    try:
        for terminal in terminals:
            tty.setcbreak(terminal)
        yield next_keys
    finally:
        for terminal, mode in modes.items():
            with suppress(termios.error):
                termios.tcsetattr(terminal, termios.TCSAFLUSH, mode)


def screen(overview: Json, trouble: str | None, width: int, height: int) -> Text:
    lines = [_line(text, "bold") for text in _summary(overview)]
    stale = overview["stale"] and f"STALE {stale_text(overview['stale'])}"
    lines += [_line(text, "bold red") for text in (trouble, stale, overview["note"]) if text]
    connectors = overview["connectors"]
    rows = connectors[: max(0, height - len(lines) - 3)]
    more = len(connectors) - len(rows)
    lines += [Text(), *_table(rows, width), _line(f"{more} more. " * bool(more) + "q quits", "dim")]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Text("\n", no_wrap=True).join(lines[:height])


def _line(text: str, style: str) -> Text:
    return Text(printable(text), style)


def _summary(overview: Json) -> tuple[str, str]:
    connectors, workers = overview["connectors"], overview["workers"]

    def total(rows: list[Json], field: str) -> float | None:
        values = [row[field] for row in rows]
        return None if None in values else sum(values)

    healths = Counter(row["health"] for row in connectors)
    counts = ", ".join(f"{count} {health}" for health, count in healths.items()) or "none"
    versions = ", ".join(sorted({worker["version"] or "unknown" for worker in workers}))
    used, limit = (size(total(workers, f"memory_{each}_bytes")) for each in ("used", "limit"))
    records, sizes = (total(connectors, f"{each}_per_second") for each in ("records", "bytes"))
    return (
        f"Connectors: {counts}",
        f"Workers: {len(workers)} ({versions})  Memory: {used} of {limit}"
        f"  {scaled(records)} records/s  {size(sizes)}/s",
    )


def _table(connectors: list[Json], width: int) -> Iterator[Text]:
    rows = [HEADINGS, *([*map(printable, cells(row))] for row in connectors)]
    columns = zip(HEADINGS, zip(*rows, strict=True), strict=True)
    widths = _fit({heading: max(map(cell_len, column)) for heading, column in columns}, width)
    styles = ["reverse", *(STYLES.get(row["health"], "") for row in connectors)]
    for row, style in zip(rows, styles, strict=True):
        parts = []
        for heading, cell in zip(HEADINGS, row, strict=True):
            if heading in widths:
                parts.append(part := Text(cell, overflow="ellipsis"))
                part.align("left" if heading in TEXT_COLUMNS else "right", widths[heading])
        yield Text(GAP, style).join(parts)


def _fit(wanted: dict[str, int], width: int) -> dict[str, int]:
    """Drop columns until the rest fit. Names, and then problems, get the room that is left."""
    least = {"NAME": MIN_NAME_WIDTH, "PROBLEM": MIN_PROBLEM_WIDTH}
    widths = {heading: min(each, least.get(heading, each)) for heading, each in wanted.items()}

    def room() -> int:
        return width - sum(widths.values()) - len(GAP) * (len(widths) - 1)

    for heading in EXPENDABLE:
        if room() < 0:
            del widths[heading]
    widths["NAME"] = max(1, min(wanted["NAME"], widths["NAME"] + room()))
    if "PROBLEM" in widths:
        widths["PROBLEM"] += room()
    return widths
