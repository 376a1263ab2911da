"""Publishing a file, a stream or an Arrow table: the Python API, and what the command runs."""

import io
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import uvloop

from tailrace.agents.publish.stream import Outcome, Stream
from tailrace.config.clients import check_clients
from tailrace.config.environment import load_worker_settings
from tailrace.config.secrets import Scrubber, secret_keys
from tailrace.core.errors import Fatal, InvalidConfig, TailraceError
from tailrace.formats.publish import inputs
from tailrace.formats.publish.blocks import Block, Failed
from tailrace.targets.publish.settings import PublishSettings, with_arguments

__all__ = ["Failed", "Outcome", "PublishError", "publish", "publish_async"]


class PublishError(TailraceError):
    """Some rows were not published. `outcome` says which, and what was."""

    def __init__(self, outcome: Outcome) -> None:
        told = [f"{outcome.published} records were published"]
        if outcome.failed:
            line, reason = outcome.failures[0]
            told.append(f"{outcome.failed} failed, the first on line {line}: {reason}")
        if outcome.error:
            told.append(f"it stopped at line {outcome.next_line}: {outcome.error}")
        super().__init__("; ".join(told))
        self.outcome = outcome


def publish(source: Any, settings: Mapping[str, object], **options: Any) -> Outcome:
    """`publish_async`, for a caller with no event loop."""
    return uvloop.run(publish_async(source, settings, **options))


async def publish_async(
    source: Any,
    settings: Mapping[str, object],
    *,
    arguments: Mapping[str, str] = {},
    from_line: int = 1,
    on_failure: Callable[[Failed], None] = lambda failure: None,
    on_progress: Callable[[Outcome], None] = lambda outcome: None,
) -> Outcome:
    """Publish a path, a binary stream, or anything that exports an Arrow stream, such as a table.

    Raises `InvalidConfig` before anything is sent, and `PublishError` unless every row was.
    """
    given = {name: str(value) for name, value in settings.items() if value is not None}
    config = {"name": "publish", "connector.class": "publish"} | with_arguments(given, arguments)
    scrubber = Scrubber(config, secret_keys(PublishSettings, config))
    worker, _ = load_worker_settings(os.environ)
    # Whoever runs this may read any of their files, and choose any client keys.
    worker = worker.model_copy(update={"store_paths": (os.sep,), "override_policy": "all"})
    try:
        parsed, notes = PublishSettings.parse(config | {"file": ""})
        notes |= check_clients(parsed, worker)
    except InvalidConfig as error:
        raise scrubber.refusal(error) from None
    noted = [f"{name} has no effect: {why}" for name, why in notes.items()]
    outcome = Outcome(next_line=from_line, notes=noted)
    blocks = (_since(block, from_line) for block in _blocks(source, parsed))
    await Stream(parsed, worker, outcome, on_failure, on_progress).run(blocks)
    outcome.error = outcome.error and scrubber.scrub(outcome.error)
    if not outcome.is_ok:
        raise PublishError(outcome)
    return outcome


def _blocks(source: Any, settings: PublishSettings) -> Iterator[Block]:
    if hasattr(source, "__arrow_c_stream__"):
        return inputs.table_blocks(pa.RecordBatchReader.from_stream(source))
    is_path = isinstance(source, str | os.PathLike)
    if not (is_path or hasattr(source, "read")) or isinstance(source, io.TextIOBase):
        wanted = "a path, a binary stream or an Arrow table"
        raise TypeError(f"the source must be {wanted}, not {type(source).__name__}")
    name = os.fspath(source) if is_path else str(getattr(source, "name", "a stream"))
    form = inputs.format_of(name, settings)

    def read() -> Iterator[Block]:
        try:
            if not is_path:
                yield from inputs.stream_blocks(source, form, settings)
                return
            with Path(name).open("rb") as file:
                yield from inputs.stream_blocks(file, form, settings)
        except OSError as error:
            raise Fatal(f"cannot read {name}: {error.strerror or error}") from None

    return read()


def _since(block: Block, line: int) -> Block:
    first = int(block.lines.searchsorted(line))
    failures = [failure for failure in block.failures if failure.line >= line]
    return replace(block, lines=block.lines[first:], rows=block.rows[first:], failures=failures)
