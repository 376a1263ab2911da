"""Going on from what the Java Iceberg sink left. tests/interop does so from the real one."""

import asyncio
import json
import random
from contextlib import ExitStack, closing, suppress
from uuid import uuid4

import pytest
from confluent_kafka import Consumer
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update import RemoveSnapshotsUpdate

from tailrace.agents.iceberg_takeover import Takeover
from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal
from tailrace.service.iceberg_takeover import check_takeover
from tailrace.targets.iceberg.snapshots import Change
from tailrace.targets.iceberg.takeover import control
from tailrace.targets.iceberg.takeover.events import decode
from tailrace.targets.iceberg.takeover.settings import FORK_CLASS
from tailrace.wire.cluster import attempts
from tests.support import kafka as client
from tests.support.iceberg_local import forget_everything
from tests.support.iceberg_sink import DYNAMIC
from tests.support.java_sink import (
    BY_TENS,
    SCHEMA,
    JavaSink,
    data_written,
    group_offsets,
    set_group_offsets,
)
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

ALL = list(range(40))
FORCE = {"tailrace.iceberg.takeover": "force"}


@pytest.fixture
def java(kafka, unique, minio, bucket, tmp_path):
    return JavaSink(kafka.bootstrap, unique("java"), minio, bucket, tmp_path)


def plan(java, changes=()):
    worker = WorkerSettings.parse({"bootstrap.servers": java.bootstrap})[0]
    return make_plan(java.config | dict(changes), worker)


async def finish(java, changes=()):
    made = plan(java, changes)
    with ExitStack() as stack:
        await Takeover(made.settings, made.worker, stack).finish()


def run_to_the_end(java, changes=()):
    with RunningTask(java.bootstrap, java.config | dict(changes)) as task:
        eventually(lambda: bool(task.error) or 39 in java.ids())
    assert task.error is None
    return java.ids()


def failure(java):
    with RunningTask(java.bootstrap, java.config) as task:
        return task.failure()


async def test_a_task_commits_what_the_java_sink_left_and_nothing_else(java):
    java.whole_round()
    assert (await check_takeover(plan(java)))["state"] == "drained"
    java.answer()
    # Neither an aborted answer nor another connector's counts.
    stray = java.close_file()
    client.produce(java.bootstrap, java.control, [java.event(stray)], transaction="abort")
    others = [java.event(stray, group=f"{java.group}-2"), b"noise", None]
    client.produce(java.bootstrap, java.control, others)
    java.answer()

    report = await check_takeover(plan(java))
    assert report["state"] == "unfinished"
    assert report["tables"] == [{"table": "db.t", "files": 2, "rows": 20}]
    assert java.ids() == ALL[:10]

    assert run_to_the_end(java) == ALL
    # Each of these keeps the Java sink, started again, from adding the files too.
    end, key = java.control_end, f"kafka.connect.offsets.{java.control}.{java.group}"
    assert group_offsets(java.bootstrap, f"{java.group}-coord") == {(java.control, 0): end}
    assert json.loads(java.catalog.history(java.table)[1].summary[key]) == {"0": end}


async def test_tasks_that_finish_at_once_add_the_files_once(java):
    java.answer()
    await asyncio.gather(*(finish(java) for _ in range(3)))
    assert java.ids() == ALL[:10]
    assert len(java.catalog.history(java.table)) == 1


@pytest.mark.parametrize("mark", [None, 0], ids=["right", "too low"])
async def test_files_that_the_table_took_are_not_added_again(java, mark):
    java.answer()
    java.commit_table(mark)
    java.answer()
    await finish(java)
    assert java.ids() == ALL[:20]


def delete_control_topic(java):
    java.answer()
    client.delete_topic(java.bootstrap, java.control)


def recreate_control_topic(java):
    java.whole_round()
    delete_control_topic(java)
    client.create_topic(java.bootstrap, java.control)
    java.answer()


def outlive_retention(java):
    java.answer()
    client.delete_records(java.bootstrap, java.control, 0, java.control_end)


def expire_the_summary(java):
    java.answer()
    expired = [snapshot.snapshot_id for snapshot in java.catalog.history(java.table)]
    java.change(Change(Operation.REPLACE))
    java.catalog.commit(java.table, (), [RemoveSnapshotsUpdate(snapshot_ids=expired)])


def damage_a_record(java):
    client.produce(java.bootstrap, java.control, [java.event(java.close_file())[:-9]])


def remove_the_file(java):
    bucket, key = java.answer()["file_path"].split("/", 3)[2:]
    java.minio.client().delete_object(Bucket=bucket, Key=key)


DOUBTS = {
    "does not exist": delete_control_topic,
    "was made anew": recreate_control_topic,
    "has lost offsets 1 to 1": outlive_retention,
    "may have expired": expire_the_summary,
    "cannot be read": damage_a_record,
    "no longer exist": remove_the_file,
    "has been replaced": lambda java: java.answer(uuid=uuid4()),
    "not in the catalog": lambda java: java.answer(table="db.gone"),
    "include deletes": lambda java: java.answer(deletes=[java.close_file()]),
    "not plain Parquet": lambda java: java.answer({"file_format": "ORC"}),
    "Set iceberg.control.topic": lambda java: java.config.update({"iceberg.control.topic": "x"}),
}


