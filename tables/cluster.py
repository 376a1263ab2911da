"""One worker's view of its cluster: the specs, the status and who is alive."""

from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

import faust

from tailrace.config.clients import worker_client
from tailrace.config.secrets import Scrubber, secret_keys
from tailrace.config.worker import WorkerSettings
from tailrace.tables.pulses import NOTICE, Pulses
from tailrace.tables.shared import Changes, SharedTable
from tailrace.tables.specs import Specs
from tailrace.tables.status import Statuses
from tailrace.tables.topics import COMPACTED, SHORT_LIVED, Topics, with_defaults
from tailrace.tables.vault import StoredVault
from tailrace.wire.log import Pairs


def worker_id(url: str) -> str:
    """The host:port of a worker's URL. Its path tells apart processes that share them."""
    return urlsplit(url).netloc


class Cluster:
    def __init__(self, app: faust.App, settings: WorkerSettings) -> None:
        self.app = app
        self.changes = Changes()
        # Without the keys that name plugins, which would be imported before they are needed.
        named = (".converter", ".class", ".type")
        keys = {k: text for k, text in settings.keys_under("").items() if not k.endswith(named)}
        self.scrubber = Scrubber(keys, secret_keys(WorkerSettings, keys))
        self.specs = Specs(app, self.changes, self._read, self.scrubber)
        self.vault = StoredVault(
            self.specs, settings.sealing_keys, settings.providers, lambda: self.workers
        )
        self.settings = settings.with_vault(self.vault)
        self.statuses = Statuses(app, self.changes, self._read)
        # No offsets are committed: each new writer replays the commands, which is harmless.
        self.commands = app.topic(
            settings.internal_topic("commands"),
            value_serializer="raw",
            allow_empty=True,
            acks=False,
        )
        self.topics = Topics(
            worker_client(settings),
            settings.workers_group,
            {
                self.specs.topic: with_defaults(settings.specs_topic, COMPACTED),
                self.statuses.topic: with_defaults(settings.status_topic, COMPACTED),
                self.commands.get_topic_name(): with_defaults(settings.specs_topic, SHORT_LIVED),
            },
            (settings.internal_topic("pulses"), with_defaults(settings.status_topic, SHORT_LIVED)),
        )
        self.pulses = Pulses()
        self.statuses.notices.listen(NOTICE, self.pulses.take_notice)
        #: The URLs of the live workers: none until this one has joined and read the tables.
        self.workers: tuple[str, ...] = ()
        #: Why this worker cannot reach its Kafka, while it cannot.
        self.outage: str | None = None
        app.on_rebalance_complete.connect(self._on_rebalance_complete)

    @property
    def me(self) -> str:
        return str(self.app.conf.canonical_url)

    async def catch_up(self, table: SharedTable) -> None:
        """Wait until all that any worker has stored so far is seen here."""
        await table.reach(await self.topics.end(table.topic))

    def _read(self, topic: str, start: int) -> AsyncIterator[tuple[Pairs, int]]:
        return self.topics.read(topic, start)

    async def _on_rebalance_complete(self, *_args: Any, **_kwargs: Any) -> None:
        self.workers = tuple(sorted(self.app.assignor.tables_metadata()))
        self.changes.notify()
