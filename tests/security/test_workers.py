"""Whole workers on a secured broker, with no more rights than docs/security.md lists."""

import gzip
import json
import re
import ssl
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from confluent_kafka.admin import ConfigResource

from tailrace.config.environment import variable_for
from tailrace.testing.sandbox import SandboxError, Worker
from tailrace.testing.sandbox.server import free_port
from tests.delivery.jobs import S3, Iceberg
from tests.delivery.source import Source
from tests.support import kafka, s3
from tests.support.certificates import issue
from tests.support.secured import PASSWORD, SESSION_SECONDS, TokenEndpoint, jaas
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
RESOURCES = {
    "Topic": "topic",
    "Topics": "topic",
    "Group": "group",
    "Transactional": "transactional_id",
}


def documented_rights(heading, **names):
    """The rows of a table in the manual, as `SecuredKafka.allow` takes them."""
    text = (ROOT / "docs/security.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    rights = []
    for kind, name, always, creating in re.findall(r"\| (\w+)[\w ]* `(.+?)` \|(.*)\|(.*)\|", text):
        name = re.sub(r"<(\w+)>", lambda match: names[match[1]], name)
        operations = re.findall(r"\b[A-Z]\w+", always + creating)
        rights.append(" ".join([RESOURCES[kind], name, *operations]))
    assert rights
    return rights


def worker_on(keys, group, **more):
    return Worker(keys["bootstrap.servers"], group, {**keys, "heartbeat.interval.ms": 200, **more})


def put(worker, name, config):
    status, answer = worker.request("PUT", f"/connectors/{name}/config", config)
    assert status == 201, answer


def task_of(worker, name):
    tasks = worker.request("GET", f"/connectors/{name}/status")[1]["tasks"]
    assert tasks
    return tasks[0]


def topics_of(broker):
    return set(kafka.admin(broker.bootstrap).list_topics(timeout=kafka.TIMEOUT).topics)


def groups_of(broker):
    listed = kafka.admin(broker.bootstrap).list_consumer_groups().result(kafka.TIMEOUT)
    return {group.group_id for group in listed.valid}


def test_the_documented_rights_suffice_through_many_sessions(broker, unique, request):
    cluster, source = unique("cluster"), Source(broker.bootstrap, unique("source"))
    source.add_topic(source.topic, 2)
    source.write(10)
    jobs = {}
    for job in (S3, Iceberg):
        name = unique(job.__name__.lower())
        jobs[name] = job(Source(broker.bootstrap, name), request.getfixturevalue)
    configs = {name: job.config for name, job in jobs.items()}
    sink, table, mirror = *jobs, unique("mirror")
    copy, letters = f"east.{source.topic}", unique("letters")
    broker.add_scram_user(cluster)
    broker.allow(cluster, *documented_rights("A worker", cluster=cluster))
    for name in jobs:
        broker.allow(name, *documented_rights("Every sink", name=name, topic=source.topic))
        configs[name] |= {"topics": source.topic}
        for kind in ("consumer", "producer", "admin"):
            configs[name] |= broker.keys("OAUTHBEARER", name, f"{kind}.override.")
    broker.allow(table, *documented_rights("The Iceberg sink", control="control-iceberg"))
    broker.allow(
        sink,
        *documented_rights("Dead letters and reports", letters=letters, reports=f"{sink}-*"),
    )
    configs[sink] |= {
        "errors.tolerance": "all",
        "reporter.result.topic.replication.factor": "1",
        "reporter.error.topic.replication.factor": "1",
        "errors.deadletterqueue.topic.name": letters,
        "errors.deadletterqueue.topic.replication.factor": "1",
    }
    reader, writer = unique("reader"), unique("writer")
    broker.allow(reader, *documented_rights("The mirror's source", topic=source.topic))
    names = {"cluster": cluster, "name": mirror, "copy": copy}
    broker.allow(writer, *documented_rights("The mirror's target", **names))
    configs[mirror] = {
        "connector.class": "mirror",
        "topics": source.topic,
        "source.cluster.alias": "east",
        "replication.factor": "1",
        "exactly.once.support": "required",
        **broker.keys("MTLS", reader, "source.cluster."),
        **broker.keys("MTLS", writer, "target.cluster."),
    }
    with worker_on(broker.keys("SCRAM-SHA-512", cluster), cluster) as worker:
        for name, config in configs.items():
            put(worker, name, config)

        def all_hold(count):
            for name in configs:
                assert task_of(worker, name)["state"] != "FAILED", task_of(worker, name)
            assert all(sum(map(len, job.read())) == count for job in jobs.values())
            assert len(kafka.read_to_end(broker.bootstrap, copy)) == count

        eventually(lambda: all_hold(20), interval=0.5)
        time.sleep(SESSION_SECONDS)
        source.write(5)
        eventually(lambda: all_hold(30), interval=0.5)
        assert not any(task_of(worker, name).get("trace") for name in configs)
        assert worker.request("DELETE", f"/connectors/{table}")[0] == 204
        kafka.produce(broker.bootstrap, source.topic, [b"{not json"])
        eventually(lambda: len(kafka.read_to_end(broker.bootstrap, letters)) == 1)
        for report in ("success", "error"):
            eventually(
                lambda r=report: bool(kafka.read_to_end(broker.bootstrap, f"{sink}-{r}")), 20
            )
        faults = worker.request("GET", "/metrics")[1]
        assert 'kind="transient"' not in faults
        assert PASSWORD not in worker.log_path.read_text()


@pytest.mark.parametrize(
    ("lacking", "cause"),
    [("topic", "TOPIC_AUTHORIZATION_FAILED"), ("group", "GROUP_AUTHORIZATION_FAILED")],
)
def test_a_task_names_the_right_that_it_lacks(broker, unique, lacking, cause):
    name, topic = unique("sink"), unique("topic")
    kafka.create_topic(broker.bootstrap, topic)
    rights = documented_rights("Every sink", name=name, topic=topic)
    broker.allow(name, *(right for right in rights if not right.lower().startswith(lacking)))
    config = {"name": name, "connector.class": "s3", "topics": topic, "aws.s3.bucket.name": "none"}
    config |= {"aws.s3.endpoint": f"http://127.0.0.1:{free_port()}", "aws.s3.region": "us-east-1"}
    config |= {"aws.access.key.id": "dummy", "aws.secret.access.key": "dummy"}
    with RunningTask(broker.bootstrap, config, worker=broker.keys("MTLS", name)) as task:
        assert cause in task.failure()


@pytest.mark.parametrize(
    ("rights", "cause"),
    [
        (None, "refuses the PLAIN login: Authentication failed"),
        (["topic __tailrace-{}-* Create Write DescribeConfigs"], "no right to Read topic"),
        (["topic __tailrace-{}-* All", "group __tailrace-{} Describe"], "GROUP_AUTHORIZATION"),
    ],
)
def test_a_worker_that_is_not_let_in_says_why_and_ends(broker, unique, rights, cause):
    cluster = unique("cluster")
    if rights:
        broker.allow(cluster, *(right.format(cluster) for right in rights))
        keys = broker.keys("MTLS", cluster)
    else:
        entry = jaas("PLAIN", username="root", password=f"{PASSWORD}!")
        keys = broker.keys("PLAIN") | {"sasl.jaas.config": entry}
    with pytest.raises(SandboxError, match=f"(?s)exited.*tailrace: .*{cause}") as end:
        worker_on(keys, cluster).__enter__()
    assert PASSWORD not in str(end.value)


def test_a_reused_file_leaves_the_java_cluster_alone(broker, unique):
    java, https_port = unique("connect-cluster"), free_port()
    javas = {
        f"{store}.storage.topic": f"{java}-{store}" for store in ("config", "offset", "status")
    }
    for topic in javas.values():
        kafka.create_topic(broker.bootstrap, topic)
    properties = {
        "group.id": java,
        **javas,
        "config.storage.replication.factor": 1,
        "config.storage.cleanup.policy": "delete",
        "config.storage.max.message.bytes": 2_000_000,
        "status.storage.segment.ms": 7_000_000,
        "status.storage.partitions": 5,
        "listeners": f"HTTP://:8083, HTTPS://127.0.0.1:{https_port}",
        **issue("api", broker.authority).as_keys("listeners.https."),
    }
    with TokenEndpoint(lifetime=3) as endpoint:
        keys = broker.keys("OAUTHBEARER") | endpoint.keys()
        with worker_on(keys, "", **properties) as worker:
            eventually(lambda: len(endpoint.granted) >= 2)
            mirror = {"connector.class": "mirror", "source.cluster.alias": "a", "topics": "none"}
            put(worker, java, mirror | {"source.cluster.bootstrap.servers": broker.bootstrap})
            trust = ssl.create_default_context(cadata=broker.authority.certificate_pem)
            opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
            )
            with opener.open(f"https://127.0.0.1:{https_port}/connectors") as answer:
                assert json.load(answer) == [java]
            assert groups_of(broker) & {java, f"__tailrace-{java}"} == {f"__tailrace-{java}"}
    assert all(kafka.end_offsets(broker.bootstrap, topic) == {0: 0} for topic in javas.values())
    specs = configs_of(broker, f"__tailrace-{java}-specs-changelog")
    assert (specs["cleanup.policy"], specs["max.message.bytes"]) == ("compact", "2000000")
    status = f"__tailrace-{java}-status-changelog"
    assert configs_of(broker, status)["segment.ms"] == "7000000"
    assert kafka.partitions_of(broker.bootstrap, status) == [0]


