"""Exports, and rebuilds after real losses. The module has a broker of its own to destroy."""

import os
import time
from contextlib import contextmanager

import orjson
import pytest
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.testing.sandbox import Kafka
from tests.support import kafka as client
from tests.support.archive import DECODERS, s3_config
from tests.support.iceberg_sink import Lake
from tests.support.s3 import read_objects, s3_client
from tests.support.vault import OLD_KEY
from tests.support.waiting import eventually
from tests.support.yandex import SECRET
from tests.support.yandex_transfers import kafka_source, postgres_target
from tests.transfer.targets.sql import Postgresql

KEYED = {"TAILRACE_SECRET_KEYS": OLD_KEY}
OWN_TOPICS = ("__tailrace-positions", "__tailrace-offset-map")


@pytest.fixture(scope="module")
def home():
    with Kafka() as broker:
        yield broker.bootstrap


class Site:
    """A cluster that is lost: each `worker` begins with internal topics that are new."""

    def __init__(self, home, new_worker, name, folder):
        self.home, self.name, self.file = home, name, folder / "export.json"
        self._new_worker = new_worker

    @contextmanager
    def worker(self, env=KEYED, properties=None):
        with self._new_worker(self.name, properties, env, self.home) as self.running:
            yield
        self.delete_topics(lambda topic: topic.startswith(f"__tailrace-{self.name}-"))

    def delete_topics(self, is_lost):
        for topic in filter(is_lost, client.admin(self.home).list_topics(timeout=30).topics):
            client.delete_topic(self.home, topic)

    def lose_positions(self, *connectors):
        self.delete_topics(OWN_TOPICS.__contains__)
        for name in connectors:
            client.delete_group(self.home, f"connect-{name}")

    def call(self, method, path, body=None):
        status, reply = self.running.request(method, path, body)
        assert status < 300, reply
        return reply

    def create(self, name, config, state="RUNNING"):
        body = {"name": name, "config": config | {"name": name}, "initial_state": state}
        self.call("POST", "/connectors", body)

    def cli(self, *arguments, code=0):
        env = {"TAILRACE_URL": self.running.url}
        result = CliRunner().invoke(main, [*map(str, arguments)], env=env)
        assert result.exit_code == code, result.output
        return result

    def rebuild(self, *flags, code=0):
        reply = orjson.loads(self.cli("rebuild", self.file, "-o", "json", *flags, code=code).stdout)
        return {each["name"]: each for each in reply["results"]}

    def await_end(self, count, *connectors):
        def is_there(name):
            offsets = [
                e["offset"] for e in self.call("GET", f"/connectors/{name}/offsets")["offsets"]
            ]
            at = sum(each.get("kafka_offset", each.get("offset", -1) + 1) for each in offsets)
            assert at >= count, self.call("GET", f"/connectors/{name}/status")

        for name in connectors:
            eventually(lambda name=name: is_there(name))


@pytest.fixture
def site(home, new_worker, unique, tmp_path):
    return Site(home, new_worker, unique("lost"), tmp_path)


def send(bootstrap, topic, ids):
    for partition in (0, 1):
        values = [b'{\n"id":%d}' % number for number in ids if number % 2 == partition]
        client.produce(bootstrap, topic, values, partition)


def archive(minio, bucket, topic, folder, keys=None):
    config = {"aws.s3.bucket.name": bucket, "aws.s3.endpoint": minio.endpoint, "topics": topic}
    config |= {"aws.access.key.id": minio.access_key, "aws.secret.access.key": minio.secret_key}
    config |= {"tailrace.flush.interval.ms": "100", "format.output.type": "jsonl"}
    config |= {"file.name.template": folder + "/{{topic}}-{{partition}}-{{start_offset}}.gz"}
    return s3_config(config | {"file.compression.type": "gzip"} | (keys or {}))


def archived(minio, bucket, folder):
    files = map(DECODERS["gzip"], read_objects(minio, bucket, folder).values())
    return sorted(orjson.loads(line)["value"]["id"] for text in files for line in text.splitlines())


