"""Backup and restore on real Kafka and MinIO."""

import asyncio
import json
import random
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from click.testing import CliRunner

from tailrace.agents.plan import make_plan
from tailrace.agents.restore import run
from tailrace.agents.restore.ledger import Ledger
from tailrace.app import restore_routes
from tailrace.app.cli import main
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Transient
from tailrace.core.positions import TopicPartition
from tailrace.service.restore import restore
from tests.support import kafka as client
from tests.support.archive import s3_config
from tests.support.backups import NEW_YEAR_MS, backup_file, random_rows
from tests.support.gcs import gcs_config
from tests.support.s3 import list_keys, s3_client
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

ROWS = random_rows(random.Random(0), 300)
#: Commits after every file, and is killed in the third commit, before its end or after.
DOOMED = """
import os, sys
from tailrace.agents.restore import reader, run
from tailrace.app.cli import main
from tailrace.wire.transaction import Transaction

run.COMMIT_SECONDS, reader.STEP_PIECES = 0, 1
commit, lives = Transaction.commit, [True, True, False]

async def commit_or_die(self):
    if lives[0] or sys.argv[1] == "after":
        await commit(self)
    lives.pop(0) or os.kill(os.getpid(), 9)

Transaction.commit = commit_or_die
main(sys.argv[2:])
"""


class Backup:
    def __init__(self, kafka, minio, bucket, topic):
        self.bootstrap, self.topic = kafka.bootstrap, topic
        self._minio, self._bucket = minio, bucket
        self.config = s3_config(
            {
                "name": topic,
                "topics": topic,
                "format.output.type": "backup",
                "file.name.template": "kept/{{topic}}-{{partition}}-{{start_offset}}.parquet",
                "aws.s3.bucket.name": bucket,
                "aws.s3.endpoint": minio.endpoint,
                "aws.access.key.id": minio.access_key,
                "aws.secret.access.key": minio.secret_key,
            }
        )
        s3_client(minio).put_object(Bucket=bucket, Key="outside the prefix", Body=b"")

    def put(self, rows, partition=0, partitions=1):
        data = backup_file(TopicPartition(self.topic, partition), rows, partitions=partitions)
        name = f"kept/{partition}-{rows[0][0]}"
        s3_client(self._minio).put_object(Bucket=self._bucket, Key=name, Body=data)

    def plan(self):
        return make_plan(
            self.config, WorkerSettings.parse({"bootstrap.servers": self.bootstrap})[0]
        )

    def api(self):
        async def plan(_):
            return self.plan()

        routes, application = restore_routes.routes(SimpleNamespace(plan=plan)), web.Application()
        application.add_routes(web.route(*route[:3]) for route in routes)
        return TestServer(application)

    async def restore(self, **options):
        options = {name.replace("_", "-"): str(value) for name, value in options.items()}
        return [report async for report in restore(self.plan(), options)][-1]

    def read(self, topic=None):
        return [
            (each.partition(), each.timestamp()[1], each.key(), each.value(), each.headers() or [])
            for each in client.read_to_end(self.bootstrap, topic or self.topic)
        ]

    def holds(self, expected, topic=None):
        """A commit's markers reach the partitions a moment after it."""

        def is_so():
            assert self.read(topic) == expected

        eventually(is_so, timeout=20)


def seen(rows, partition=0):
    return [
        (partition, time, key, value, [(name.decode(), text) for name, text in headers])
        for _, time, key, value, headers in rows
    ]


@pytest.fixture
def backup(kafka, minio, bucket, unique):
    return Backup(kafka, minio, bucket, unique("backed"))


async def test_a_topic_comes_back_as_it_was_through_the_api(backup, minio, bucket):
    bootstrap, topic = backup.bootstrap, backup.topic
    client.create_topic(bootstrap, topic, 3, {"retention.ms": "-1"})
    rows = random_rows(random.Random(1), 200, times=[NEW_YEAR_MS + 3_600_000])
    names = ("partition", "timestamp", "key", "value", "headers")
    for partition in (0, 1):
        fields = [dict(zip(names, row, strict=True)) for row in seen(rows, partition)]
        client.produce(bootstrap, topic, fields)
    config = backup.config | {
        "file.name.template": "kept/{{timestamp:unit=HH}}/{{topic}}-{{partition}}-{{start_offset}}",
        "file.name.timestamp.source": "event",
        "tailrace.flush.interval.ms": "100",
    }
    with RunningTask(bootstrap, config, worker={"value.converter": "json"}):
        eventually(lambda: len(list_keys(minio, bucket, "kept/")) >= 4)
    source = (await backup.restore(dry_run=True))["topics"][0]
    assert (len(source["topic_id"]), source["archived"]) == (32, 400)

    async with backup.api() as server:
        url = f"http://127.0.0.1:{server.port}"
        command = ["restore", topic, "--to", "{{topic}}-back", "--url", url]
        result = await asyncio.to_thread(CliRunner().invoke, main, command)
    assert result.stdout.splitlines()[1].split() == [topic, f"{topic}-back", "2", "400", "0"]
    backup.holds(seen(rows, 0) + seen(rows, 1), f"{topic}-back")
    assert client.partitions_of(bootstrap, f"{topic}-back") == [0, 1, 2]


