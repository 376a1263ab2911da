"""Which keys each client gets, and what a connector's config cannot get at."""

import re

import pytest

from tailrace.agents.link import SinkLink
from tailrace.config.clients import check_clients, connector_client, worker_client
from tailrace.config.connector import SinkSettings
from tailrace.config.creation import NewTopic
from tailrace.config.environment import load_worker_settings
from tailrace.config.sasl import TOKEN_URL, jaas_options, read_login
from tailrace.config.tls import TRUST_FILE
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.service.validation import check as validate
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.wire.metadata import Topic
from tailrace.wire.prefix import Prefix
from tests.support.certificates import issue

AUTHORITY = issue("authority")
TRUST = {"ssl.truststore.certificates": AUTHORITY.certificate_pem}
POLICY = "connector.client.config.override.policy"


def login(user, prefix=""):
    return {f"{prefix}sasl.jaas.config": f'M required username="{user}" password="{user}-secret";'}


def under(prefix, keys):
    return {prefix + name: value for name, value in keys.items()}


SASL = {"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-256", **TRUST}
SECURED = {**SASL, **login("worker"), **issue("worker", AUTHORITY).as_keys()}


def worker(keys=SECURED):
    return WorkerSettings.parse({"bootstrap.servers": "a:1,b:1", "tailrace.prefix": "p.", **keys})[
        0
    ]


def sink(keys=None):
    return SinkSettings.parse(
        {"name": "n", "connector.class": "s3", "topics": "t", **(keys or {})}
    )[0]


def mirror(keys):
    required = {"name": "n", "connector.class": "mirror", "source.cluster.alias": "east"}
    return MirrorSettings.parse({**required, "source.cluster.bootstrap.servers": "e:1", **keys})[0]


def consumer(overrides, own=SECURED):
    return connector_client("consumer", sink(under("consumer.override.", overrides)), worker(own))


def test_one_set_of_credentials_serves_worker_and_connectors():
    assert consumer({}) == worker_client(worker())
    assert consumer({"bootstrap.servers": "SSL://B:1"}).login.username == "worker"
    assert consumer({}, SECURED | login("reader", "consumer.")).login.username == "reader"
    own = consumer(login("own"))
    assert (own.login.username, own.tls, own.prefix) == ("own", worker_client(worker()).tls, "p.")
    assert "secret" not in repr(own) + repr(worker())


def test_a_kind_with_its_own_protocol_or_brokers_takes_nothing_from_the_bare_keys():
    assert consumer({}, SECURED | {"consumer.security.protocol": "SSL"}).tls == {}
    other = consumer({}, SECURED | {"consumer.bootstrap.servers": "c:1"})
    assert (other.bootstrap, other.tls, other.login) == (("c:1",), None, None)


def test_an_admin_starts_from_the_bare_keys_as_in_connect():
    own = worker(SECURED | {"admin.security.protocol": "SASL_SSL", **login("admin", "admin.")})
    admin = connector_client("admin", sink(), own)
    assert (admin.login.username, admin.tls) == ("admin", worker_client(own).tls)