def test_a_mirror_and_archives_go_on_exactly_once_after_all_is_lost(
    site, kafka, minio, bucket, tmp_path
):
    topic, home = site.name, site.home
    mirror = {"connector.class": "mirror", "topics": topic, "source.cluster.alias": "east"}
    mirror |= {"source.cluster.bootstrap.servers": kafka.bootstrap, "replication.factor": "1"}
    mirror |= {"heartbeats.replication.enabled": "false"}
    probe = {"connector.class": "probe", "topics": topic, "probe.folder": str(tmp_path)}
    names = ("mirror", "s3", "tolerant", "probe", "kept")

    def feed(ids):
        for bootstrap in (home, kafka.bootstrap):
            send(bootstrap, topic, ids)

    for bootstrap in (home, kafka.bootstrap):
        client.create_topic(bootstrap, topic, 2)
    feed(range(10))
    with site.worker():
        site.call("PUT", "/secrets/s3", {"value": minio.secret_key})
        site.create("mirror", mirror)
        keys = {"aws.secret.access.key": "${secret:s3}", "file.max.records": "2"}
        site.create("s3", archive(minio, bucket, topic, "s3", keys))
        site.create("tolerant", archive(minio, bucket, topic, "t", {"errors.tolerance": "all"}))
        site.create("probe", probe | {"probe.pin": "old-pin", "tasks.max": "2"})
        site.call("PATCH", "/connectors/probe/config", {"probe.pin": "new-pin"})
        site.call("PUT", "/connectors/probe/tasks/1/stop")
        site.create("kept", probe)
        site.await_end(10, *names)
        site.cli("export", site.file)
        feed(range(10, 24))
        site.await_end(24, *names)
    assert site.file.stat().st_mode & 0o777 == 0o600
    assert not any(each in site.file.read_text() for each in ("-pin", minio.secret_key))
    site.lose_positions(*names[:-1])
    feed(range(24, 30))

    with site.worker():
        foreseen = site.rebuild("--dry-run", code=3)
        assert site.call("GET", "/connectors") == site.call("GET", "/secrets") == []
        assert not set(OWN_TOPICS) & set(client.admin(home).list_topics(timeout=30).topics)
        results = site.rebuild(code=3)
        assert results == foreseen
        assert site.call("GET", "/connectors") == ["kept", "mirror", "s3"]
        assert results["kept"]["positions"] == {"survived": 2, "from_file": 0, "from_target": 0}
        assert results["mirror"]["positions"]["from_target"] == 2
        assert "offsets 5 to 14 may be delivered twice" in results["probe"]["doubts"][0]
        assert "move away its objects that start at 5" in results["tolerant"]["doubts"][0]

        for key in read_objects(minio, bucket, "t/"):
            if int(key.rpartition("-")[2].removesuffix(".gz")) >= 5:
                s3_client(minio).delete_object(Bucket=bucket, Key=key)
        assert site.rebuild(code=3)["tolerant"]["result"] == "created"
        assert site.rebuild("--allow-repeats")["probe"]["positions"]["from_file"] == 2
        assert {each["result"] for each in site.rebuild().values()} == {"unchanged"}
        site.await_end(30, *names)
        assert site.call("GET", "/connectors/probe/tasks/1/status")["state"] == "STOPPED"
        assert len(site.call("GET", "/connectors/probe/history")["revisions"]) == 2
        check_edited_files(site)
    copies = client.read_to_end(home, f"east.{topic}")
    assert sorted(orjson.loads(each.value())["id"] for each in copies) == [*range(30)]
    assert archived(minio, bucket, "s3/") == archived(minio, bucket, "t/") == [*range(30)]


def check_edited_files(site):
    saved = site.file.read_text()
    site.file.write_bytes(b"\xef\xbb\xbf" + saved.replace("\n", "\r\n").encode())
    site.call("PATCH", "/connectors/kept/config", {"tasks.max": "2"})
    assert "differs in tasks.max" in site.rebuild(code=3)["kept"]["error"]

    site.call("DELETE", "/connectors/probe")
    site.file.write_text(
        saved.replace('"probe.pin":', '"probe.endpoint": "http://b", "probe.pin":')
    )
    assert "must be sent again" in site.rebuild(code=3)["probe"]["error"]
    site.file.write_text(saved.replace('"offset": 5', '"offset": "5"'))
    assert "malformed" in site.rebuild(code=3)["probe"]["error"]
    site.file.write_text(saved.replace('"tailrace": 1', '"tailrace": 2'))
    assert "has format version 2" in site.rebuild(code=3)["probe"]["error"]
    for text, problem in [
        (saved.replace('"tailrace_export": 1', '"tailrace_export": 2'), "has format version 2"),
        (saved[:-20], "cannot be read"),
        ("{}", "did not write this"),
    ]:
        site.file.write_text(text)
        assert problem in site.cli("rebuild", site.file, code=1).stderr
    status, reply = site.running.request("POST", "/rebuild", {"tailrace_export": 2})
    assert status == 400 and "has format version 2" in reply["message"]


