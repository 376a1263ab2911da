"""The verb that publishes a file. It talks to Kafka itself, and needs no worker."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from tailrace.app.verbs import SOMETHING_FAILED, main, printable, remark

#: The key that each flag sets, what it takes, and what it means.
FLAGS = {
    "--topic": ("topic", "NAME", "The topic."),
    "--brokers": ("brokers", "HOST:PORT,...", "Default: $TAILRACE_BROKER."),
    "--input-format": ("input.format", "FORMAT", "csv, jsonl, parquet, avro or lines."),
    "--delimiter": ("input.delimiter", "CHARACTER", "Of CSV. Default: the header's."),
    "--encoding": ("input.encoding", "NAME", "Of text. Default: UTF-8."),
    "--header-line": ("input.header.line", "N", "Where CSV's header is, under a title."),
    "--types": ("input.types", "FIELD:TYPE,...", "Such as id:long,price:decimal(10,2)."),
    "--format": ("format", "FORMAT", "Of values: json, csv, bytes or avro."),
    "--key-field": ("key.field", "FIELD", "Holds each record's key."),
    "--time-field": ("time.field", "FIELD", "Holds its time."),
    "--partition-field": ("partition.field", "FIELD", "Holds its partition."),
    "--compression": ("compression", "CODEC", "none, gzip, snappy, lz4 or zstd."),
    "--kafka-properties": ("kafka.properties", "KEY:VALUE,...", "Further producer keys."),
    "--registry": ("schema.registry.url", "URL", "A Schema Registry, for Avro."),
    "--create": ("topic.creation.default.partitions", "PARTITIONS", "Create a missing topic."),
}
#: Seconds between lines of progress, where there is no terminal to redraw one.
LOG_SECONDS = 5


def _with_flags(command: Any) -> Any:
    for flag, (_, metavar, text) in reversed(FLAGS.items()):
        command = click.option(flag, metavar=metavar, help=text)(command)
    return command


@main.command()
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True, exists=True))
@_with_flags
@click.option("--keep-fields", is_flag=True, help="Leave those fields in the value too.")
@click.option("--async", "is_async", is_flag=True, help="Do not wait for each block.")
@click.option("--config", type=click.Path(path_type=Path), help="A file of settings, or CDAP's.")
@click.option("--set", "keys", multiple=True, metavar="KEY=VALUE", help="Any other setting.")
@click.option(
    "--arg", multiple=True, metavar="NAME[=VALUE]", help="For ${NAME}. Default value: $NAME."
)
@click.option("--from-line", default=1, type=click.IntRange(1), help="Skip the rows before it.")
def publish(
    file: str,
    config: Path | None,
    keys: Sequence[str],
    arg: Sequence[str],
    from_line: int,
    keep_fields: bool,
    is_async: bool,
    **flags: str | None,
) -> None:
    """Publish the rows of FILE, or of standard input, to a topic."""
    # Starting its threads takes longer than a small file does, and they are never used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tailrace.service import publish as api

    settings = _from_file(config) if config else {}
    settings |= _pairs("--set", keys, {})
    for flag, (name, _, _) in FLAGS.items():
        if (value := flags[flag[2:].replace("-", "_")]) is not None:
            settings[name] = value
    settings |= {k: "true" for k, on in (("async", is_async), ("keep.fields", keep_fields)) if on}
    progress = _Progress()
    try:
        outcome = api.publish(
            _standard_input() if file == "-" else file,
            settings,
            arguments=_pairs("--arg", arg, os.environ),
            from_line=from_line,
            on_failure=progress.fail,
            on_progress=progress.show,
        )
    except api.PublishError as error:
        outcome = error.outcome
    except KeyboardInterrupt:
        outcome = progress.outcome or api.Outcome(next_line=from_line)
        outcome.error = "it was interrupted"
    progress.clear()
    for note in outcome.notes:
        remark("Note", note)
    click.echo(f"Published {outcome.published:,} records; {outcome.failed:,} failed.")
    if outcome.error:
        hint = f". To go on, give --from-line {outcome.next_line}" if outcome.published else ""
        remark("Error", outcome.error + hint)
    if not outcome.is_ok:
        sys.exit(1 if outcome.error else SOMETHING_FAILED)


def _standard_input() -> Any:
    """Unbuffered: Python aborts at exit if a thread waits for a buffered one."""
    return getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)


def _pairs(flag: str, entries: Sequence[str], defaults: Mapping[str, str]) -> dict[str, str]:
    pairs = {}
    for name, equals, value in (entry.partition("=") for entry in entries):
        if not (equals or name in defaults):
            bare = ", or the name of a variable that is set" * bool(defaults)
            raise click.UsageError(f"{flag} takes NAME=VALUE{bare}.")
        pairs[name.strip()] = value if equals else defaults[name]
    return pairs


def _from_file(path: Path) -> dict[str, str]:
    """Flat settings, a connector's file, or a stage of a CDAP pipeline."""
    from tailrace.config.files import flatten, read_document, without_nulls

    document = read_document(path)
    for wrapper in ("plugin", "properties", "config"):
        if isinstance(document.get(wrapper), dict):
            document = document[wrapper]
    return without_nulls(flatten(document))


class _Progress:
    def __init__(self) -> None:
        self.outcome: Any = None
        self._started = self._logged = time.monotonic()
        self._redraws = sys.stderr.isatty()

    def show(self, outcome: Any) -> None:
        self.outcome, now = outcome, time.monotonic()
        rate = outcome.published / (now - self._started)
        text = f"{outcome.published:,} published, {outcome.failed:,} failed, {rate:,.0f} a second"
        if self._redraws:
            click.echo(f"\r{text}\x1b[K", err=True, nl=False)
        elif now - self._logged >= LOG_SECONDS:
            self._logged = now
            click.echo(text, err=True)

    def fail(self, failure: Any) -> None:
        self.clear()
        click.echo(f"Line {failure.line}: {printable(failure.reason)}", err=True)

    def clear(self) -> None:
        if self._redraws:
            click.echo("\r\x1b[K", err=True, nl=False)
