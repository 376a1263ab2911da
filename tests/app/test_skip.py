"""`tailrace skip` and `tailrace limit` through a worker. The runbook's tests have an S3 sink."""

import json
import secrets
import time

import pytest
from click.testing import CliRunner
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tailrace.app.cli import main
from tests.support import kafka as client
from tests.support.waiting import eventually
from tests.transfer.targets.sql import Postgresql


class Connector:
    def __init__(self, worker, name, config):
        self.worker, self.name = worker, name
        status, reply = worker.request("PUT", f"/connectors/{name}/config", config)
        assert status == 201, reply

    def run(self, verb, *options):
        words = [verb, self.name, *map(str, options)]
        return CliRunner().invoke(main, words, env={"TAILRACE_URL": self.worker.url})

    def reply(self, verb, *options):
        result = self.run(verb, *options, "-o", "json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def await_stuck(self, offset):
        def is_named():
            assert f"--offset {offset}" in self.run("status").stdout
            assert [hold["offset"] for hold in self.reply("holds")["holds"]] == [offset]

        eventually(is_named)


@pytest.fixture
def mirror(worker, kafka, target_kafka, unique):
    name = unique("orders")
    client.create_topic(kafka.bootstrap, name)
    client.create_topic(target_kafka.bootstrap, f"east.{name}", 1, {"max.message.bytes": "2000"})
    config = {
        "connector.class": "mirror",
        "source.cluster.alias": "east",
        "source.cluster.bootstrap.servers": kafka.bootstrap,
        "target.cluster.bootstrap.servers": target_kafka.bootstrap,
        "topics": name,
        "heartbeats.replication.enabled": "false",
        "sync.topic.configs.enabled": "false",
        "replication.factor": "1",
    }
    return Connector(worker, name, config)


def values(server, topic):
    return [message.value() for message in client.read_to_end(server.bootstrap, topic)]


def test_a_mirrors_refused_records_become_letters_one_at_a_time(mirror, kafka, target_kafka):
    topic, large = mirror.name, [secrets.token_bytes(5000) for _ in range(2)]
    client.produce(kafka.bootstrap, topic, [b"a", large[0], b"b", large[1], b"c"])
    mirror.await_stuck(1)
    wrong = mirror.run("skip", "--topic", topic, "--partition", 0, "--offset", 3)
    assert wrong.exit_code == 1 and "is not stuck at a record of" in wrong.stderr
    (shown,) = mirror.reply("skip", "--dry-run")["skipped"]
    assert not client.partitions_of(target_kafka.bootstrap, shown["dead_letter_topic"])

    assert mirror.reply("skip")["skipped"] == [shown]
    mirror.await_stuck(3)
    assert values(target_kafka, f"east.{topic}") == [b"a", b"b"]
    mirror.reply("skip")
    eventually(lambda: values(target_kafka, f"east.{topic}") == [b"a", b"b", b"c"])
    assert values(target_kafka, shown["dead_letter_topic"]) == large
    letters = mirror.reply("dead-letters")["letters"]
    assert [(each["offset"], "MESSAGE_TOO_LARGE" in each["reason"]) for each in letters] == [
        (1, True),
        (3, True),
    ]

    mirror.reply("replay")
    assert [each["offset"] for each in mirror.reply("dead-letters")["letters"]] == [1, 3]
    larger = ConfigEntry("max.message.bytes", "100000", incremental_operation=AlterConfigOpType.SET)
    copy = ConfigResource("topic", f"east.{topic}", incremental_configs=[larger])
    client.admin(target_kafka.bootstrap).incremental_alter_configs([copy])[copy].result()
    eventually(lambda: mirror.reply("replay")["until"] == [])
    assert mirror.reply("dead-letters")["letters"] == []
    client.produce(kafka.bootstrap, topic, [b"d"])
    eventually(lambda: values(target_kafka, f"east.{topic}") == [b"a", b"b", b"c", *large, b"d"])
    assert not any(each.headers() for each in client.read_to_end(target_kafka.bootstrap, copy.name))


def test_a_record_that_a_mirrors_transform_rejects(mirror, kafka, target_kafka):
    keys = "transforms=f,transforms.f.type=Flatten$Value,tailrace.value.format=json"
    mirror.reply("update", "--configs", keys)
    client.produce(kafka.bootstrap, mirror.name, [b'{"a":1}', b"{", b'{"a":2}'])
    mirror.await_stuck(1)
    (skipped,) = mirror.reply("skip")["skipped"]
    eventually(lambda: values(target_kafka, f"east.{mirror.name}") == [b'{"a":1}', b'{"a":2}'])
    assert values(target_kafka, skipped["dead_letter_topic"]) == [b"{"]
    assert "cannot be replayed" in mirror.run("replay").stderr


def test_a_limit_is_set_shown_kept_to_and_removed(mirror, kafka, target_kafka):
    topic, unlimited = mirror.name, {"name": mirror.name, "records": None, "bytes": None}
    assert mirror.reply("limit") == unlimited
    mirror.reply("pause")
    eventually(lambda: mirror.reply("status")["tasks"][0]["state"] == "PAUSED")
    mirror.reply("limit", "--records", 40)
    assert mirror.run("limit", "--bytes", "10MB").stdout.split()[3:] == [topic, "40", "10MB"]
    for options, code in (
        (("--records", 0), 1),
        (("--bytes", ""), 2),
        (("--off", "--bytes", 1), 2),
    ):
        assert mirror.run("limit", *options).exit_code == code
    sent = [b"%d" % n for n in range(5000)]
    client.produce(kafka.bootstrap, topic, sent, config={"linger.ms": 100})

    began = time.monotonic()
    mirror.reply("resume")
    eventually(lambda: len(values(target_kafka, f"east.{topic}")) >= 40)
    assert len(values(target_kafka, f"east.{topic}")) <= 40 * (time.monotonic() - began)
    assert mirror.reply("limit", "--off") == unlimited
    eventually(lambda: values(target_kafka, f"east.{topic}") == sent)


def test_a_row_that_a_database_takes_nowhere(worker, kafka, request):
    target = Postgresql(request.getfixturevalue, name := f"t_{secrets.token_hex(4)}")
    client.create_topic(kafka.bootstrap, name)
    client.produce(kafka.bootstrap, name, [b'{"id":1}', b"broken"])
    keys = {"connector.class": "transfer", "topics": name, "transfer.flush.interval.ms": "0"}
    keys |= target.config | {"parser": "json", "parser.fields": "id:int64:key"}
    transfer = Connector(worker, name, keys)
    eventually(lambda: len(target.read(f"{name}_unparsed")) == 1)
    target.sql(f"ALTER TABLE {name}_unparsed ADD CONSTRAINT shut CHECK (false) NOT VALID")
    client.produce(kafka.bootstrap, name, [b'{"id":2}', b"worse", b'{"id":3}'])

    def states():
        return [each["state"] for each in transfer.reply("dead-letters", "--all")["letters"]]

    transfer.await_stuck(3)
    transfer.reply("skip")
    eventually(lambda: sorted(row["id"] for row in target.read(name)) == [1, 2, 3])
    assert states() == ["WAITING"]
    transfer.reply("replay")
    transfer.await_stuck(3)
    transfer.reply("skip")
    eventually(lambda: states() == ["REPLAYED", "WAITING"])
    target.sql(f"ALTER TABLE {name}_unparsed DROP CONSTRAINT shut")
    transfer.reply("replay")
    eventually(lambda: len(target.read(f"{name}_unparsed")) == 2)


def test_a_request_that_names_no_stuck_record_is_refused(worker, probe):
    Connector(worker, probe.name, probe.config)
    expected = {
        "": 404,
        "topic=t&partition=0&offset=0": 404,
        "ofset=1": 400,
        "topic=": 400,
        "topic=t&offset=1": 400,
        "topic=t&partition=0&offset=-1": 400,
        f"topic=t&partition=0&offset={'9' * 30}": 400,
        "topic=a&topic=b": 400,
        "dryRun=maybe": 400,
    }
    path = f"/connectors/{probe.name}/skip"
    assert {query: worker.request("POST", f"{path}?{query}")[0] for query in expected} == expected