def configs_of(broker, topic):
    resource = ConfigResource("topic", topic)
    answer = kafka.admin(broker.bootstrap).describe_configs([resource])[resource]
    return {name: entry.value for name, entry in answer.result(kafka.TIMEOUT).items()}


def test_topic_creation_groups_shape_the_copies(broker, unique):
    name = unique("mirror")
    for topic in (f"{name}-kept", f"{name}-other"):
        kafka.create_topic(broker.bootstrap, topic, 2, {"retention.ms": "5000000"})
    config = {
        "name": name,
        "connector.class": "mirror",
        "topics": f"{name}-.*",
        "source.cluster.alias": "east",
        "source.cluster.bootstrap.servers": broker.bootstrap,
        "topic.creation.groups": "kept",
        "topic.creation.default.replication.factor": "1",
        "topic.creation.default.partitions": "1",
        "topic.creation.kept.include": r"east\..*-kept",
        "topic.creation.kept.partitions": "3",
        "topic.creation.kept.retention.ms": "-1",
    }
    kept, other = f"east.{name}-kept", f"east.{name}-other"
    with RunningTask(broker.bootstrap, config):
        eventually(lambda: {kept, other} <= topics_of(broker))
    assert [len(kafka.partitions_of(broker.bootstrap, copy)) for copy in (kept, other)] == [3, 2]
    assert [configs_of(broker, copy)["retention.ms"] for copy in (kept, other)] == ["-1", "5000000"]