def test_without_a_key_secrets_are_listed_and_supplied(worker, probe, tmp_path):
    site = Site(None, None, "", tmp_path)
    site.running = worker
    site.create("a", probe.config | {"probe.pin": "the-pin"}, "PAUSED")
    # Together they are over the limit of other bodies.
    large = {"probe.endpoint": os.urandom(100_000).hex()}
    for name in "bc":
        site.create(name, probe.config | large, "STOPPED")
    assert "a: a rebuild must be given probe.pin" in site.cli("export", site.file).stderr
    assert "the-pin" not in site.file.read_text()
    for name in "abc":
        site.call("DELETE", f"/connectors/{name}")
    assert "this export is empty" in site.cli("export", site.file, code=1).stderr

    assert site.rebuild(code=3)["a"]["missing"] == ["probe.pin"]
    assert site.call("GET", "/connectors") == ["b", "c"]
    (secrets := tmp_path / "secrets.yaml").write_text('"*":\n  probe.pin: the-pin\n')
    assert site.rebuild("--secrets", secrets)["a"]["result"] == "created"
    assert site.call("GET", "/connectors/a/status")["connector"]["state"] == "PAUSED"
    assert "probe.pin" not in site.call("GET", "/connectors/b/config")


@pytest.mark.slow
@pytest.mark.parametrize("env", [KEYED, {}])
def test_transfers_connections_and_followed_files_come_back(site, env, tmp_path):
    (followed := tmp_path / "app.log").write_text("a\nb\n")
    env = env | {"TAILRACE_FILE_PATHS": str(tmp_path)}
    follower = {"connector.class": "FileStreamSource", "file": str(followed), "topic": site.name}
    source = kafka_source(site.name, connection={"cluster_id": site.name})
    client.create_topic(site.home, site.name, 1)

    def make(kind, **fields):
        body = {"folder_id": "f", "name": f"n{os.urandom(4).hex()}", **fields}
        return site.call("POST", f"/v1/{kind}", body)["response"]["id"]

    def seen():
        paths = [f"/v1/endpoint/{each}" for each in ids] + [f"/v1/transfer/{transfer}"]
        return [site.call("GET", path) for path in (*paths, "/connections")]

    with site.worker(env):
        ids = [make("endpoint", settings=each) for each in (source, postgres_target())]
        transfer = make("transfer", source_id=ids[0], target_id=ids[1], type="INCREMENT_ONLY")
        connection = {"type": "kafka", "config": {"bootstrap.servers": site.home}}
        site.call("PUT", "/connections/home", connection)
        site.create("follower", follower)
        eventually(lambda: bool(site.call("GET", "/connectors/follower/offsets")["offsets"]))
        site.cli("export", site.file)
        before = seen()
    assert SECRET not in site.file.read_text()
    site.delete_topics("__tailrace-files".__eq__)
    (secrets := tmp_path / "secrets.json").write_text(f'{{"*": {{"target.password": "{SECRET}"}}}}')
    with site.worker(env):
        results = site.rebuild(*["--secrets", secrets] * (env.keys().isdisjoint(KEYED)), code=3)
        assert "from byte 4 on is published again" in results["follower"]["doubts"][0]
        assert bool(results[ids[1]]["notes"]) == env.keys().isdisjoint(KEYED)
        assert seen() == before
        site.rebuild("--allow-repeats")
        [offset] = site.call("GET", "/connectors/follower/offsets")["offsets"]
        assert offset["offset"] == {"position": 4}


@pytest.mark.slow
def test_an_iceberg_table_wins_over_the_file(site, minio, bucket, tmp_path):
    lake, topic = Lake(minio, bucket, tmp_path), site.name
    client.create_topic(site.home, topic, 2)
    send(site.home, topic, range(10))
    with site.worker():
        keys = {"topics": topic, "iceberg.control.commit.interval-ms": "200"}
        site.create("lake", lake.config | keys)
        site.await_end(10, "lake")
        site.cli("export", site.file)
        send(site.home, topic, range(10, 20))
        site.await_end(20, "lake")
    site.lose_positions("lake")
    send(site.home, topic, range(20, 30))
    with site.worker():
        assert site.rebuild()["lake"]["positions"]["from_file"] == 2
        site.await_end(30, "lake")
    assert lake.ids() == [*range(30)]


@pytest.mark.slow
def test_a_database_wins_over_the_file(site, request):
    topic = site.name
    target = Postgresql(request.getfixturevalue, table := topic.replace("-", "_"))
    keys = {"connector.class": "transfer", "topics": table, "transfer.flush.interval.ms": "0"}
    keys |= target.config | {"parser": "json", "parser.fields": "id:int64"}

    def feed(ids):
        client.produce(site.home, table, [b'{"id":%d}' % number for number in ids])

    client.create_topic(site.home, table)
    feed(range(10))
    with site.worker():
        site.create("base", keys)
        site.await_end(10, "base")
        site.cli("export", site.file)
        feed(range(10, 20))
        site.await_end(20, "base")
    site.lose_positions("base")
    target.sql(f"DELETE FROM {table} WHERE id = 15")
    feed(range(20, 30))
    with site.worker():
        assert site.rebuild()["base"]["positions"]["from_file"] == 1
        site.await_end(30, "base")
    assert sorted(row["id"] for row in target.read(table)) == [*range(15), *range(16, 30)]


