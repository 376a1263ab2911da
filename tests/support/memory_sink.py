"""A sink into a list, which keeps its own offsets as a database does, and refuses on request."""

from dataclasses import dataclass, field
from typing import Literal

from tailrace.agents.job import Connector
from tailrace.config.connector import SinkSettings
from tailrace.config.keys import key
from tailrace.core import plugins
from tailrace.core.errors import Rejected
from tailrace.core.events import Batch, Drain, Tick
from tailrace.core.positions import Pending


class MemorySettings(SinkSettings):
    takes: Literal["json", "bytes"] = key("memory.form", "json", "How values are taken.")

    def columns(self):
        return {"key": "string", "value": self.takes, "header": "string"}

    def form(self, column):
        return self.takes


@dataclass
class MemorySink:
    #: Dicts of topic, partition, offset, key, value and headers.
    rows: list = field(default_factory=list)
    ends: dict = field(default_factory=dict)
    #: Values that hold this text are rejected.
    refuses: str = "\0"
    #: Whether a rejection names "all" its rows, the "first", or "none".
    blames: str = "all"
    rows_offered: int = 0
    largest_batch: int = 0
    others: dict = field(default_factory=dict)

    def install(self, monkeypatch):
        """`others` holds further plugins by name."""
        load, own = plugins.load, Connector(MemorySettings, self._job)

        def find(kind, name, config_key):
            return {"memory": own, **self.others}.get(name) or load(kind, name, config_key)

        monkeypatch.setattr(plugins, "load", find)
        return self

    def column(self, name):
        return [row[name] for row in self.rows]

    async def _job(self, task, events):
        buffered, reached = [], {}
        async for event in events:
            if isinstance(event, Batch):
                records = event.data
                assert records.start == reached.get(records.origin, records.start) <= records.end
                if rejected := self._check(records):
                    yield rejected
                    continue
                buffered += self._new_rows(records)
                reached[records.origin] = records.end
            elif isinstance(event, Tick | Drain) and reached:
                await task.positions.announce({tp: Pending(end) for tp, end in reached.items()})
                self.rows += buffered
                self.ends |= {tp: max(end, self.ends.get(tp, 0)) for tp, end in reached.items()}
                buffered.clear()
                await task.positions.commit(reached)
                reached = {}
            yield event

    def _check(self, records):
        self.rows_offered += len(records)
        self.largest_batch = max(self.largest_batch, len(records))
        values = records.value.to_pylist()
        if bad := [row for row, value in enumerate(values) if self.refuses in str(value)]:
            return Rejected(
                {"all": bad, "first": bad[:1], "none": []}[self.blames], "it is refused"
            )
        return None

    def _new_rows(self, records):
        columns = records.shown_places(), records.key, records.value, records.headers
        return [
            place | {"key": key, "value": value, "headers": [(*h.values(),) for h in headers]}
            for offset, place, key, value, headers in zip(
                records.offsets, *(column.to_pylist() for column in columns), strict=True
            )
            if offset >= self.ends.get(records.origin, 0)
        ]