@pytest.mark.parametrize(
    "change",
    [
        {"bootstrap.servers": "a:1,evil:1"},
        {"security.protocol": "SASL_PLAINTEXT"},
        {"sasl.mechanism": "PLAIN"},
        {"ssl.endpoint.identification.algorithm": ""},
        {"ssl.truststore.certificates": issue("other").certificate_pem},
        {TOKEN_URL: "https://evil/token"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_workers_credentials_go_only_where_and_how_the_worker_says(change):
    own = under("consumer.", SECURED)
    with pytest.raises(InvalidConfig, match=r"override\.sasl\.jaas.*the worker's is not used, as"):
        consumer(change, own)
    client = consumer(change | login("own"), own)
    assert client.login.username == "own"
    assert not any("keystore" in name for name in client.tls or {})


def test_other_brokers_get_neither_bare_keys_nor_the_prefix():
    elsewhere = {"bootstrap.servers": "c:1"}
    for client in (
        consumer(elsewhere),
        connector_client("producer", sink(), worker(under("producer.", SECURED)), elsewhere),
        connector_client("consumer", mirror({}), worker(under("consumer.", SECURED))),
    ):
        assert (client.tls, client.login, client.prefix) == (None, None, "")


def test_a_mirror_layers_its_keys_as_mirrormaker_does():
    layers = {
        "consumer": ["source.cluster.", "consumer.", "source.consumer."],
        "source.admin": ["source.cluster.", "admin.", "source.admin."],
        "producer": ["target.cluster.", "producer.", "target.producer.", "producer.override."],
        "admin": ["target.cluster.", "admin.", "target.admin.", "admin.override."],
    }
    for name, prefixes in layers.items():
        keys = {}
        for prefix in prefixes:
            keys[f"{prefix}client.id"] = prefix
            assert connector_client(name, mirror(keys), worker()).id == prefix
    assert connector_client("producer", mirror({}), worker()).login.username == "worker"


def test_files_are_read_only_where_the_worker_allows(tmp_path):
    allowed, both = tmp_path / "allowed", tmp_path / "both.pem"
    allowed.mkdir()
    both.write_text(AUTHORITY.certificate_pem + AUTHORITY.key_pem())
    (allowed / "ca.pem").write_text(AUTHORITY.certificate_pem)
    (allowed / "link").symlink_to(both)
    stores = dict.fromkeys(("ssl.truststore.location", "ssl.keystore.location"), str(both))
    own = worker({"security.protocol": "SSL", "tailrace.store.paths": str(allowed), **stores})

    def check(keys, prefix="source.cluster."):
        secured = {"source.cluster.security.protocol": "SSL", **under(prefix, keys)}
        return check_clients(mirror(secured), own)

    assert check({"ssl.truststore.location": str(allowed / "ca.pem")}) == {}
    assert check({"ssl.truststore.location": str(both)}) == {}
    oauth = {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
    endpoint = f'M required clientId=a clientSecret=b ssl.keystore.location="{both}";'
    for keys in (
        *(
            {"ssl.keystore.location": str(path)}
            for path in (both, allowed / "link", tmp_path / "no")
        ),
        {"ssl.keystore.location": f"{allowed}/../both.pem"},
        {**oauth, TOKEN_URL: both.as_uri()},
        {**oauth, TOKEN_URL: "https://idp/token", "sasl.jaas.config": endpoint},
    ):
        with pytest.raises(InvalidConfig, match=r"source\.cluster\..* outside .*store\.paths"):
            check(keys)
    with pytest.raises(InvalidConfig, match=r"value\.converter\..* outside"):
        check_clients(
            sink({"value.converter.schema.registry.ssl.keystore.location": str(both)}), own
        )


def test_a_trust_store_needs_no_permission_unless_it_is_the_workers_key_store(tmp_path):
    (tmp_path / "ca.pem").write_text(AUTHORITY.certificate_pem)
    trust = {"ssl.truststore.location": str(tmp_path / "ca.pem")}
    keys = {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        TOKEN_URL: "https://127.0.0.1:9/token",
        "sasl.jaas.config": f'M required clientId=a clientSecret=b {TRUST_FILE}="{tmp_path}/a";',
    }
    settings = sink(
        under("consumer.override.", keys | trust) | under("key.converter.schema.registry.", trust)
    )
    assert check_clients(settings, worker({})) == {}
    with pytest.raises(InvalidConfig, match="outside"):
        check_clients(settings, worker({"ssl.keystore.location": str(tmp_path / "ca.pem")}))


async def test_no_pattern_reaches_tailraces_topics_under_a_prefix_that_is_not_known():
    class Brokers:
        prefix = Prefix()

        async def find(self, _patterns, is_allowed):
            names = filter(is_allowed, ["p.orders", "p.__tailrace-a-specs-changelog"])
            return dict.fromkeys(names, Topic("", False, {}))

    link = SinkLink(sink({"topics": "", "topics.regex": ".*"}), worker({}))
    assert list((await link.discover(Brokers(), Brokers())).topics) == ["p.orders"]


def test_a_mirror_neither_reads_nor_writes_tailraces_topics():
    assert mirror({}).why_skipped("p.__tailrace-a-specs-changelog")
    joined = {"source.cluster.alias": "__tailrace", "replication.policy.separator": "-"}
    assert mirror(joined).why_skipped("a-commands")


@pytest.mark.parametrize(
    "keys", [{"name": "cluster"}, {"name": "n", "consumer.override.group.id": "p.__tailrace-a"}]
)
async def test_no_connector_joins_a_group_of_workers(keys):
    config = {"connector.class": "s3", "topics": "t", "aws.s3.bucket.name": "bucket", **keys}
    with pytest.raises(InvalidConfig, match=f"{list(keys)[-1]}: .* cluster of workers"):
        await validate(config, worker({"group.id": "connect-cluster"}))


@pytest.mark.parametrize(
    ("policy", "refused"),
    [
        ("All", []),
        ("None", ["group.id", "sasl.jaas.config", "fetch.min.bytes"]),
        ("Principal", ["group.id", "fetch.min.bytes"]),
        (
            "org.apache.kafka.connect.connector.policy.AllowlistConnectorClientConfigOverridePolicy",
            ["sasl.jaas.config", "fetch.min.bytes"],
        ),
    ],
)
def test_override_policies(policy, refused):
    own = worker({**SECURED, POLICY: policy, POLICY.replace("policy", "allowlist"): "group.id"})
    keys = {"group.id": "g", "fetch.min.bytes": "1", **login("own")}
    problems = {}
    try:
        check_clients(sink(under("consumer.override.", keys)), own)
    except InvalidConfig as error:
        problems = error.problems
    assert problems.keys() == {f"consumer.override.{name}" for name in refused}


def test_java_keys_take_effect_or_are_reported():
    keys = {"client.id": "me", "request.timeout.ms": "9000", "max.poll.records": "5"}
    assert (consumer(keys).id, consumer(keys).request_timeout) == ("me", 9)
    notes = WorkerSettings.parse(under("consumer.", keys))[1]
    assert list(notes) == ["consumer.max.poll.records"]
    misplaced = "consumer.cluster.security.protocol"
    assert WorkerSettings.parse({misplaced: "SSL"})[1] == {misplaced: "unknown key"}
    with pytest.raises(InvalidConfig, match=r"consumer\.request\.timeout\.ms: .*worker's settings"):
        consumer({}, {"consumer.request.timeout.ms": "soon"})


@pytest.mark.parametrize(
    ("text", "password"),
    [
        ('a.B required username="u" password="p";', "p"),
        ("a.B REQUIRED\n  username = 'u'\n  password = 'p\"; x=y' ;\n", 'p"; x=y'),
        (r'a.B required username=u password="a\"b\\c\101//d"', 'a"b\\cA//d'),
        ("/* one */ a.B required username=u // two\n password=p-1_$;", "p-1_$"),
    ],
)
def test_jaas_as_people_write_it(text, password):
    assert jaas_options(text) == {"username": "u", "password": password}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sasl.jaas.config": 'username="u" password="hunter2";'}, "past character 0"),
        ({"sasl.jaas.config": 'M required username="u" password="hunter2;'}, "past character 23"),
        ({"sasl.jaas.config": "M required a=hunter2; N required;"}, "one entry"),
        ({"sasl.jaas.config": "M required" + " /*" * 80_000}, "past character 10"),
        ({"sasl.jaas.config": "M required password=hunter2;"}, "a username and a password"),
        ({"sasl.mechanism": "GSSAPI"}, "Kerberos"),
        ({"sasl.mechanism": "OAUTHBEARER"}, "endpoint.url: is required"),
        ({"sasl.mechanism": "OAUTHBEARER", TOKEN_URL: "https://idp"}, "clientSecret"),
        ({"sasl.login.callback.handler.class": "io.strimzi.Handler"}, "Java class"),
    ],
)
def test_a_login_that_cannot_be_made(keys, message):
    with pytest.raises(InvalidConfig, match=message) as refusal:
        read_login({"sasl.mechanism": "PLAIN", **keys})
    assert "hunter2" not in str(refusal.value)


def test_the_add_ons_variables_count_unless_a_broker_is_named():
    add_on = {
        "KAFKA_URL": "kafka+ssl://a:9096, kafka+ssl://b:9096",
        "KAFKA_TRUSTED_CERT": AUTHORITY.certificate_pem,
        "KAFKA_PREFIX": "river-1.",
    }
    client = worker_client(load_worker_settings(add_on)[0])
    assert (client.bootstrap, client.prefix) == (("a:9096", "b:9096"), "river-1.")
    assert list(client.tls) == ["ssl.truststore.certificates"]
    settings, notes = load_worker_settings(add_on | {"TAILRACE_BROKER": "c:1"})
    assert (worker_client(settings).tls, settings.prefix, list(notes)) == (None, "", ["KAFKA_URL"])
    with pytest.raises(InvalidConfig, match="KAFKA_URL: should list"):
        load_worker_settings({"KAFKA_URL": "kafka+ssl://a:1,kafka://b:1"})


def test_a_topic_comes_back_as_it_was_first_spelt():
    prefix = Prefix("p.")
    assert [prefix.encode_topic(name) for name in ("a", "p.b", "p.a")] == ["p.a", "p.b", "p.a"]
    wire = ("p.a", "p.b", "p.c", "p.p.d", "q.e")
    assert [prefix.decode_topic(name) for name in wire] == ["a", "p.b", "c", "p.p.d", None]


@pytest.mark.parametrize(
    ("pattern", "spelling"),
    [("top.*", "topic"), (r"p\.t.*", "p.topic"), ("(?!top).*", None), (r"(?!p[.]top).*", None)],
)
def test_a_pattern_sees_full_names_only_if_it_holds_the_prefix(pattern, spelling):
    assert Prefix("p.").matching("topic", [re.compile(pattern)]) == spelling


def test_the_first_matching_group_shapes_a_topic():
    keys = {
        "groups": "a, a.b",
        "default.partitions": "4",
        "default.replication.factor": "-1",
        "default.retention.ms": "1",
        "a.include": "x.*",
        "a.exclude": "xy",
        "a.partitions": "2",
        "a.b.include": "x., z",
        "a.b.cleanup.policy": "compact",
        "c.partitions": "9",
    }
    settings = mirror(under("topic.creation.", keys))
    assert settings.new_topic("xx") == NewTopic(2, -1, {})
    assert settings.new_topic("xy") == NewTopic(4, -1, {"cleanup.policy": "compact"})
    assert settings.new_topic("zz") == NewTopic(4, -1, {"retention.ms": "1"})
    assert list(check_clients(settings, worker({}))) == ["topic.creation.c.partitions"]
    assert len(check_clients(settings, worker({"topic.creation.enable": "false"}))) == len(keys) - 1
    with pytest.raises(InvalidConfig, match=r"topic\.creation\.default\.partitions: should be"):
        mirror({"topic.creation.default.partitions": "0"})


def test_listeners_override_the_older_keys():
    older = {"rest.port": "9000", "rest.host.name": "::1"}
    assert worker(older).listeners == [(False, "::1", 9000)]
    settings, notes = WorkerSettings.parse(older | {"listeners": "http://:1,HTTP://[::1]:2"})
    assert settings.listeners == [(False, "127.0.0.1", 1), (False, "::1", 2)]
    assert notes.keys() == older.keys()
