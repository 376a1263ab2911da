"""Each incident of docs/runbook.md, staged, and resolved by the page's own commands."""

import base64
import json
import os
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.testing.sandbox import Minio
from tests.support import kafka as client
from tests.support.waiting import eventually

RUNBOOK = (Path(__file__).parents[2] / "docs" / "runbook.md").read_text()
SCHEMAS = "value.converter.schemas.enable"


@pytest.fixture(scope="module")
def small_worker(new_worker):
    with new_worker(env={"TAILRACE_MEMORY": "8MiB"}) as started:
        yield started


@pytest.fixture(scope="module")
def own_minio():
    with Minio() as server:
        yield server


class Archive:
    """A topic, an S3 sink of it, and the runbook with their names in place of its examples."""

    def __init__(self, worker, bootstrap, store, name, keys):
        self.worker, self.bootstrap, self.store = worker, bootstrap, store
        self.name, self.topic = name, f"{name}-topic"
        self.sent = {0: [], 1: []}
        self._files, self._secret = {}, None
        client.create_topic(bootstrap, self.topic, 2)
        store.client().create_bucket(Bucket=name)
        config = {
            "connector.class": "s3",
            "topics": self.topic,
            "aws.s3.bucket.name": name,
            "aws.s3.endpoint": store.endpoint,
            "aws.s3.region": store.region,
            "aws.access.key.id": store.access_key,
            "aws.secret.access.key": store.secret_key,
            "file.compression.type": "none",
            "format.output.type": "jsonl",
            "format.output.fields": "value",
            "value.converter": "json",
            "value.converter.schemas.enable": "false",
            "tailrace.flush.interval.ms": "200",
        }
        status, reply = worker.request("PUT", f"/connectors/{name}/config", config | keys)
        assert (status, reply.get("warnings")) == (201, None), reply

    def send(self, count, partition=0, padding=0):
        """Numbered records. Returns their numbers."""
        first = sum(map(len, self.sent.values()))
        numbers = range(first, first + count)
        pad = base64.b64encode(os.urandom(padding)).decode()
        values = [json.dumps({"n": n, "pad": pad}).encode() for n in numbers]
        client.produce(self.bootstrap, self.topic, values, partition)
        self.sent[partition] += numbers
        return numbers

    def values(self):
        if self._secret != self.store.secret_key:
            self._secret, self._s3 = self.store.secret_key, self.store.client()
        listed = self._s3.list_objects_v2(Bucket=self.name).get("Contents", [])
        for key in {entry["Key"] for entry in listed} - self._files.keys():
            lines = self._s3.get_object(Bucket=self.name, Key=key)["Body"].read().splitlines()
            self._files[key] = [json.loads(line)["value"] for line in lines]
        return [value for values in self._files.values() for value in values]

    def await_all(self, lost=(), besides=()):
        """Every record is in the bucket once, and the tasks have nothing to report."""
        expected = sorted({*self.sent[0], *self.sent[1]}.difference(lost))

        def is_complete():
            values = self.values()
            assert sorted(v["n"] for v in values if v not in besides) == expected, self.tasks()
            assert [v for v in values if v in besides] == list(besides)
            assert {(t["state"], t.get("trace")) for t in self.tasks()} == {("RUNNING", None)}

        eventually(is_complete)

    def tailrace(self, *words, env=None):
        env = {"TAILRACE_URL": self.worker.url, **(env or {})}
        return CliRunner().invoke(main, words, env=env)

    def reply(self, verb, *options):
        result = self.tailrace(verb, self.name, *options, "-o", "json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def tasks(self):
        return self.worker.request("GET", f"/connectors/{self.name}/status")[1]["tasks"]

    def block(self, heading, kind):
        section = RUNBOOK.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        (text,) = re.findall(rf"```{kind}\n(.*?)```", section, re.DOTALL)
        names = {"archive-orders": self.name, "orders": self.topic}
        return re.sub("archive-orders|orders", lambda match: names[match[0]], text)

    def await_status(self, heading, state, holder=None):
        """Each task is in the state, and `tailrace status` prints what the page says it does."""
        phrases = re.split(r"\.\.\.|\n", (holder or self).block(heading, "text"))

        def says_so():
            assert {task["state"] for task in self.tasks()} == {state}
            printed = " ".join(self.tailrace("status", self.name).stdout.split())
            assert [each for each in phrases if each.strip() not in printed] == [], printed

        eventually(says_so)

    def follow(self, heading, **env):
        for line in self.block(heading, "sh").splitlines():
            program, *words = shlex.split(line)
            result = self.tailrace(*words, env=env)
            assert (program, result.exit_code) == ("tailrace", 0), result.output


@pytest.fixture
def archive(small_worker, kafka, unique):
    yield lambda store, keys=(): Archive(
        small_worker, kafka.bootstrap, store, unique("archive"), dict(keys)
    )
    print(small_worker.log_tail())
    for name in small_worker.request("GET", "/connectors")[1]:
        small_worker.request("DELETE", f"/connectors/{name}")


def test_a_poison_record(archive, minio):
    sink = archive(minio, {"tasks.max": "2"})
    sink.send(41)
    client.produce(sink.bootstrap, sink.topic, [b"{poison"])
    sink.send(20)
    sink.send(20, partition=1)
    sink.await_status("A poison record", "FAILED")

    (shown,) = sink.reply("skip", "--dry-run")["skipped"]
    assert (shown["topic"], shown["partition"], shown["offset"]) == (sink.topic, 0, 41)
    assert sink.tailrace("dead-letters", sink.name).exit_code == 1
    sink.follow("A poison record")
    sink.await_all()
    (letter,) = sink.reply("dead-letters")["letters"]
    assert (letter["offset"], letter["state"]) == (41, "WAITING")
    (kept,) = client.read_to_end(sink.bootstrap, shown["dead_letter_topic"])
    assert kept.value() == b"{poison"
    assert "is not stuck" in sink.tailrace("skip", sink.name).output

    sink.reply("update", "--configs", "value.converter=string", "--remove", SCHEMAS)
    sink.reply("replay")
    sink.await_all(besides=["{poison"])


def test_a_store_outage(archive, own_minio):
    sink = archive(own_minio)
    sink.send(10)
    sink.await_all()
    own_minio.kill()
    try:
        sink.send(10)
        sink.await_status("A store outage", "RUNNING")
        assert sink.tailrace("validate", sink.name, "--timeout", "1").exit_code == 3
    finally:
        own_minio.start()
    sink.follow("A store outage")
    sink.await_all()


@pytest.fixture
def rivals(archive, own_minio, minio):
    """A sink that gathers all that it reads, and one that needs the same memory."""
    holder = archive(own_minio, {"tailrace.flush.interval.ms": "3600000"})
    starved = archive(minio)
    holder.send(10)
    eventually(lambda: client.group_offsets(holder.bootstrap, f"connect-{holder.name}") != {})
    starved.send(10)
    starved.await_all()
    yield holder, starved
    holder.reply("update", "--configs", "tailrace.flush.interval.ms=200")
    holder.reply("resume")
    holder.await_all()


def test_a_full_memory_budget(rivals, own_minio):
    holder, starved = rivals
    own_minio.freeze()
    try:
        holder.send(2000, padding=9000)
        starved.await_status("A full memory budget", "RUNNING", holder)
        starved.send(10)
        holder.follow("A full memory budget")
        starved.await_all()
    finally:
        own_minio.thaw()


def test_a_connector_whose_store_is_down_gives_way_by_itself(rivals, own_minio):
    holder, starved = rivals
    own_minio.kill()
    try:
        holder.send(2000, padding=9000)
        eventually(lambda: "has dropped what it held" in str(holder.tasks()))
        starved.send(2000, padding=9000)
        starved.await_all()
    finally:
        own_minio.start()


def test_expired_credentials(archive, own_minio):
    sink = archive(own_minio)
    sink.send(10)
    sink.await_all()
    own_minio.kill()
    own_minio.secret_key = own_minio.secret_key[::-1]
    own_minio.start()
    sink.send(10)
    sink.await_status("Expired credentials", "FAILED")
    sink.follow("Expired credentials", NEW_SECRET_KEY=own_minio.secret_key)
    sink.await_all()


def test_a_retention_gap(archive, minio):
    sink = archive(minio)
    sink.send(100)
    sink.await_all()

    def lose(count, kept, partitions):
        sink.reply("pause")
        eventually(lambda: sink.tasks()[0]["state"] == "PAUSED")
        gone = []
        for partition in partitions:
            gone += sink.send(count, partition)
            end = len(sink.sent[partition])
            sink.send(kept, partition)
            client.delete_records(sink.bootstrap, sink.topic, partition, end)
        sink.reply("resume")
        return gone

    lost = lose(50, 30, [0])
    sink.await_status("A retention gap", "FAILED")
    assert "is not stuck at a record" in sink.tailrace("skip", sink.name).output
    sink.follow("A retention gap")
    sink.await_all(lost)
    assert sink.reply("holds")["holds"] == []

    lost += lose(5, 5, [0, 1])
    eventually(lambda: len(sink.reply("holds")["holds"]) == 2)
    assert "lost offsets 180 to 184" in sink.reply("holds")["holds"][0]["cause"]
    assert len(sink.reply("resolve", "--topic", sink.topic)["approved"]) == 2
    sink.await_all(lost)
