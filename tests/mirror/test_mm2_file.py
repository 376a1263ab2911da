"""Translating mm2.properties."""

import asyncio
import logging
from pathlib import Path

import pytest
from click.testing import CliRunner

from tailrace.agents.plan import make_plan
from tailrace.app import standalone
from tailrace.app.cli import main
from tailrace.app.flows import check_flows
from tailrace.config.clients import connector_client
from tailrace.config.mm2_file import read_connector_files
from tailrace.core.errors import InvalidConfig

EXAMPLE = Path(__file__).parents[2] / "examples" / "mm2.properties"
ONE_WAY = """
clusters = A, B
A.bootstrap.servers = 127.0.0.1:1
B.bootstrap.servers = 127.0.0.1:2
A->B.enabled = true
"""
TWO_WAY = ONE_WAY + "B->A.enabled = true\n"
MIRROR = "A->B.MirrorSourceConnector"


def jaas(user):
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    return f'{module} required username="{user}" password="{user}-sesame";'


class Run:
    """`tailrace run`, up to where it would connect."""

    def __init__(self, path, targets, environ):
        self.worker, self.notes, files = standalone.configure([path], targets, environ)
        [self.file] = files.mm2
        checked = asyncio.run(check_flows(self.file, self.worker))
        self.configs = {each.name: each.config for each in checked}

    def settings(self, name=MIRROR):
        plan = make_plan(self.configs[name], self.worker)
        assert plan.notes == {}
        return plan.settings

    def client(self, kind):
        return connector_client(kind, self.settings(), self.worker)


@pytest.fixture
def run(tmp_path):
    def configure(text, *targets, environ={}):  # noqa: B006
        path = tmp_path / "mm2.properties"
        path.write_bytes(text.encode())
        return Run(path, targets, environ)

    return configure


def test_the_example_has_no_idle_key():
    example = Run(EXAMPLE, (), {})
    assert example.file.idle_keys() == {}
    assert example.settings("west->east.MirrorSourceConnector").tasks_max == 4


@pytest.mark.parametrize(
    ("more", "names"),
    [
        ("", "A->B.Source A->B.Checkpoint A->B.Heartbeat B->A.Heartbeat"),
        ("emit.heartbeats.enabled=false", "A->B.Source A->B.Checkpoint"),
        ("A->B.emit.heartbeats.enabled=FALSE", "A->B.Source A->B.Checkpoint B->A.Heartbeat"),
        ("A->B.enabled=false", "A->B.Heartbeat B->A.Heartbeat"),
        ("enabled=true\nemit.heartbeats.enabled=false", "A->B.Source A->B.Checkpoint"),
    ],
)
def test_which_connectors_a_file_has(run, more, names):
    expected = [name.replace(".", ".Mirror") + "Connector" for name in names.split()]
    assert list(run(ONE_WAY + more).configs) == expected


def test_a_disabled_pair_still_beats(run):
    beats = run(ONE_WAY + "B->A.enabled=false\nheartbeats.topic.replication.factor=1")
    settings = beats.settings("B->A.MirrorHeartbeatConnector")
    assert (settings.enabled, settings.replicas, settings.target) == (True, 1, ("127.0.0.1:1",))


def test_a_flow_overrides_the_top_of_the_file(run):
    both = run(TWO_WAY + "topics=all\nA->B.topics=own\ntasks.max=3\nA->B.groups=app")
    back = both.settings("B->A.MirrorSourceConnector")
    assert (both.settings().wants("own"), both.settings().wants("all")) == (True, False)
    assert (back.wants("all"), back.tasks_max, back.source_alias) == (True, 3, "B")
    checkpoints = both.settings("A->B.MirrorCheckpointConnector")
    assert (checkpoints.wants_group("app"), checkpoints.wants_group("other")) == (True, False)