def test_a_workers_own_connector_files_may_name_stores(broker, unique, tmp_path):
    name, identity = unique("mirror"), issue("root", broker.authority)
    kafka.create_topic(broker.bootstrap, name)
    for file in ("given.p12", "other.p12"):
        (tmp_path / file).write_bytes(identity.pkcs12(PASSWORD))
    config = {
        "connector.class": "mirror",
        "topics": name,
        "source.cluster.alias": "east",
        "replication.factor": "1",
        **broker.keys("TLS", prefix="source.cluster."),
        "source.cluster.bootstrap.servers": broker.addresses["MTLS"],
        "source.cluster.ssl.keystore.location": str(tmp_path / "given.p12"),
        "source.cluster.ssl.keystore.password": PASSWORD,
    }
    provided = {"source.cluster.ssl.keystore.location": "${env:STORES}/given.p12"}
    (tmp_path / "mirror.json").write_text(json.dumps({"name": name, **config, **provided}))
    keys = {"config.providers": "env", "config.providers.env.class": "env"}
    keys["tailrace.connectors"] = tmp_path
    with Worker(broker.bootstrap, name, keys, {"STORES": str(tmp_path)}) as worker:
        assert "provider env has no allowed.paths" in worker.log_path.read_text()
        eventually(lambda: f"east.{name}" in topics_of(broker))
        other = {"source.cluster.ssl.keystore.location": str(tmp_path / "other.p12")}
        status, answer = worker.request("PUT", "/connectors/other/config", config | other)
        assert (status, "tailrace.store.paths" in answer["message"]) == (400, True)


