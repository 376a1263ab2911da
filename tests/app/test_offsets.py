"""Offsets of each kind of connector, through a real worker."""

import asyncio
from contextlib import asynccontextmanager

import orjson
import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer

from tailrace.agents.mirror import standing
from tailrace.agents.mirror.translator import Translator
from tailrace.agents.plan import make_plan
from tailrace.app.cli import main
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fenced
from tailrace.core.positions import Position, TopicPartition
from tailrace.service import offsets_seat
from tailrace.service.connectors import Conflict
from tailrace.service.offsets_site import visit
from tests.support import kafka as client
from tests.support.archive import s3_config
from tests.support.iceberg_sink import Lake
from tests.support.java_sink import JavaSink, set_group_offsets
from tests.support.s3 import read_objects, s3_client
from tests.support.waiting import eventually


class Subject:
    """A connector that is created stopped, and a topic of its name with six records."""

    def __init__(self, worker, kafka, name):
        self.worker, self.bootstrap, self.name = worker, kafka.bootstrap, name
        self.path, self.group = f"/connectors/{name}", f"connect-{name}"
        client.create_topic(self.bootstrap, name, 2)
        self.send(range(6))

    def send(self, ids):
        records = [{"value": b'{"id":%d}' % n, "timestamp": 1000 * (n + 1)} for n in ids]
        client.produce(self.bootstrap, self.name, records)

    def create(self, config):
        self.config = config | {"name": self.name, "topics": self.name}
        body = {"name": self.name, "config": self.config, "initial_state": "STOPPED"}
        code, reply = self.worker.request("POST", "/connectors", body)
        assert code == 201, reply

    def call(self, method, body=None, rest="", code=200):
        status, reply = self.worker.request(method, f"{self.path}/offsets{rest}", body)
        assert status == code, reply
        return reply

    def entry(self, offset, partition=0):
        place = {"kafka_topic": self.name, "kafka_partition": partition}
        return {"partition": place, "offset": None if offset is None else {"kafka_offset": offset}}

    def alter(self, offset, **more):
        return self.call("PATCH", {"offsets": [self.entry(offset)]}, **more)["message"]

    def run_until(self, check):
        def is_done():
            assert check(), (self.worker.request("GET", f"{self.path}/status"), self.call("GET"))

        assert self.worker.request("PUT", f"{self.path}/resume")[0] == 202
        eventually(is_done)
        self.worker.request("PUT", f"{self.path}/stop")

    def is_at(self, offset):
        return self.entry(offset) in self.call("GET")["offsets"]

    def cli(self, verb, *arguments):
        env = {"TAILRACE_URL": self.worker.url}
        return CliRunner().invoke(main, ["offsets", verb, self.name, *arguments], env=env)


@pytest.fixture
def subject(worker, kafka, unique):
    return Subject(worker, kafka, unique("offsets"))


@pytest.fixture
def plugin(subject, tmp_path):
    subject.create({"connector.class": "probe", "probe.folder": str(tmp_path)})
    return subject


def test_a_plugin_sink_is_altered_reset_and_moved_to_a_time(plugin, tmp_path):
    assert plugin.call("GET") == {"offsets": []}
    plugin.worker.request("PUT", f"{plugin.path}/resume")
    eventually(lambda: plugin.is_at(6))
    assert "STOPPED state" in plugin.alter(2, code=400)
    assert "STOPPED state" in plugin.call("DELETE", code=400)["message"]
    dry = plugin.cli("reset", "--to", "1970-01-01T00:00:02.5Z", "--dry-run")
    assert dry.stdout.splitlines()[1].split() == [plugin.name, "0", "6", "2", "4", "0"]
    assert "would be altered" in dry.stderr and plugin.is_at(6)

    plugin.worker.request("PUT", f"{plugin.path}/stop")
    saved = tmp_path / "offsets.json"
    saved.write_text("\ufeff" + plugin.cli("show", "-o", "json").stdout)
    assert (
        "Read again: offsets 2 to 5" in plugin.cli("reset", "--to", "1970-01-01T00:00:03Z").stderr
    )
    assert client.group_offsets(plugin.bootstrap, plugin.group)[plugin.name, 0] == 2
    client.delete_group(plugin.bootstrap, plugin.group)
    assert plugin.cli("show").stdout.splitlines()[1].split() == [plugin.name, "0", "2"]
    assert "Skipped: offsets 2 to 5" in plugin.cli("alter", str(saved)).stderr
    late = plugin.call("POST", {"to": "2200-01-01T00:00:00Z"}, "/seek?dryRun=true")
    assert [each["to"] for each in late["changes"]] == [6, 0]

    plugin.alter(None)
    assert plugin.call("GET") == {"offsets": [plugin.entry(0, partition=1)]}
    assert plugin.call("DELETE").keys() == {"message"}
    assert plugin.call("GET") == {"offsets": []}
    # What retention takes before the start is no gap.
    client.delete_records(plugin.bootstrap, plugin.name, 0, 3)
    plugin.run_until(lambda: plugin.is_at(6))


