"""Transactions whose markers Kafka has dropped, as it does for a partition with no leader.

On a broker that does not verify writes, a partition that was never added gets no marker either.
"""

import asyncio
import threading
from contextlib import closing

import confluent_kafka as rd
import pytest

from tailrace.agents.store import POSITIONS_TOPIC
from tailrace.core.errors import Fatal
from tailrace.core.positions import TopicPartition
from tailrace.targets.kafka import offset_map
from tailrace.testing.sandbox import Kafka
from tailrace.wire import offsets
from tailrace.wire.transaction import Transaction
from tests.support import kafka as client
from tests.support.mirror_flow import Flow, varied
from tests.support.waiting import eventually

GROUP = "the group"
OWN = {POSITIONS_TOPIC, offset_map.TOPIC}


@pytest.fixture(scope="module")
def lax_kafka():
    with Kafka({"transaction.partition.verification.enable": False}) as server:
        yield server


@pytest.fixture
def flow(kafka, lax_kafka, unique, monkeypatch):
    monkeypatch.setattr(offsets, "UNSTABLE_PATIENCE", 0.3)
    flow = Flow(kafka, lax_kafka, unique("hanging"))
    flow.create()
    flow.produce(varied(5))
    return flow


def leave_hanging(flow, unmarked, *, commit, rename=str):
    """Copy some records, and then die after a transaction that wrote no marker to `unmarked`."""
    add, start, is_armed = Transaction._add, Transaction.start, threading.Event()

    async def start_renamed(self):
        self.id = rename(self.id)
        return await start(self)

    async def add_some(self, partitions, groups):
        if is_armed.is_set():
            # A transaction needs one partition at least.
            partitions = [tp for tp in partitions if tp.topic not in unmarked]
            groups, self._usual = () if GROUP in unmarked else groups, ((), ())
            partitions.append(TopicPartition(f"spare-{flow.topic}", 0))
        await add(self, partitions, groups)

    async def end_and_die(self):
        dies = is_armed.is_set()
        await self.end(commit=commit or not dies)
        if dies:
            await asyncio.sleep(0.1)
            raise Fatal("died")

    client.create_topic(flow.target, f"spare-{flow.topic}", 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Transaction, "start", start_renamed)
        patch.setattr(Transaction, "_add", add_some)
        patch.setattr(Transaction, "commit", end_and_die)
        with flow.task() as task:
            flow.await_copy(task)
            is_armed.set()
            flow.produce(varied(5, seed=1))
            assert task.failure() == "died"


def has_open_transaction(flow, topic):
    ends = set()
    for isolation in ("read_committed", "read_uncommitted"):
        config = {"group.id": "test-reader", "isolation.level": isolation}
        with closing(rd.Consumer(client.client_config(flow.target) | config)) as consumer:
            ends.add(consumer.get_watermark_offsets(rd.TopicPartition(topic, 0), client.TIMEOUT)[1])
    return len(ends) > 1


@pytest.mark.parametrize("commit", [True, False], ids=["committed", "aborted"])
@pytest.mark.parametrize(
    ("where", "is_orphan"),
    [("group", False), ("everywhere", False), ("group", True), ("own topics", True)],
)
def test_a_hanging_transaction_ends_as_it_did_elsewhere(flow, where, is_orphan, commit):
    unmarked = {"group": {GROUP}, "own topics": OWN, "everywhere": {GROUP, flow.copy, *OWN}}[where]
    leave_hanging(flow, unmarked, commit=commit, rename=lambda name: name + "-spare3" * is_orphan)
    assert has_open_transaction(flow, POSITIONS_TOPIC) == (where != "group")
    flow.produce(varied(5, seed=2))
    with flow.task() as task:
        flow.await_copy(task)
    assert len(flow.copied("read_uncommitted")) > 15 or commit
    eventually(lambda: not any(has_open_transaction(flow, topic) for topic in OWN))


def lose_a_commit(flow, unmarked, monkeypatch):
    leave_hanging(flow, unmarked, commit=True)
    mark = Transaction.mark
    monkeypatch.setattr(Transaction, "mark", lambda *args, commit: mark(*args, commit=False))


def test_a_commit_that_only_the_group_lost_is_found_in_the_positions_topic(flow, monkeypatch):
    lose_a_commit(flow, {GROUP}, monkeypatch)
    flow.produce(varied(5, seed=2))
    with flow.task() as task:
        flow.await_copy(task)
        assert not task.holds
    assert len(flow.values()) == 15


def test_a_commit_whose_positions_are_all_lost_is_not_doubled_in_silence(flow, monkeypatch):
    lose_a_commit(flow, {GROUP, *OWN}, monkeypatch)
    with flow.task() as task:
        eventually(lambda: bool(task.holds))
        (held,) = task.holds
    assert "Kafka has lost a commit" in held.cause
    values = flow.values()
    assert len(values) == 10
    with flow.task({"tailrace.resolved": held.way_out.token}) as task:
        eventually(lambda: flow.values() == values + values[5:])
