"""A connector that appends values to a file, at least once."""

import asyncio
import os
from pathlib import Path

from tailrace.agents.job import Connector
from tailrace.config.connector import SinkSettings
from tailrace.config.keys import key
from tailrace.core.events import Batch


class LinesSettings(SinkSettings):
    # Not a path: a connector's config must not choose where on a worker's disk to write.
    file: str = key("lines.file", "out", "A name in $ACME_LINES_FOLDER.", pattern=r"^\w+$")

    def columns(self):
        return {"value": "json"}


def append(path, lines):
    with path.open("a", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
        file.flush()
        os.fsync(file.fileno())


async def write_lines(task, events):
    path = Path(os.environ["ACME_LINES_FOLDER"], f"{task.settings.file}-{task.index}.jsonl")
    async for event in events:
        if isinstance(event, Batch):
            records = event.data
            await asyncio.to_thread(append, path, records.value.drop_null().to_pylist())
            await task.positions.commit({records.origin: records.end})
        yield event


CONNECTOR = Connector(LinesSettings, write_lines)