def test_bad_requests_name_their_field_and_change_nothing(plugin):
    good, place = plugin.entry(1), plugin.entry(1)["partition"]
    for entries, problem in [
        ([], "offsets: must list"),
        ([good, good], "offsets[1]: names topic"),
        ([good, plugin.entry(1, partition=1)], "from offsets 0 to 0, and not from 1"),
        ([plugin.entry(1, partition=2)], "offsets[0].partition.kafka_partition"),
        ([plugin.entry(-1)], "offsets[0].offset.kafka_offset"),
        ([plugin.entry(1.5)], "offsets[0].offset.kafka_offset"),
        ([plugin.entry(True)], "offsets[0].offset.kafka_offset"),
        ([{"partition": place, "ofset": {"kafka_offset": 1}}], "offsets[0]: must be"),
        ([good | {"partition": place | {"kafka_topic": "other"}}], "kafka_topic: the connector"),
    ]:
        assert problem in plugin.call("PATCH", {"offsets": entries}, code=400)["message"]
    for method, rest, body in [
        ("PATCH", "?dryrun=true", {"offsets": [good]}),
        ("DELETE", "", {"offsets": [good]}),
        ("DELETE", "?topic=", None),
        ("POST", "/seek", {"to": 1}),
        ("POST", "/seek", {"to": "latest", "topics": "x"}),
    ]:
        plugin.call(method, body, rest, code=400)
    assert plugin.call("GET") == {"offsets": []}
    assert plugin.worker.request("DELETE", "/connectors/absent/offsets")[0] == 404


def test_an_object_sink_skips_and_never_overwrites(subject, minio, bucket):
    keys = {"aws.s3.bucket.name": bucket, "aws.s3.endpoint": minio.endpoint}
    keys |= {"aws.access.key.id": minio.access_key, "aws.secret.access.key": minio.secret_key}
    keys |= {"file.compression.type": "none", "tailrace.flush.interval.ms": "100"}
    subject.create(s3_config(keys | {"format.output.type": "jsonl"}))

    def archived():
        lines = b"\n".join(read_objects(minio, bucket).values()).split()
        return [orjson.loads(line)["value"]["id"] for line in lines]

    def failure():
        tasks = subject.worker.request("GET", f"{subject.path}/status")[1]["tasks"]
        return any("already exists" in task.get("trace", "") for task in tasks)

    subject.alter(4)
    subject.run_until(lambda: subject.is_at(6))
    assert archived() == [4, 5]
    subject.send([6])
    assert "at a name that is taken the task fails" in subject.alter(4)
    subject.run_until(failure)
    assert archived() == [4, 5]
    s3_client(minio).delete_object(Bucket=bucket, Key=f"{subject.name}-0-4")
    assert "half done" in subject.call("DELETE")["message"]
    subject.run_until(lambda: subject.is_at(7))
    assert archived() == list(range(7))


def test_iceberg_tables_take_rewound_rows_again(subject, minio, bucket, tmp_path):
    lake = Lake(minio, bucket, tmp_path)
    subject.create(lake.config | {"iceberg.control.commit.interval-ms": "200"})
    subject.alter(2)
    subject.run_until(lambda: subject.is_at(6))
    assert "will hold them twice" in subject.alter(4)
    subject.send([6])
    subject.run_until(lambda: subject.is_at(7))
    assert lake.ids() == [2, 3, 4, 4, 5, 5, 6]

    # After a reset by hand, tables still skip what they have.
    set_group_offsets(subject.bootstrap, subject.group, {(subject.name, 0): 4})
    subject.send([7])
    subject.run_until(lambda: subject.is_at(8))
    assert lake.ids() == [2, 3, 4, 4, 5, 5, 6, 7]

    set_group_offsets(subject.bootstrap, subject.group, {(subject.name, 0): 8})
    subject.alter(7)
    subject.run_until(lambda: subject.is_at(8))
    assert lake.ids()[-3:] == [6, 7, 7]

    lake.catalog.drop_table("db.t")
    subject.call("DELETE")
    subject.run_until(lambda: subject.is_at(8))
    assert lake.ids() == list(range(8))


def test_a_java_sinks_unfinished_commit_is_made_before_its_offsets_move(
    worker, kafka, minio, bucket, unique, tmp_path
):
    java = JavaSink(kafka.bootstrap, name := unique("lake"), minio, bucket, tmp_path)
    java.whole_round()
    java.answer()
    config = java.config | {"value.converter": "json"}
    body = {"name": name, "config": config, "initial_state": "STOPPED"}
    assert worker.request("POST", "/connectors", body)[0] == 201
    seek, place = f"/connectors/{name}/offsets/seek", {"topic": name, "to": 30}
    assert worker.request("POST", f"{seek}?dryRun=true", place)[0] == 200
    assert java.ids() == list(range(10))
    assert worker.request("POST", seek, place)[0] == 200
    assert java.ids() == list(range(20))