def test_each_client_logs_in_as_its_layer_says(run):
    secured = run(
        f"""{ONE_WAY}
        security.protocol = SASL_PLAINTEXT
        sasl.mechanism = PLAIN
        sasl.jaas.config = {jaas("anyone")}
        A.consumer.sasl.jaas.config = {jaas("reader")}
        B.sasl.jaas.config = {jaas("west")}
        A->B.producer.override.sasl.jaas.config = {jaas("writer")}
        A->B.admin.sasl.jaas.config = {jaas("shadowed")}
        A.consumer.auto.offset.reset = latest
        """
    )
    kinds = ("consumer", "source.admin", "producer", "admin")
    users = [secured.client(kind).login.username for kind in kinds]
    assert users == ["reader", "anyone", "writer", "west"]
    assert secured.settings().offset_reset == "latest"
    assert list(secured.file.idle_keys()) == ["A->B.admin.sasl.jaas.config"]


def test_providers_serve_the_worker_and_the_connectors(run, tmp_path):
    (secrets := tmp_path / "secrets").write_text("home=127.0.0.1:7\non=true")
    provided = run(
        f"""{ONE_WAY}
        config.providers = file
        config.providers.file.class = org.apache.kafka.common.config.provider.FileConfigProvider
        B.bootstrap.servers = ${{file:{secrets}:home}}
        A->B.enabled = ${{file:{secrets}:on}}
        """
    )
    assert provided.worker.bootstrap == provided.settings().target == ("127.0.0.1:7",)
    assert provided.configs[MIRROR]["target.cluster.bootstrap.servers"].startswith("${file:")


@pytest.mark.parametrize(
    ("more", "topic"),
    [
        ("", "mm2-offsets.A.internal"),
        ("A.offset.storage.topic=other", "mm2-offsets.A.internal"),
        ("B.offset.storage.topic=own", "own"),
        ("B.offset.storage.topic=own\noffset.storage.topic=shared", "shared"),
    ],
)
def test_a_mirror_knows_where_mirrormaker_kept_its_positions(run, more, topic):
    settings = run(ONE_WAY + more).settings()
    assert (settings.offsets_topic, settings.java_name) == (topic, "MirrorSourceConnector")


def test_worker_keys_carry_over(run):
    both = run(
        f"""{TWO_WAY}
        B.exactly.once.source.support = enabled
        listeners = http://localhost:18080
        config.storage.replication.factor = 1
        tailrace.memory = 64MiB
        tailrace.commit.interval.ms = 50
        """
    )
    worker, back = both.worker, both.settings("B->A.MirrorSourceConnector")
    assert (worker.api_port, worker.specs_replicas, worker.memory_bytes) == (18080, 1, 64 << 20)
    assert (both.settings().exactly_once, back.exactly_once) == ("required", "requested")
    assert back.commit_interval_ms == 50
    assert both.file.idle_keys() == {}


def test_keys_without_effect_are_reported_once_as_they_were_written(run, caplog):
    idle = [
        "A.producer.batch.size",
        "consumer.fetch.max.bytes",
        "offset.storage.replication.factor",
        "dedicated.mode.enable.internal.rest",
        "A->C.enabled",
        "B.topics",
        "colour",
    ]
    with caplog.at_level(logging.WARNING):
        both = run(TWO_WAY + "".join(f"{name} = 1\n" for name in idle))
    assert [record.args[1] for record in caplog.records] == idle
    assert both.notes == {}


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("A->B.tasks.max=many", "A->B.tasks.max: should be"),
        ("A->B.enabled=yes", "A->B.enabled: should be true or false"),
        ("A.bootstrap.servers=nowhere", "A.bootstrap.servers: 'nowhere' is not host:port"),
        ("B.bootstrap.servers=nowhere", "B.bootstrap.servers: 'nowhere' is not host:port"),
        ("A.bootstrap.servers=", "A.bootstrap.servers: is required"),
        ("A.secruity.protocol=SSL", "A.secruity.protocol: unknown key; did you mean A.security"),
        ("A.security.protocol=SASL_SSL", "A.sasl."),
        ("replication.policy.separator=", "replication.policy.separator: is blank. To keep"),
        ('A->B.source.cluster.alias=""', "A->B.source.cluster.alias: is blank. To keep"),
        ("replication.policy.class=com.example.Own", "Java classes cannot run here"),
        ("topic=orders", "did you mean topics"),
        ("B -> A.enabled=true", "write the arrow without any"),
        ("clusters=A B", "clusters: should list"),
        ("clusters=" + ",".join(map(str, range(5000))), "clusters: should list"),
        (
            "A.security.protocol=SASL_SSL\nA.sasl.mechanism=PLAIN\nA.sasl.jaas.config=open-sesame",
            "A.sasl.jaas.config: ",
        ),
    ],
    ids=range(15),
)
def test_a_refusal_names_the_key_as_it_was_written(run, more, words):
    with pytest.raises(InvalidConfig) as refusal:
        run(ONE_WAY + more)
    assert words in str(refusal.value)
    assert "mm2.properties" in str(refusal.value)
    assert "sesame" not in str(refusal.value)
    assert ".cluster." not in str(refusal.value).replace(".cluster.alias", "")