@pytest.mark.slow
def test_an_object_that_lacks_a_skipped_record_is_not_counted(site, minio, bucket):
    """Its count would end one record early, and that one would be archived twice."""
    topic, letters = site.name, {"errors.deadletterqueue.topic.name": f"{site.name}-dead"}
    client.create_topic(site.home, topic)
    client.produce(site.home, topic, [b'{"id":0}'])
    with site.worker():
        site.create("gapped", archive(minio, bucket, topic, "g", letters))
        site.await_end(1, "gapped")
        site.cli("export", site.file)
        site.call("PUT", "/connectors/gapped/pause")
        task = "/connectors/gapped/tasks/0/status"
        eventually(lambda: site.call("GET", task)["state"] == "PAUSED")
        site.call("PATCH", "/connectors/gapped/config", {"errors.tolerance": "all"})
        client.produce(site.home, topic, [b'{"id":1}', b"{", b'{"id":3}'], 0, {"linger.ms": 200})
        site.call("PUT", "/connectors/gapped/resume")
        site.await_end(4, "gapped")
    site.lose_positions("gapped")
    with site.worker():
        assert "lacks a record that was skipped" in site.rebuild(code=3)["gapped"]["doubts"][0]


@pytest.mark.slow
def test_five_hundred_connectors(site, tmp_path):
    """With -s it prints how long each verb takes."""
    client.create_topic(site.home, site.name, 1)
    probe = {"connector.class": "probe", "topics": site.name, "probe.folder": str(tmp_path)}

    def timed(*arguments):
        start = time.monotonic()
        reply = orjson.loads(site.cli(*arguments, "-o", "json").stdout)
        print(f"{arguments[0]}: {time.monotonic() - start:.1f} s")
        return reply

    spec = {"state": "PAUSED", "config": probe}
    items = [{"kind": "connector", "name": f"c{number}", "spec": spec} for number in range(500)]
    site.file.write_bytes(orjson.dumps({"tailrace_export": 1, "items": items}))
    # The defaults: at the tests' own pace, 500 tasks' heartbeats alone fill a core.
    with site.worker(properties={"session.timeout.ms": 10_000, "heartbeat.interval.ms": 3000}):
        assert [each["result"] for each in timed("rebuild", site.file)["results"]] == [
            "created"
        ] * 500
        assert timed("export", site.file)["connectors"] == 500
        for verb in ("resume", "pause", "stop"):
            assert [each["changed"] for each in timed(verb, "--all")["results"]] == [True] * 500


@pytest.mark.slow
def test_each_format_that_is_counted_goes_on_from_its_last_object(site, minio, bucket):
    topic = site.name
    plain = {"file.compression.type": "none"}
    confluent = {
        "connector.class": "io.confluent.connect.s3.S3SinkConnector",
        "storage.class": "io.confluent.connect.s3.storage.S3Storage",
        "format.class": "io.confluent.connect.s3.format.json.JsonFormat",
        "value.converter": "json",
        "flush.size": "1",
        "topics": topic,
        "s3.bucket.name": bucket,
        "s3.region": minio.region,
        "store.url": minio.endpoint,
        "aws.access.key.id": minio.access_key,
        "aws.secret.access.key": minio.secret_key,
    }
    configs = {
        "csv": plain | {"format.output.type": "csv"},
        "array": {"format.output.type": "json", "file.compression.type": "zstd"},
        "backup": {"format.output.type": "backup", "file.compression.type": "zstd"},
    }
    configs = {name: archive(minio, bucket, topic, name, keys) for name, keys in configs.items()}
    configs["dated"] = archive(minio, bucket, topic, "dated/{{timestamp:unit=yyyy}}")
    configs["confluent"] = confluent
    client.create_topic(site.home, topic, 2)
    send(site.home, topic, range(10))
    with site.worker():
        for name, config in configs.items():
            site.create(name, config)
        site.await_end(10, *configs)
        site.cli("export", site.file)
        send(site.home, topic, range(10, 20))
        site.await_end(20, *configs)
    site.lose_positions(*configs)
    send(site.home, topic, range(20, 30))
    with site.worker():
        site.rebuild("--stopped")
        for name in configs:
            offsets = site.call("GET", f"/connectors/{name}/offsets")["offsets"]
            assert [each["offset"]["kafka_offset"] for each in offsets] == [10, 10], name
