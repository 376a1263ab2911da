"""What each connector should be.

Each revision of a spec is a row of its own, and the highest counts. Were there one row per
connector, a thawed writer's late copy of an old revision would be the one that compaction keeps.
For the same reason a deleted connector keeps a last, empty revision.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any, Literal

import faust
import orjson
from pydantic import Field

from tailrace.config.files import TargetState
from tailrace.config.secrets import Scrubber
from tailrace.core.errors import Fatal
from tailrace.core.plugins import version_of
from tailrace.tables.history import History
from tailrace.tables.moves import Move
from tailrace.tables.shared import Changes, Read, SharedTable, append
from tailrace.tables.stored import Stored

#: So many writes at once.
BURST = 8


def digest_of(config: Mapping[str, str]) -> str:
    return sha256(orjson.dumps(dict(config), option=orjson.OPT_SORT_KEYS)).hexdigest()


class Spec(Stored):
    parts = ("move",)

    name: str
    revision: int = -1
    #: The request that made this revision.
    request: str = ""
    state: TargetState | Literal["DELETED"] = "DELETED"
    config: dict[str, str] = Field(default_factory=dict)
    # What the plugin made of the config, so that a worker without it can still answer.
    kind: str = "unknown"
    tasks: int = 0
    secret_keys: list[str] = Field(default_factory=list)
    #: A task restarts when its run id changes: its own, if it has one, or else this one.
    run: str = ""
    task_runs: dict[str, str] = Field(default_factory=dict)
    #: The tasks that were stopped one by one. They are not placed until they are started.
    stopped_tasks: list[int] = Field(default_factory=list)
    #: A digest of the connector file that was applied last.
    file_digest: str = ""
    #: How far its dead letters are to be replayed. A new config leaves it alone.
    replay: str = ""
    #: The tokens of the ways out that were approved, oldest first. A new config leaves them too.
    resolved: list[str] = Field(default_factory=list)
    #: When the last of them was, by some worker's clock.
    resolved_at: float = 0.0
    #: Notes on this config by the interface that wrote it, without secrets. They go when it does.
    origin: dict[str, str] = Field(default_factory=dict)
    #: A digest of the config that they describe: older releases change that and keep the notes.
    origin_digest: str = ""
    #: The id, verb and time of its latest changes through an API that tells of operations.
    operations: list[tuple[str, str, float]] = Field(default_factory=list)
    #: How often the record of the topics that it has used was reset.
    topics_era: int = 0
    #: If it was imported or cut over. A new config leaves it alone.
    move: Move | None = None
    #: A `TransferRecord`, if Yandex Data Transfer's API created it. A new config leaves it alone.
    transfer: dict[str, Any] | None = None
    #: A `History` of its configs. Older releases keep it as it is, even when they delete.
    history: dict[str, Any] | None = None
    #: Why this worker could not read the row.
    unreadable: str = Field("", exclude=True)

    @property
    def exists(self) -> bool:
        return self.state != "DELETED"

    @property
    def first_task(self) -> int | None:
        """The lowest that is not stopped, which does the connector's chores."""
        return min(set(range(self.tasks)).difference(self.stopped_tasks), default=None)

    @property
    def version_here(self) -> str:
        """That of its plugin on this worker."""
        return version_of("connector", self.config.get("connector.class", ""))

    def run_of(self, task: int) -> str:
        return self.task_runs.get(str(task), self.run)


def _key(name: str, revision: int) -> bytes:
    return orjson.dumps([name, revision])


class Specs(SharedTable):
    def __init__(self, app: faust.App, changes: Changes, read: Read, scrubber: Scrubber) -> None:
        super().__init__(app, "specs", changes, read)
        self._scrubber = scrubber
        self._latest: dict[str, Spec] = {}
        self._revisions: dict[str, set[int]] = defaultdict(set)
        #: Why the writer did not execute some commands of late, by their fingerprints.
        self.refusals: dict[str, str] = {}
        self._writes = 0
        self._hurrying: asyncio.Task[bool] | None = None
        self._watchers: dict[object, list[Spec]] = {}

    def __getitem__(self, name: str) -> Spec:
        """The latest revision, which for an unknown name reads as deleted."""
        return self._latest.get(name) or Spec(name=name)

    def existing(self) -> list[Spec]:
        return [spec for _, spec in sorted(self._latest.items()) if spec.exists]

    def with_deleted(self) -> list[Spec]:
        return [*self._latest.values()]

    @contextmanager
    def watch(self) -> Iterator[list[Spec]]:
        """A list that gains each new revision, however soon that is superseded."""
        watcher = object()
        self._watchers[watcher] = []
        try:
            yield self._watchers[watcher]
        finally:
            del self._watchers[watcher]

    async def store(self, spec: Spec) -> None:
        await self._write(_key(spec.name, spec.revision), spec.encode())
        for revision in sorted(self._revisions[spec.name]):
            if revision < spec.revision:
                await self._write(_key(spec.name, revision), None)

    async def _write(self, key: bytes, value: bytes | None) -> None:
        """Faust passes on one row at each turn of the loop, so a burst is read directly."""
        self._writes += 1
        try:
            offset = await append(self._rows.changelog_topic, key, value)
            while self._writes > BURST and self.position <= offset:
                if not self._hurrying or self._hurrying.done():
                    self._hurrying = asyncio.create_task(self._hurry())
                if not await asyncio.shield(self._hurrying):
                    break
            await self.reach(offset + 1)
        finally:
            self._writes -= 1

    async def _hurry(self) -> bool:
        """Whether it got further."""
        before = self.position
        async with self._reading:
            await self._read_on()
        return self.position > before

    def _index(self, key: bytes, value: bytes | None) -> None:
        name, revision = orjson.loads(key)
        if value is None:
            self._revisions[name].discard(revision)
            return
        self._revisions[name].add(revision)
        if revision <= self[name].revision:
            return
        try:
            spec = Spec.decode(value)
        except Fatal as error:
            spec = Spec(name=name, revision=revision, state="STOPPED", unreadable=str(error))
        if spec.origin and spec.origin_digest != digest_of(spec.config):
            spec = spec.model_copy(update={"origin": {}, "origin_digest": ""})
        self._scrubber.learn(spec.config, spec.secret_keys)
        if spec.history != self[name].history:
            with suppress(Fatal):
                History.of(spec.history).teach(self._scrubber)
        self._latest[name] = spec
        for seen in self._watchers.values():
            seen.append(spec)