@pytest.mark.parametrize(
    "policy",
    [
        "io.strimzi.kafka.connect.mirror.IdentityReplicationPolicy",
        "com.amazonaws.kafka.samples.CustomMM2ReplicationPolicy",
    ],
)
def test_vendors_policies_keep_names(run, policy):
    assert run(f"{ONE_WAY}replication.policy.class={policy}").settings().target_topic("t") == "t"


def test_a_stray_connector_class_does_not_make_it_a_connectors_file(run):
    assert run(ONE_WAY + "name=mm2\nconnector.class=mirror").configs == run(ONE_WAY).configs


def test_mirrormakers_listener_is_opened_to_other_machines_only_with_a_token(run):
    text = ONE_WAY + "dedicated.mode.enable.internal.rest=true\nlisteners=http://0.0.0.0:18080"
    closed = run(text)
    assert closed.worker.api_host == "127.0.0.1"
    assert "TAILRACE_API_TOKEN" in closed.file.idle_keys()["listeners"]
    opened = run(text, environ={"TAILRACE_API_TOKEN": "long-enough-token"}).worker
    assert (opened.api_host, opened.api_port) == ("0.0.0.0", 18080)


def test_heartbeats_say_that_they_ignore_transforms(run):
    beats = run(ONE_WAY)
    keys = {"transforms": "t", "transforms.t.type": "org.apache.kafka.connect.transforms.Filter"}
    plan = make_plan(beats.configs["A->B.MirrorHeartbeatConnector"] | keys, beats.worker)
    assert plan.notes.keys() == keys.keys()


def test_a_file_saved_on_windows_is_the_same_file(run):
    assert run("\ufeff" + TWO_WAY.lstrip().replace("\n", " \r\n")).configs == run(TWO_WAY).configs


def test_where_the_worker_lives(run):
    def place(*arguments, **options):
        worker = run(*arguments, **options).worker
        return worker.bootstrap[0][-1], worker.group

    assert place(ONE_WAY) == place(TWO_WAY) == place(TWO_WAY, "B", "A") == ("2", "mm2-A-B")
    assert place(ONE_WAY.replace("A, B", "B, A")) == ("2", "mm2-A-B")
    assert place(TWO_WAY, "A") == ("1", "mm2-A-B-to-A")
    elsewhere = {"TAILRACE_BROKER": "127.0.0.1:3", "TAILRACE_GROUP": "dr"}
    assert place(TWO_WAY, "B", environ=elsewhere) == ("3", "dr-to-B")
    login = f"B.security.protocol=SASL_SSL\nB.sasl.mechanism=PLAIN\nB.sasl.jaas.config={jaas('b')}"
    assert run(TWO_WAY + login, environ=elsewhere).worker.sasl_keys == {}


def test_clusters_chooses_flows_by_target_and_keeps_their_configs(run):
    chosen, everything = run(TWO_WAY + "B->A.topics=x", "B"), run(TWO_WAY + "B->A.topics=x")
    assert chosen.configs == {k: v for k, v in everything.configs.items() if k.startswith("A->B")}
    assert chosen.file.idle_keys() == {}


@pytest.mark.parametrize("arguments", [["east", "north"], ["east,north"]])
def test_clusters_takes_several_aliases(arguments):
    result = CliRunner().invoke(main, ["run", str(EXAMPLE), "--clusters", *arguments])
    assert result.exit_code == 1
    assert "north is not one of east, west" in result.output


def test_two_files_may_not_define_one_flow(tmp_path):
    for name in ("one", "two"):
        (tmp_path / f"{name}.properties").write_text(ONE_WAY)
    with pytest.raises(InvalidConfig, match="is also a connector in"):
        read_connector_files([tmp_path])
