"""A restore from start to end. After any fault it goes on from what it has committed."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing

from tailrace.agents.chores import backoff
from tailrace.agents.outlet import side_clients
from tailrace.agents.restore.ledger import Ledger, Mark
from tailrace.agents.restore.progress import Progress, TopicProgress
from tailrace.agents.restore.reader import Reader
from tailrace.agents.restore.request import Request
from tailrace.agents.restore.survey import Source, Survey
from tailrace.agents.restore.target import Target
from tailrace.config.clients import Client
from tailrace.config.worker import WorkerSettings
from tailrace.core.compute import compute
from tailrace.core.errors import Fatal, Fenced, Transient
from tailrace.core.positions import TopicPartition
from tailrace.targets.objects.base import ArchiveSettings
from tailrace.targets.objects.store import Store
from tailrace.wire.cluster import Cluster
from tailrace.wire.codecs import Codec
from tailrace.wire.packing import pack
from tailrace.wire.produce import Producer
from tailrace.wire.transaction import Transaction

COMMIT_SECONDS = 1.0
#: A killed restore holds up the target's readers for this long, unless it is run again.
TRANSACTION_TIMEOUT_MS = 30_000


async def run_restore(
    settings: ArchiveSettings, worker: WorkerSettings, request: Request, progress: Progress
) -> None:
    """Transient faults are retried for ever, and shown in `progress`."""
    prefix = _fixed_prefix(settings) if request.prefix is None else request.prefix
    survey = Survey(prefix, request, settings.selects, progress)
    clients = await asyncio.to_thread(side_clients, "letters", settings, worker)
    waiting: list[TopicRestore] | None = None
    failures = 0
    while True:
        try:
            async with settings.open_store() as store:
                store.patience.watch(progress.show_trouble)
                if waiting is None:
                    sources = await survey.sources(store)
                    waiting = [TopicRestore(each, request, progress, *clients) for each in sources]
                    progress.state = "WRITING"
                while waiting and not request.dry_run:
                    await waiting[0].attempt(store)
                    del waiting[0]
            return
        except (Transient, Fenced) as error:
            failures = failures + 1 if progress.trouble else 1
            progress.trouble = str(error)
            await asyncio.sleep(backoff(failures))


def _fixed_prefix(settings: ArchiveSettings) -> str:
    naming = settings.naming()
    text = (naming.prefix or naming.template).pieces[0]
    # A partitioner's folder may follow the last slash.
    return text[: text.rfind("/") + 1] if settings.partitioner_class else text


class TopicRestore:
    def __init__(
        self, source: Source, request: Request, progress: Progress, writer: Client, admin: Client
    ) -> None:
        target = request.target_of(source.topic)
        self._source = source
        self._request = request
        self._progress = progress
        self._writer, self._admin = writer, admin
        self._ledger = Ledger(target, [source.topic, source.id, *request.choice])
        self._marks: dict[int, Mark] = {}
        self._passed: dict[int, int] = {}
        self._has_begun = False
        self._shown = TopicProgress(
            source.topic, source.id, target, len(source.files), source.records
        )
        progress.topics.append(self._shown)

    async def attempt(self, store: Store) -> None:
        with Cluster(self._writer, "tailrace-restore") as cluster:
            target = Target(cluster, self._source, self._request)
            await self._ledger.claim(cluster)
            name = f"tailrace-restore-{target.name}"
            async with Transaction(cluster, name, TRANSACTION_TIMEOUT_MS) as transaction:
                if refusal := await transaction.start():
                    raise Fatal(f"a restore needs transactions, and {refusal}")
                await self._recover(cluster, target)
                starts = await compute(lambda: dict(self._unfinished()))
                self._show()
                if not starts:
                    return
                await target.check_configs(self._progress)
                if not self._request.append:
                    ours = {at: self._marks[at].target_offset for at in starts}
                    await target.check_holds_no_others(ours)
                async with Producer(cluster, transaction) as producer:
                    reader = Reader(store, self._source, self._request, starts)
                    await self._copy(reader, producer, target)

    async def _recover(self, cluster: Cluster, target: Target) -> None:
        partitions = sorted(self._source.files)
        found = await self._ledger.read(cluster, partitions)
        topic_id = (await target.ensure(self._admin)).id
        ends = await target.ends(partitions)
        fresh = Mark(self._request.from_offset, target_id=topic_id)
        for partition in partitions:
            mark = found.get(partition, fresh)
            # With no topic ids, only its emptiness tells that the target was made anew.
            if mark.target_id != topic_id or not (topic_id or ends[partition]):
                mark = fresh
            if ends[partition] < mark.target_offset:
                raise Fatal(
                    f"{TopicPartition(target.name, partition)} has lost records that were restored"
                    " to it: delete the topic and restore it again"
                )
            self._marks[partition] = mark
        if not self._has_begun:
            self._shown.written_earlier = sum(mark.written for mark in self._marks.values())
            self._has_begun = True

    def _unfinished(self) -> Iterator[tuple[int, int]]:
        """The partitions with records left, and where those start."""
        for partition, mark in self._marks.items():
            groups = [piece.group for piece in self._source.pieces(partition, self._request)]
            begun = sum(group.records for group in groups if group.first_offset < mark.offset)
            if mark.written and begun > mark.passed:
                self._progress.warn(
                    f"the archive has gained files of topic {self._source.topic} with offsets that"
                    " an earlier run had passed. Unless they are copies, the target lacks records"
                )
            self._passed[partition] = begun
            if mark.offset < self._source.ends[partition]:
                yield partition, mark.offset

    async def _copy(self, reader: Reader, producer: Producer, target: Target) -> None:
        moved: dict[int, Mark] = {}
        commit_at = time.monotonic() + COMMIT_SECONDS
        async with aclosing(reader.batches()) as batches:
            async for records, passed in batches:
                partition = records.origin.partition
                tp = TopicPartition(target.name, partition)
                for batch in await compute(list, pack(records, Codec.LZ4, target.size_limit)):
                    await producer.send(tp, batch, target.judge)
                mark = moved.get(partition) or self._marks[partition]
                written = mark.written + len(records)
                moved[partition] = mark._replace(offset=records.end, written=written, passed=passed)
                if time.monotonic() >= commit_at:
                    await self._commit(producer, target, moved)
                    moved, commit_at = {}, time.monotonic() + COMMIT_SECONDS
        await self._commit(producer, target, moved)

    async def _commit(self, producer: Producer, target: Target, moved: dict[int, Mark]) -> None:
        await producer.flush()
        for partition, mark in moved.items():
            end = producer.ends.get(TopicPartition(target.name, partition), mark.target_offset)
            moved[partition] = mark._replace(target_offset=end)
        await self._ledger.commit(producer, moved)
        self._marks |= moved
        self._passed |= {partition: mark.passed for partition, mark in moved.items()}
        self._progress.trouble = None
        self._show()

    def _show(self) -> None:
        self._shown.passed = sum(self._passed.values())
        self._shown.written = sum(mark.written for mark in self._marks.values())