def test_a_mirror_takes_mirrormakers_offsets(subject, target_kafka):
    target = target_kafka.bootstrap
    source = {"source.cluster.alias": "east", "source.cluster.bootstrap.servers": subject.bootstrap}
    # Another test may have left a heartbeats topic, which any mirror would copy.
    source |= {
        "target.cluster.bootstrap.servers": target,
        "heartbeats.replication.enabled": "false",
    }
    subject.create(source | {"connector.class": "mirror", "replication.factor": "1"})
    copy = TopicPartition(f"east.{subject.name}", 0)

    def last(offset):
        place = {"cluster": "east", "partition": 0, "topic": subject.name}
        return {"offsets": [{"partition": place, "offset": {"offset": offset}}]}

    def copied():
        subject.run_until(lambda: subject.call("GET") == last(5))
        return {
            message.offset(): orjson.loads(message.value())["id"]
            for message in client.read_to_end(target, copy.topic)
        }

    async def translated(offset):
        async with site_of(subject) as site:
            found = await Translator(site.home).copy_by(subject.group, copy)
            return found.to_target(offset).offset

    subject.call("PATCH", last(1), "?dryRun=true")
    assert copy.topic not in client.admin(target).list_topics(timeout=30).topics
    subject.call("PATCH", last(1))
    assert subject.call("GET") == last(1)
    assert [*copied().values()] == [2, 3, 4, 5]
    assert "get them twice" in subject.call("PATCH", last(3))["message"]
    ids = copied()
    assert [*ids.values()] == [2, 3, 4, 5, 4, 5]
    assert [asyncio.run(translated(offset)) for offset in (3, 5)] == [[*ids][1], [*ids][5]]

    client.delete_topic(target, copy.topic)
    assert "Read again" not in subject.call("DELETE")["message"]
    assert subject.call("GET") == {"offsets": []}
    assert [*copied().values()] == list(range(6))

    subject.send([6, 7])
    subject.call("PATCH", last(6))
    subject.run_until(lambda: subject.call("GET") == last(7))
    after_gap = client.read_to_end(target, copy.topic)[-2:]
    assert [message.value() for message in after_gap] == [b'{"id":5}', b'{"id":7}']
    assert asyncio.run(translated(7)) == after_gap[1].offset()


@asynccontextmanager
async def site_of(subject):
    settings = {"bootstrap.servers": subject.bootstrap, "session.timeout.ms": "1000"}
    plan = make_plan(subject.config, WorkerSettings.parse(settings)[0])
    async with visit(plan, 60) as site:
        yield site


@pytest.fixture
def archive(subject):
    subject.config = s3_config({"name": subject.name, "topics": subject.name})
    return subject


async def test_a_slow_read_of_the_durable_copies_is_waited_for(archive, monkeypatch):
    monkeypatch.setattr(standing, "PATIENCE", 0)
    async with site_of(archive) as site:
        assert await site.positions(site.partitions()) == {}


async def test_nothing_changes_beside_another_member(archive, monkeypatch):
    monkeypatch.setattr(offsets_seat, "DRAIN_SECONDS", -0.9)
    consumer = Consumer(client.client_config(archive.bootstrap) | {"group.id": archive.group})
    consumer.subscribe([archive.name])
    eventually(lambda: consumer.poll(0.05) or consumer.assignment())
    with pytest.raises(Conflict, match="still has members"):
        async with site_of(archive) as site, offsets_seat.take_seat(site):
            pass
    consumer.close()


async def test_a_resumed_task_waits_and_then_takes_the_new_offset(subject, tmp_path):
    subject.create({"connector.class": "probe", "probe.folder": str(tmp_path)})
    subject.config = s3_config({"name": subject.name, "topics": subject.name})

    def waits():
        tasks = subject.worker.request("GET", f"{subject.path}/status")[1]["tasks"]
        return "has members" in tasks[0].get("trace", "")

    async with site_of(subject) as site, offsets_seat.take_seat(site) as seat:
        subject.worker.request("PUT", f"{subject.path}/resume")
        await asyncio.to_thread(eventually, waits)
        await seat.save({TopicPartition(subject.name, 0): Position(6)})
    eventually(lambda: (tmp_path / "journal").exists())
    assert subject.is_at(6)


async def test_a_request_that_froze_frees_the_group_and_stores_nothing(plugin):
    plugin.config = s3_config({"name": plugin.name, "topics": plugin.name})
    async with site_of(plugin) as site, offsets_seat.take_seat(site) as seat:
        # This call blocks the loop, and with it the seat's heartbeats.
        plugin.alter(3)
        with pytest.raises(Fenced):
            await seat.save({TopicPartition(plugin.name, 0): Position(1)})
    client.delete_group(plugin.bootstrap, plugin.group)
    assert plugin.is_at(3)
