"""What `restore` and `verify` share: they run in a worker or from a file, and show progress."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from tailrace.app.allocator import return_memory_promptly
from tailrace.app.client import connector_path
from tailrace.app.verbs import Session

FILE = click.Path(path_type=Path)


def local_options(verb: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    options = [
        click.option("--file", type=FILE, help=f"A connector's file, to {verb} with no worker."),
        click.option(
            "--broker", metavar="HOST:PORT", help="With --file. Default: $TAILRACE_BROKER."
        ),
        click.option("--topic", multiple=True, help="Only this topic. It may be repeated."),
        click.option(
            "--partition", multiple=True, metavar="P", help="Only this one. It may be repeated."
        ),
    ]

    def declare(function: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            function = option(function)
        return function

    return declare


def follow(
    session: Session,
    verb: str,
    name: str | None,
    file: Path | None,
    broker: str | None,
    given: Mapping[str, Any],
    show: Callable[[Any], None],
) -> None:
    """Run the verb with the options `given`, and pass on each of its reports."""
    if (name is None) == (file is None):
        raise click.UsageError("Give a connector's NAME or --file, and not both.")
    if broker is not None and not (file and broker.strip()):
        raise click.UsageError("--broker needs an address, and --file.")
    options = {
        option.replace("_", "-"): ",".join(value) if isinstance(value, tuple) else str(value)
        for option, value in given.items()
        if value not in (None, (), False)
    }
    if file:
        return_memory_promptly()
        from tailrace.app.local_runs import run_from_file

        run_from_file(verb, file, broker, options, show)
    else:
        for report in session.stream("POST", connector_path(name or "", verb), options):
            show(report)


class ProgressLine:
    """On standard error: one line that changes on a terminal, else a line per change."""

    def __init__(self) -> None:
        self._line = ""
        self._is_terminal = sys.stderr.isatty()

    def show(self, line: str) -> None:
        self.clear()
        if line and (self._is_terminal or line != self._line):
            click.echo(line, err=True, nl=not self._is_terminal)
        self._line = line

    def clear(self) -> None:
        if self._is_terminal:
            click.echo("\r" + " " * len(self._line) + "\r", err=True, nl=False)
