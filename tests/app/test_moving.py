"""`import` and `cutover`, between a real worker and a stand-in for Kafka Connect."""

import asyncio
import json
import ssl
from contextlib import closing
from functools import partial

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from click.testing import CliRunner
from confluent_kafka import Consumer

from tailrace.agents import stored
from tailrace.app.cli import main
from tailrace.service import moving
from tests.support import kafka as client
from tests.support.certificates import issue
from tests.support.connect_stand_in import ConnectStandIn
from tests.support.java_sink import JavaSink, group_offsets, set_group_offsets
from tests.support.mortality import Mortality
from tests.support.waiting import eventually

BYTES = "org.apache.kafka.connect.converters.ByteArrayConverter"
JSON = "org.apache.kafka.connect.json.JsonConverter"
CONVERTERS = {"key.converter": BYTES, "value.converter": BYTES}
MIRROR = "org.apache.kafka.connect.mirror.Mirror{}Connector"
PIN = "hunter2-hunter2"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(moving, "POLL_SECONDS", 0.03)


@pytest.fixture
def connect(worker):
    with ConnectStandIn(worker.request("GET", "/")[1]["kafka_cluster_id"]) as server:
        yield server


@pytest.fixture
def tailrace(worker):
    def run(*words, code=0, output="json", env=None):
        line = [*map(str, words), "--url", worker.url, "-o", output]
        result = CliRunner().invoke(main, line, env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        assert PIN not in result.output
        return json.loads(result.stdout) if output == "json" else result.output

    return run


@pytest.fixture
def sink(connect, probe):
    return connect.add(probe.name, probe.config | CONVERTERS | {"probe.pin": PIN})


@pytest.fixture
def imported(tailrace, connect, sink):
    tailrace("import", connect.url)
    return sink


def results(reply):
    return {each["name"]: each["result"] for each in reply["connectors"]}


def target_state(worker, name):
    return worker.request("GET", f"/connectors/{name}/cutover")[1]["state"]


def config_of(worker, name):
    return worker.request("GET", f"/connectors/{name}/config")[1]


def sink_offsets(topic, offset):
    place = {"kafka_topic": topic, "kafka_partition": 0}
    return [{"partition": place, "offset": {"kafka_offset": offset}}]


def test_import_copies_what_it_can_and_lists_the_rest(tailrace, connect, worker, probe, sink):
    sink.config |= {"tasks.max.enforce": "true", "unset": None}
    connect.add("jdbc", {"connector.class": "io.example.JdbcSink", "db.password": PIN})
    connect.add("a b->c%", probe.config | CONVERTERS | {"probe.pin": "${vault:x:y}"})
    connect.add("huge", probe.config | {"text": "x" * 300_000})
    expected = dict.fromkeys(["jdbc", "a b->c%", "huge"], "unsupported") | {probe.name: "created"}

    assert results(tailrace("import", connect.url, "--dry-run", code=3)) == expected
    assert worker.request("GET", "/connectors")[1] == []

    table = tailrace("import", connect.url, code=3, output="table")
    for text in ("Java classes cannot run", "config.providers", "tasks.max.enforce has no effect"):
        assert text in table
    assert worker.request("GET", "/connectors")[1] == [probe.name]
    assert (target_state(worker, probe.name), sink.state) == ("STOPPED", "RUNNING")
    assert "no connector nope" in tailrace("import", connect.url, "nope", code=1, output="table")


def test_a_second_import_follows_connect_but_keeps_edits(
    tailrace, connect, worker, probe, imported
):
    def again():
        return tailrace("import", f" {connect.url}/connectors/")["connectors"][0]

    assert again()["result"] == "unchanged"
    imported.config["tasks.max"] = "2"
    assert "import it again" in tailrace("cutover", probe.name, code=3)["problem"]
    assert again()["result"] == "updated"
    worker.request("PATCH", f"{probe.path}/config", {"tasks.max": "3"})
    imported.config["probe.pin"] = f"{PIN}!"
    assert again()["differences"] == [
        "it was edited here",
        "its config is not Connect's in probe.pin, tasks.max",
    ]
    assert config_of(worker, probe.name)["tasks.max"] == "3"
    tailrace("cutover", probe.name)
    assert again()["differences"][0] == "it has been cut over"
    assert target_state(worker, probe.name) == "RUNNING"

    worker.request("DELETE", probe.path)
    probe.put(worker, CONVERTERS)
    assert "not imported" in again()["differences"][0]
    assert "--connect-url" in tailrace("cutover", probe.name, code=1, output="table")
    tailrace("cutover", probe.name, "--back", "--connect-url", connect.url)
    assert (target_state(worker, probe.name), imported.state) == ("STOPPED", "RUNNING")


def test_an_unseen_converter_stops_a_cutover_until_it_is_given(
    tailrace, connect, worker, probe, sink, tmp_path
):
    del sink.config["value.converter"]
    sink.config["value.converter.decimal.format"] = "NUMERIC"
    tailrace("import", connect.url, code=3)
    reply = tailrace("cutover", probe.name, code=3)
    assert "value.converter: Connect takes it from its worker" in reply["problem"]
    assert (reply["advice"], sink.state) == ("Nothing was changed.", "RUNNING")

    keys = {"value.converter": JSON, "value.converter.schemas.enable": "false"}
    lines = [f"{k} = {v} \r\n" for k, v in (keys | {"key.converter": JSON}).items()]
    (file := tmp_path / "worker.properties").write_bytes("".join(["\ufeff", *lines]).encode())
    tailrace("import", connect.url, "--worker-config", file)
    assert results(tailrace("import", connect.url)) == {probe.name: "unchanged"}
    converters = {k: v.strip() for k, v in config_of(worker, probe.name).items() if "convert" in k}
    assert converters == keys | {"key.converter": BYTES}


def test_basic_auth_and_tls_on_both_ends(tailrace, worker, probe, tmp_path):
    authority = issue("authority")
    (ca := tmp_path / "ca.pem").write_text(authority.certificate_pem)
    identity = issue("either", authority)
    (pem := tmp_path / "me.pem").write_text(identity.key_pem() + identity.certificate_pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=ca)
    tls.load_cert_chain(pem)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    trust = ("--connect-ca-file", ca, "--connect-cert-file", pem)
    with ConnectStandIn(None, tls, f"ann:{PIN}@") as connect:
        connect.add(probe.name, probe.config | CONVERTERS)
        url = connect.url.replace("//", f"//ann:{PIN}%40@")
        assert "not trusted" in tailrace("import", url, code=1, output="table")
        assert "401" in tailrace("import", connect.url, *trust, code=1, output="table")
        assert "must be of the form" in tailrace("import", f"{url}:x", code=1, output="table")
        assert tailrace("import", url, *trust)["url"] == connect.url
        assert worker.request("GET", f"{probe.path}/cutover")[1]["url"] == connect.url
        env = {"KAFKA_CONNECT_USER": "ann", "KAFKA_CONNECT_PASSWORD": f"{PIN}@"}
        tailrace("cutover", probe.name, *trust, env=env)


@pytest.mark.parametrize("fault", ["old", "elsewhere", "failed", "other offsets"])
def test_what_can_be_foreseen_leaves_connect_running(tailrace, connect, probe, imported, fault):
    match fault:
        case "old":
            connect.identity["version"], cause = "3.5.2", "3.6 or later"
        case "elsewhere":
            connect.identity["kafka_cluster_id"], cause = "other", "on another Kafka"
        case "failed":
            imported.task_state, cause = "FAILED", "may have uploaded"
        case _:
            imported.offsets, cause = sink_offsets(probe.topic, 5), "does not see Connect's offsets"
    reply = tailrace("cutover", probe.name, code=3)
    assert cause in reply["problem"]
    assert (imported.state, reply["connectors"][0]["tailrace"]) == ("RUNNING", "STOPPED")


def test_a_sink_starts_only_once_connect_has_drained(tailrace, connect, kafka, probe, imported):
    def failure():
        reply = tailrace("cutover", probe.name, "--timeout", 1, code=3)
        [states] = reply["connectors"]
        assert (states["tailrace"], probe.events()) == ("STOPPED", [])
        return states["connect"], reply["problem"]

    connect.faults = [(409, "rebalancing"), (500, f"cannot stop with {PIN}")]
    state, problem = failure()
    assert state == "RUNNING, tasks: 1 RUNNING"
    assert problem.endswith("500: cannot stop with ********")

    imported.hangs = True
    assert failure()[0] == "STOPPED, tasks: 1 RUNNING"

    imported.hangs = False
    settings = client.client_config(kafka.bootstrap) | {"group.id": f"connect-{probe.name}"}
    with closing(Consumer(settings)) as straggler:
        straggler.subscribe([probe.topic])
        eventually(lambda: straggler.poll(0.05) or bool(straggler.assignment()))
        assert "still has members" in failure()[1]

    table = tailrace("cutover", probe.name, output="table")
    assert table.splitlines()[1].split(None, 2)[1:] == ["STOPPED", "RUNNING, tasks: 1 RUNNING"]


def test_an_unfinished_upload_stops_the_way_back(tailrace, kafka, probe, imported):
    imported.state = "STOPPED"
    position = stored.encode(offset=0, pending={"end": 9, "detail": {}, "rules": ""}).decode()

    async def commit():
        group = AIOKafkaConsumer(
            bootstrap_servers=kafka.bootstrap, group_id=f"connect-{probe.name}"
        )
        async with group:
            group.assign([tp := TopicPartition(probe.topic, 0)])
            await group.commit({tp: (0, position)})

    asyncio.run(commit())
    reply = tailrace("cutover", probe.name, "--back", code=3)
    assert "is unfinished" in reply["problem"]
    assert reply["connectors"] == [
        {"name": probe.name, "connect": "STOPPED", "tailrace": "STOPPED"}
    ]


def test_an_iceberg_sink_moves_only_if_its_table_and_offsets_agree(
    tailrace, connect, kafka, minio, bucket, unique, tmp_path
):
    java = JavaSink(kafka.bootstrap, name := unique("lake"), minio, bucket, tmp_path)
    java.whole_round()
    java.answer()
    fork = {"connector.class": "io.tabular.iceberg.connect.IcebergSinkConnector"}
    config = java.config | fork | {"value.converter": "json"}
    twin = connect.add(name, config | {"iceberg.control.topic": "other"})
    twin.offsets = sink_offsets(name, 20)
    tailrace("import", connect.url)
    assert "Set iceberg.control.topic" in tailrace("cutover", name, code=3)["problem"]
    tailrace("cutover", name, "--back")

    twin.config |= config
    tailrace("import", connect.url)
    tailrace("cutover", name)
    eventually(lambda: group_offsets(kafka.bootstrap, java.group) == {(name, 0): 40})
    tailrace("cutover", name, "--back")
    assert java.ids() == list(range(40))
    assert group_offsets(kafka.bootstrap, f"cg-control-{name}") == {(name, 0): 40}

    twin.state = "STOPPED"
    set_group_offsets(kafka.bootstrap, java.group, {(name, 0): 30})
    assert "table db.t has rows beyond" in tailrace("cutover", name, "--back", code=3)["problem"]
    assert twin.state == "STOPPED"

    # A rewind gives the log another name in the table.
    tailrace("offsets", "reset", name, "--to", "25", "--topic", name)
    client.produce(kafka.bootstrap, name, [b'{"id":40}'])
    tailrace("resume", name)
    eventually(lambda: group_offsets(kafka.bootstrap, java.group) == {(name, 0): 41})
    tailrace("cutover", name, "--back")
    set_group_offsets(kafka.bootstrap, java.group, {(name, 0): 40})
    twin.state = "STOPPED"
    assert "table db.t has rows beyond" in tailrace("cutover", name, "--back", code=3)["problem"]


def test_a_connector_that_cannot_work_here_is_refused_and_can_go_back(
    tailrace, connect, kafka, unique, tmp_path
):
    client.create_topic(kafka.bootstrap, name := unique("lost"))
    set_group_offsets(kafka.bootstrap, f"connect-{name}", {(name, 0): 0})
    (catalog := tmp_path / "catalog.db").write_text("This is no database, though it is long.")
    config = {
        "connector.class": "iceberg",
        "topics": name,
        "value.converter": "json",
        "iceberg.tables": "db.t",
        "iceberg.catalog.type": "jdbc",
        "iceberg.catalog.uri": f"jdbc:sqlite:{catalog}",
        "iceberg.catalog.warehouse": "s3://none/warehouse",
        "iceberg.catalog.s3.endpoint": connect.url,
        "iceberg.catalog.s3.access-key-id": "dummy",
        "iceberg.catalog.s3.secret-access-key": PIN,
        "iceberg.catalog.client.region": "us-east-1",
    }
    twin = connect.add(name, config, offsets=sink_offsets(name, 0))
    tailrace("import", connect.url)
    assert "tailrace validate" in tailrace("cutover", name, code=3)["problem"]
    assert twin.state == "RUNNING"
    reply = tailrace("cutover", name, "--no-validate", "--timeout", 1, code=3)
    assert reply["connectors"] == [{"name": name, "connect": "STOPPED", "tailrace": "STOPPED"}]
    tailrace("cutover", name, "--back")
    assert twin.state == "RUNNING"


class Flow:
    """A MirrorMaker on the stand-in, which copies when it is told to."""

    def __init__(self, connect, bootstrap, name):
        self.bootstrap, self.name, self.copy = bootstrap, name, f"{name}.{name}"
        self.values = []
        config = {
            "source.cluster.alias": name,
            "source.cluster.bootstrap.servers": bootstrap,
            "topics": name,
            "replication.factor": "1",
            "emit.heartbeats.enabled": "false",
        }
        self.java, self.beats, self.checkpoints = (
            connect.add(name + suffix, config | {"connector.class": MIRROR.format(role)})
            for suffix, role in (("", "Source"), ("-beats", "Heartbeat"), ("-cp", "Checkpoint"))
        )
        self.checkpoints.state = "STOPPED"
        for topic in (name, self.copy):
            client.create_topic(bootstrap, topic, 2)

    def produce(self):
        records = [
            {"value": b"%d" % n, "timestamp": 1000 + n}
            for n in range(len(self.values), len(self.values) + 20)
        ]
        client.produce(self.bootstrap, self.name, records)
        self.values += records

    def let_java_copy(self):
        assert self.java.state == "RUNNING"
        first = self.java.offsets[0]["offset"]["offset"] + 1 if self.java.offsets else 0
        client.produce(self.bootstrap, self.copy, self.values[first:])
        place = {"cluster": self.name, "partition": 0, "topic": self.name}
        self.java.offsets = [{"partition": place, "offset": {"offset": len(self.values) - 1}}]

    def await_copy(self):
        def copied():
            found = [each.value() for each in client.read_to_end(self.bootstrap, self.copy)]
            return len(found) >= len(self.values) and found

        assert eventually(copied) == [each["value"] for each in self.values]


def test_a_mirror_moves_whole_though_each_step_is_the_last_of_a_run(
    tailrace, connect, worker, kafka, unique, monkeypatch
):
    flow = Flow(connect, kafka.bootstrap, name := unique("flow"))

    def one_side_is_stopped():
        for each, java in connect.connectors.items():
            assert "STOPPED" in (java.state, target_state(worker, each))

    forward, back = (partial(tailrace, "cutover", name, *flags) for flags in ([], ["--back"]))
    flow.produce()
    flow.let_java_copy()
    tailrace("import", connect.url, name)
    assert f"{name}-beats belongs to this mirror" in forward(code=3)["problem"]
    tailrace("import", connect.url)
    with monkeypatch.context() as patch:
        mortality = Mortality(patch, one_side_is_stopped)
        flow.produce()
        moved = mortality.step_by_step(forward)["connectors"]
        assert [each["name"] for each in moved] == [name, f"{name}-beats"]
        flow.await_copy()
        states = [target_state(worker, each) for each in connect.connectors]
        assert states == ["RUNNING", "RUNNING", "STOPPED"]

        flow.java.state = "UNASSIGNED"
        assert mortality.step_by_step(back)["warnings"] == []
    assert (flow.beats.state, flow.checkpoints.state) == ("RUNNING", "STOPPED")
    flow.produce()
    flow.let_java_copy()
    flow.await_copy()
    assert set(results(tailrace("import", connect.url)).values()) == {"unchanged"}

    flow.produce()
    forward()
    flow.await_copy()
    flow.java.state = "RUNNING"  # By hand, and from its old offsets.
    assert back()["warnings"] == [f"{name} was active on both sides: look for doubles"]
    flow.produce()
    flow.let_java_copy()
    flow.await_copy()


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("cutover/start", {}, 409, "another cutover"),
        ("cutover/release", None, 409, "another cutover"),
        ("cutover/arrive", {"url": f"http://a:{PIN}@host", "runs_there": True}, 400, "url: "),
        ("cutover/leave", {"url": "http://host"}, 400, "runs_there: "),
        ("import?dryRun=true", {"url": "http://host", "config": {}}, 400, "in the body"),
        ("import", {"url": "http://host", "config": {"a": [PIN]}}, 400, "config.a: "),
    ],
)
def test_steps_out_of_turn_or_shape_are_refused(
    worker, probe, imported, route, body, status, cause
):
    method = "PUT" if route.startswith("import") else "POST"
    code, reply = worker.request(method, f"{probe.path}/{route}", body)
    assert (code, cause in reply["message"], PIN in reply["message"]) == (status, True, False)
    assert target_state(worker, probe.name) == "STOPPED"