class Dyno(Worker):
    """The Procfile under honcho, with nothing but these variables and an empty home."""

    def __init__(self, variables):
        super().__init__("")
        self._variables = variables

    def _prepare(self):
        self.home = self.folder / "home"
        self.home.mkdir()
        honcho = [sys.executable, "-m", "honcho", "-d", self.home, "-f", ROOT / "Procfile"]
        return [*honcho, "start", "-p", str(self.port)]

    def close(self):
        # honcho gives the worker a process group of its own, which a kill would leave behind.
        self.stop()
        super().close()

    def _process_options(self):
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        own = {"PATH": path, "HOME": str(self.home), "TMPDIR": str(self.home)}
        return {"env": {**own, "AWS_EC2_METADATA_DISABLED": "true", **self._variables}}


def test_a_heroku_style_deploy_stays_within_its_prefix(broker, minio, bucket, unique):
    user = unique("app")
    prefix, identity = f"{user}.", issue(user, broker.authority)
    broker.allow(
        user, *(f"{kind} {prefix}* All" for kind in ("topic", "group", "transactional_id"))
    )
    stranger = unique("stranger")
    broker.allow(user, f"topic {stranger} Describe")
    for topic in (f"{prefix}orders", stranger):
        kafka.create_topic(broker.bootstrap, topic)
        kafka.produce(broker.bootstrap, topic, [b"one", b"two"])
    # The add-on's certificates do not name its hosts.
    address = broker.addresses["MTLS"].replace("127.0.0.1", "localhost")
    variables = {
        "KAFKA_URL": f"kafka+ssl://127.0.0.1:{free_port()},kafka+ssl://{address}",
        "KAFKA_TRUSTED_CERT": broker.authority.certificate_pem,
        "KAFKA_CLIENT_CERT": identity.certificate_pem,
        "KAFKA_CLIENT_CERT_KEY": identity.key_pem(),
        "KAFKA_PREFIX": prefix,
    }
    with pytest.raises(SandboxError, match="Hostname mismatch"):
        Dyno(variables).__enter__()
    sink = {
        "connector.class": "s3",
        "aws.s3.bucket.name": bucket,
        "aws.s3.endpoint": minio.endpoint,
        "aws.s3.region": minio.region,
        "aws.access.key.id": minio.access_key,
        "aws.secret.access.key": minio.secret_key,
        "format.output.fields.value.encoding": "none",
        "format.output.fields": "value",
        "tailrace.flush.interval.ms": "200",
    }
    selectors = {
        "listed": ({"topics": "orders"}, "orders"),
        "spelt": ({"topics": f"{prefix}orders"}, f"{prefix}orders"),
        "matched": ({"topics.regex": "(?!copy).*"}, "orders"),
        "spelt-pattern": ({"topics.regex": rf"{user}\.(?!copy).*"}, f"{prefix}orders"),
    }
    mirror = {
        "connector.class": "mirror",
        "source.cluster.alias": "copy",
        "source.cluster.bootstrap.servers": address,
        "replication.factor": "1",
        "exactly.once.support": "required",
    }
    strict = {
        "topics.regex": rf"{user}\.(orders|copy-letters)",
        "format.output.type": "jsonl",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": "copy-letters",
        "consumer.override.metadata.max.age.ms": "100",
    }
    with Dyno(variables | {variable_for("ssl.endpoint.identification.algorithm"): ""}) as dyno:
        for name, (selector, _) in selectors.items():
            put(
                dyno,
                name,
                sink
                | selector
                | {"file.name.template": name + "/{{topic}}/{{partition}}-{{start_offset}}"},
            )
        put(dyno, "mirror", mirror)
        put(dyno, "strict", sink | strict)
        expected = {f"{name}/{topic}/0-0" for name, (_, topic) in selectors.items()}

        def has_delivered():
            assert [task_of(dyno, name).get("trace") for name in (*selectors, "mirror")] == [
                None
            ] * 5
            assert {entry["Key"] for entry in s3.list_objects(minio, bucket)} == expected
            assert len(kafka.read_to_end(broker.bootstrap, f"{prefix}copy.orders")) == 2
            assert len(kafka.read_to_end(broker.bootstrap, f"{prefix}copy-letters")) == 2

        eventually(has_delivered, 30)
        assert gzip.decompress(s3.read_object(minio, bucket, "listed/orders/0-0")).split() == [
            b"one",
            b"two",
        ]
        assert not list(dyno.home.iterdir())
        dyno.stop()
    assert {f"{prefix}__tailrace-tailrace", f"{prefix}connect-listed"} <= groups_of(broker)
    assert {f"{prefix}__tailrace-positions", f"{prefix}__tailrace-tailrace-commands"} <= topics_of(
        broker
    )