@pytest.mark.parametrize("cause", DOUBTS)
async def test_rows_that_may_be_missing_stop_it_unless_it_is_forced(java, cause):
    java.whole_round()
    DOUBTS[cause](java)
    before = java.ids()
    with pytest.raises(Fatal, match=f"{cause}.*tailrace.iceberg.takeover=force"):
        await finish(java)
    await finish(java, FORCE)
    assert java.ids() == before


def test_a_stopped_takeover_keeps_stopping_and_an_old_one_is_not_asked_again(java):
    java.whole_round()
    delete_control_topic(java)
    assert "does not exist" in failure(java)
    assert "does not exist" in failure(java)
    assert run_to_the_end(java, FORCE) == ALL[:10] + ALL[20:]

    set_group_offsets(java.bootstrap, java.group, {(java.name, 0): 35})
    assert asyncio.run(check_takeover(plan(java)))["state"] == "drained"


async def test_dynamic_routing_looks_at_the_tables_that_can_be_read(java):
    java.whole_round()
    delete_control_topic(java)
    java.catalog.create("db.broken", SCHEMA, BY_TENS, {})
    bucket, key = java.catalog.find("db.broken").metadata_location.split("/", 3)[2:]
    java.minio.client().delete_object(Bucket=bucket, Key=key)
    forget_everything()
    with pytest.raises(Fatal, match=r"control topic .* does not exist"):
        await finish(java, DYNAMIC)


def test_offsets_set_by_hand_need_no_java_sink(java):
    client.delete_topic(java.bootstrap, java.control)
    set_group_offsets(java.bootstrap, java.group, {(java.name, 0): 30})
    assert run_to_the_end(java) == ALL[30:]


def test_offsets_that_kafka_has_forgotten_do_not_double_the_table(java):
    java.whole_round()
    client.delete_group(java.bootstrap, java.group)
    assert "has no offsets" in failure(java)
    assert java.ids() == ALL[:10]


async def test_it_waits_for_the_coordinator_and_for_an_open_transaction(java, monkeypatch):
    async def problem():
        report = await check_takeover(plan(java))
        assert report["state"] == "waiting"
        return report["problems"][0]

    config = client.client_config(java.bootstrap) | {"group.id": f"{java.group}-coord"}
    with closing(Consumer(config)) as coordinator:
        coordinator.subscribe([java.control])
        eventually(lambda: bool(coordinator.poll(0.05) or coordinator.assignment()))
        assert "coordinator is still in group" in await problem()

    producer = client.producer(java.bootstrap, {"transactional.id": java.name})
    producer.list_topics(java.control, client.TIMEOUT)
    producer.init_transactions(client.TIMEOUT)
    producer.begin_transaction()
    producer.produce(java.control, java.event(java.close_file()))
    producer.flush(client.TIMEOUT)
    with monkeypatch.context() as patch:
        patch.setattr(control, "attempts", lambda: attempts(0))
        assert "a transaction is open" in await problem()
    producer.commit_transaction(client.TIMEOUT)
    await finish(java)
    assert java.ids() == ALL[:10]


@pytest.mark.parametrize("known_by", ["class", "key", "its offsets"])
def test_the_offsets_of_tabulars_sink_win(java, known_by):
    connect_group = java.group
    java.group = f"own-{java.name}" if known_by == "key" else f"cg-control-{java.name}"
    java.whole_round()
    java.answer()
    if known_by != "class":
        set_group_offsets(java.bootstrap, connect_group, {(java.name, 0): 10})
    keys = {
        "class": {"connector.class": FORK_CLASS},
        "key": {"iceberg.control.group-id": java.group},
    }
    assert run_to_the_end(java, keys.get(known_by, {})) == ALL


async def test_the_control_topic_may_be_on_another_cluster(java, target_kafka):
    java.whole_round()
    home, java.bootstrap = java.bootstrap, target_kafka.bootstrap
    client.create_topic(java.bootstrap, java.control)
    client.produce(java.bootstrap, java.control, [b"", java.event(java.close_file())])
    java.bootstrap = home
    await finish(java, {"iceberg.kafka.bootstrap.servers": target_kafka.bootstrap})
    assert java.ids() == ALL[:20]


def test_a_damaged_event_is_read_or_refused_and_nothing_else():
    file = {"file_path": "p", "file_format": "PARQUET", "partition": {}, "record_count": 1}
    event = data_written("g", "db.t", uuid4(), [file | {"file_size_in_bytes": 1}])
    assert decode(event)[1].table == "db.t"
    rng = random.Random(7)
    for _ in range(300):
        with pytest.raises(ValueError, match=r"Error|error"):
            decode(event[: rng.randrange(len(event))])
        damaged = bytearray(event)
        damaged[rng.randrange(len(event))] = rng.randrange(256)
        with suppress(ValueError):
            decode(bytes(damaged))