def test_a_killed_restore_resumes_without_duplicates(backup, tmp_path):
    for partition in (0, 1):
        for share in (ROWS[:200:2], ROWS[1:200:2], ROWS[150:250], ROWS[250:]):
            backup.put(share, partition, partitions=2)
    (file := tmp_path / "backup.json").write_text(json.dumps(backup.config))
    command = ["restore", "--file", str(file), "--broker", backup.bootstrap, "-o", "json"]
    for moment in ("before", "after"):
        doomed = subprocess.run([sys.executable, "-c", DOOMED, moment, *command], timeout=120)
        assert doomed.returncode == -signal.SIGKILL
    for _ in range(2):
        result = CliRunner().invoke(main, command)
        (topic,) = json.loads(result.stdout)["topics"]
        assert 0 < topic["written_earlier"] <= topic["written"] == 600
        backup.holds(seen(ROWS, 0) + seen(ROWS, 1))
    assert len(client.read_to_end(backup.bootstrap, backup.topic, "read_uncommitted")) > 600


async def test_the_later_of_two_restores_takes_over(backup, monkeypatch):
    backup.put(ROWS)
    commit, is_frozen, is_thawed = Ledger.commit, asyncio.Event(), asyncio.Event()

    async def freeze_once(*arguments):
        if not is_frozen.is_set():
            is_frozen.set()
            await is_thawed.wait()
        await commit(*arguments)

    monkeypatch.setattr(Ledger, "commit", freeze_once)
    earlier = asyncio.create_task(backup.restore())
    await is_frozen.wait()
    assert (await backup.restore())["state"] == "DONE"
    is_thawed.set()
    assert "has taken over" in (await earlier)["error"]
    backup.holds(seen(ROWS))


async def test_faults_around_a_commit_are_waited_out(backup, monkeypatch):
    backup.put(ROWS[:100])
    backup.put(ROWS[100:])
    commit, outcomes = Ledger.commit, ["lost", "unanswered"]

    async def fail_twice(*arguments):
        if outcomes[:1] != ["lost"]:
            await commit(*arguments)
        if outcomes:
            raise Transient(outcomes.pop(0))

    monkeypatch.setattr(Ledger, "commit", fail_twice)
    monkeypatch.setattr(run, "backoff", lambda _: 0)
    report = await backup.restore()
    assert (report["state"], report["topics"][0]["written"], outcomes) == ("DONE", 300, [])
    backup.holds(seen(ROWS))


async def test_a_range_continues_and_another_needs_append(backup):
    backup.put(ROWS)
    await backup.restore(from_offset=ROWS[100][0], until_offset=ROWS[150][0])
    await backup.restore(from_offset=ROWS[100][0], until_offset=ROWS[200][0])
    backup.holds(seen(ROWS[100:200]))
    assert "--append" in (await backup.restore(until_offset=ROWS[50][0]))["error"]
    await backup.restore(until_offset=ROWS[50][0], append=True)
    backup.holds(seen(ROWS[100:200] + ROWS[:50]))
    client.delete_topic(backup.bootstrap, backup.topic)
    await backup.restore()
    backup.holds(seen(ROWS))


async def test_files_that_come_late_are_noticed(backup):
    backup.put(ROWS[::2])
    assert not (await backup.restore())["warnings"]
    backup.put(ROWS[1::2])
    assert "has gained files" in (await backup.restore())["warnings"][0]


async def test_a_target_that_does_not_fit_is_refused(backup):
    large = (ROWS[-1][0] + 1, -1, None, random.Random(0).randbytes(30_000), [])
    backup.put([*ROWS, large], 0, partitions=2)
    backup.put(ROWS, 1, partitions=2)
    client.create_topic(backup.bootstrap, backup.topic, 1, {"max.message.bytes": "20000"})
    assert "has no partition 1" in (await backup.restore())["error"]
    assert "retention.ms=" in (await backup.restore(partition=0))["error"]
    error = (await backup.restore(partition=0, ignore_retention=True))["error"]
    assert f"offset {large[0]} of topic {backup.topic}" in error and "max.message.bytes" in error


async def test_it_restores_from_gcs_with_records_that_have_no_time(backup, gcs, gcs_bucket):
    keys = {"topics": backup.topic, "format.output.type": "backup", "file.name.prefix": "kept/"}
    backup.config = gcs_config(gcs.endpoint, gcs_bucket, keys)
    rows = random_rows(random.Random(2), 200, times=[-1])
    async with backup.plan().settings.open_store() as store:
        for name, share in (("a", rows[::2]), ("b", rows[1::2])):
            data = backup_file(TopicPartition(backup.topic, 0), share)
            await store.upload(name, {}).complete(data, overwrite=False)
    assert (await backup.restore())["error"] is None
    backup.holds(seen(rows))


async def test_an_outage_shows_until_the_caller_hangs_up(backup, monkeypatch):
    stopped = asyncio.Event()

    async def unreachable(*_):
        raise Transient(f"no store answers to {backup.config['aws.secret.access.key']}")

    async def watched(*arguments, run_restore=run.run_restore):
        try:
            await run_restore(*arguments)
        finally:
            stopped.set()

    monkeypatch.setattr(run.Survey, "sources", unreachable)
    monkeypatch.setattr(run, "run_restore", watched)
    monkeypatch.setattr("tailrace.service.restore.REPORT_SECONDS", 0.02)
    async with TestClient(backup.api()) as api:
        async with api.post("/connectors/any/restore") as response:
            while not (trouble := json.loads(await response.content.readline())["trouble"]):
                pass
            assert trouble == "no store answers to ********"
            response.close()
        await asyncio.wait_for(stopped.wait(), 60)
