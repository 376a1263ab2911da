"""Encryption, and how a config takes in stored connections and secrets."""

import base64
import random
import re

import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.clients import connector_client
from tailrace.config.environment import load_worker_settings
from tailrace.config.keys import trait
from tailrace.config.named_connections import TYPES, check_connection, shown
from tailrace.config.providers import Unresolved
from tailrace.config.sealing import Keyring
from tailrace.config.secrets import MASK, PROVIDED, Scrubber, plugin_settings
from tailrace.config.vault import Connection
from tailrace.core.errors import Fatal, InvalidConfig
from tests.support.vault import NEW_KEY, OLD_KEY, DictVault

JAAS = (
    'org.apache.kafka.common.security.plain.PlainLoginModule required username="u" password="%s";'
)
EAST = {
    "bootstrap.servers": "127.0.0.1:1",
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.jaas.config": JAAS % "${secret:pw}",
}
BUCKETS = {
    "aws.s3.endpoint": "http://127.0.0.1:1",
    "aws.s3.region": "eu-west-1",
    "aws.access.key.id": "AKIDEXAMPLE",
    "aws.secret.access.key": "${secret:pw}",
}
REGISTRY = {
    "schema.registry.url": "http://127.0.0.1:1",
    "basic.auth.credentials.source": "USER_INFO",
    "basic.auth.user.info": "reader:${secret:pw}",
}
CATALOG = {
    "iceberg.catalog.type": "rest",
    "iceberg.catalog.uri": "http://127.0.0.1:1",
    "iceberg.catalog.token": "${secret:pw}",
}
STORED = {
    "pw": "zq7Xv9-wk4Jy",
    "east": ("kafka", EAST),
    "west": ("kafka", {"bootstrap.servers": "127.0.0.1:2"}),
    "buckets": ("s3", BUCKETS),
    "schemas": ("registry", REGISTRY),
    "lake": ("catalog", CATALOG),
    "google": ("gcs", {"gcs.endpoint": "http://127.0.0.1:1"}),
}
SINK = {"name": "c", "topics": "t"}
MIRROR = SINK | {
    "connector.class": "mirror",
    "source.cluster.alias": "east",
    "source.cluster.bootstrap.servers": "${connection:east}",
}
S3 = SINK | {
    "connector.class": "s3",
    "aws.s3.bucket.name": "bucket",
    "aws.s3.endpoint": "${connection:buckets}",
}
AVRO = {"value.converter": "avro", "value.converter.schema.registry.url": "${connection:schemas}"}
CONFLUENT = SINK | {
    "connector.class": "confluent-s3",
    "s3.bucket.name": "bucket",
    "format.class": "io.confluent.connect.s3.format.json.JsonFormat",
    "flush.size": "10",
    "store.url": "${connection:buckets}",
}
GCS = SINK | {
    "connector.class": "gcs",
    "gcs.bucket.name": "bucket",
    "gcs.endpoint": "${connection:google}",
}
ICEBERG = SINK | {
    "connector.class": "iceberg",
    "iceberg.tables": "db.t",
    "iceberg.catalog.uri": "${connection:lake}",
}


@pytest.fixture(autouse=True)
def _forget_values(monkeypatch):
    monkeypatch.setattr(PROVIDED, "_stand_ins", {})


def plan(config, environ=None, **stored):
    worker, _ = load_worker_settings(environ or {})
    return make_plan(config, worker.with_vault(DictVault(STORED | stored)))


def problems(config, environ=None, **stored):
    with pytest.raises(InvalidConfig) as refusal:
        plan(config, environ, **stored)
    return refusal.value.problems


def test_what_is_sealed_opens_only_whole_under_its_key_and_label():
    rng, ring = random.Random(1), Keyring(OLD_KEY)
    for _ in range(100):
        text = "".join(rng.choices('ab"\n\0é𝄞', k=rng.randrange(40)))
        sealed = ring.seal(text, "label")
        assert sealed != ring.seal(text, "label")
        assert Keyring(f"{NEW_KEY},\r\n {OLD_KEY}").open(sealed, "label") == text
        key_id, body = sealed.split(":")
        data = bytearray(base64.b64decode(body))
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        flipped = f"{key_id}:{base64.b64encode(data).decode()}"
        cut = sealed[: rng.randrange(len(key_id), len(sealed) - 4)]
        for damaged, label in ((flipped, "label"), (cut, "label"), (sealed, "other")):
            with pytest.raises(Fatal, match="damaged"):
                ring.open(damaged, label)


def test_a_missing_wrong_or_malformed_key_is_explained_and_never_quoted():
    sealed = Keyring(OLD_KEY).seal("text", "label")
    with pytest.raises(Fatal, match="TAILRACE_SECRET_KEYS"):
        Keyring(None).open(sealed, "label")
    with pytest.raises(Fatal, match=f"under key {sealed[:8]}.*only {Keyring(NEW_KEY).first_id}"):
        Keyring(NEW_KEY).open(sealed, "label")
    with pytest.raises(InvalidConfig, match="key 2 is not 32 bytes") as refusal:
        load_worker_settings({"TAILRACE_SECRET_KEYS": f"{OLD_KEY},hunter22"})
    assert not re.search(f"hunter22|{OLD_KEY}", str(refusal.value))
    assert OLD_KEY not in repr(load_worker_settings({"TAILRACE_SECRET_KEYS": OLD_KEY}))


def test_no_provider_gives_a_connector_the_workers_key(tmp_path):
    (tmp_path / "key").write_text(OLD_KEY + "\n")
    reference = f"${{dir:{tmp_path}:key}}"
    environ = {
        "TAILRACE_CONFIG_PROVIDERS": "dir",
        "TAILRACE_CONFIG_PROVIDERS_DIR_CLASS": "directory",
        "TAILRACE_SECRET_KEYS": f"{NEW_KEY},{reference}",
    }
    assert "tailrace.secret.keys" in problems(S3 | {"topics": reference}, environ)["topics"]


@pytest.mark.parametrize(
    ("config", "brought"),
    [
        (S3, {"aws.s3.region": "eu-west-1", "aws.secret.access.key": STORED["pw"]}),
        (S3 | AVRO, {"value.converter.basic.auth.user.info": f"reader:{STORED['pw']}"}),
        (CONFLUENT, {"store.url": "http://127.0.0.1:1", "s3.region": "eu-west-1"}),
        (GCS, {"gcs.endpoint": "http://127.0.0.1:1"}),
        (ICEBERG, {"iceberg.catalog.type": "rest", "iceberg.catalog.token": STORED["pw"]}),
        (
            MIRROR | {"target.cluster.bootstrap.servers": " ${connection:west} "},
            {"source.cluster.sasl.mechanism": "PLAIN"},
        ),
        (
            S3 | {"consumer.override.bootstrap.servers": "${connection:east}"},
            {"consumer.override.bootstrap.servers": "127.0.0.1:1"},
        ),
    ],
)
def test_a_connection_brings_its_keys_which_are_not_stored_with_positions(config, brought):
    made = plan(config)
    assert brought.items() <= made.resolution.config.items()
    assert not made.notes
    assert STORED["pw"] not in repr((made.config, made.rules))
    assert made.under(made.rules).resolution.config.items() >= brought.items()


def test_confluents_sink_goes_to_an_endpoint_that_is_spelt_the_old_way():
    old = {"aws_s3_endpoint": "http://127.0.0.1:1", "aws_s3_region": "eu-west-1"}
    config = plan(CONFLUENT, buckets=("s3", old)).resolution.config
    assert [config["store.url"], config["s3.region"]] == [*old.values()]


def test_any_password_stays_text_inside_a_jaas_entry():
    rng = random.Random(2)
    for _ in range(30):
        password = "".join(rng.choices(['"', "'", "\\", " x=", ";", "${secret:pw}", "n", "é"], k=6))
        made = plan(MIRROR, pw=password)
        assert connector_client("consumer", made.settings, made.worker).login.password == password


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (MIRROR, "source.consumer.bootstrap.servers"),
        (MIRROR, "source.admin.security.protocol"),
        (MIRROR, "consumer.sasl.oauthbearer.token.endpoint.url"),
        (MIRROR, "source.cluster.ssl.endpoint.identification.algorithm"),
        (S3, "aws.sts.config.endpoint"),
        (S3, "aws_s3_endpoint"),
        (CONFLUENT, "s3.proxy.url"),
        (S3 | AVRO, "value.converter.proxy.host"),
        (ICEBERG, "iceberg.catalog.oauth2-server-uri"),
        (
            S3 | {"producer.override.bootstrap.servers": "${connection:east}"},
            "reporter.bootstrap.servers",
        ),
    ],
)
def test_a_connector_cannot_send_a_connections_credentials_elsewhere(config, name):
    assert "cannot be set beside connection" in problems(config | {name: "127.0.0.1:9"})[name]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"aws.s3.endpoint": "${connection:east}"}, "is of type kafka"),
        ({"aws.s3.endpoint": "http://${connection:buckets}"}, "must be the whole of"),
        ({"aws.s3.endpoint": "${connection:buckets"}, "not closed"),
        ({"aws.s3.endpoint": "${Connection:buckets}"}, "is a reference"),
        ({"topics": "${connection:buckets}"}, "must be the whole of"),
        (AVRO | {"value.converter": ""}, "must be set beside"),
    ],
)
def test_a_misplaced_connection_is_refused(changes, problem):
    assert problem in str(problems(S3 | changes))


def test_what_is_not_stored_may_yet_be():
    for config in (S3 | {"aws.s3.endpoint": "${connection:no}"}, S3 | {"password": "${secret:no}"}):
        with pytest.raises(Unresolved, match=r"there is no \w+ no"):
            plan(config)
    with pytest.raises(InvalidConfig, match="tailrace apply"):
        make_plan(S3, load_worker_settings({})[0])


def test_a_problem_in_a_connection_names_it():
    broken = ("s3", BUCKETS | {"aws.s3.endpoint": "ftp://x y"})
    assert problems(S3, buckets=broken)["aws.s3.endpoint"].endswith("(in connection buckets)")


def test_a_provider_that_already_has_the_alias_keeps_it(monkeypatch):
    monkeypatch.setenv("SOME_TOPIC", "orders")
    environ = {
        "TAILRACE_CONFIG_PROVIDERS": "secret",
        "TAILRACE_CONFIG_PROVIDERS_SECRET_CLASS": "env",
    }
    config = GCS | {"topics": "${secret:SOME_TOPIC}"}
    assert plan(config, environ).resolution.config["topics"] == "orders"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            (name, "${secret:x}")
            for name in (
                *("topics", "tasks.max", "connector.class", "transforms.secret.static.value"),
                *("iceberg.table.secret.partition-by", "iceberg.catalog.uri", "colour"),
                "consumer.override.sasl.oauthbearer.token.endpoint.url",
            )
        ),
        ("iceberg.catalog.uri", "jdbc:postgresql://u:${secret:x}@127.0.0.1/db"),
        ("consumer.override.sasl.jaas.config", 'a.B required username="${secret:x}" password="p";'),
        ("consumer.override.sasl.jaas.config", "${secret:x} required;"),
    ],
)
def test_a_secret_is_refused_where_it_could_show_whatever_it_holds(name, value):
    config = ICEBERG | {"iceberg.catalog.uri": "http://127.0.0.1:1", name: value}
    refusals = [problems(config, x=secret) for secret in ("1000", "iceberg", "a,b(c")]
    assert refusals[0].keys() == {name}
    assert refusals[0] == refusals[1] == refusals[2]


def declared_secrets(kind, plugin):
    fields = plugin_settings(kind, plugin).model_fields.values()
    return [field.alias.replace("*", "x") for field in fields if trait(field, "secret")]


def test_no_refusal_holds_a_piece_of_a_secret():
    pieces = ("Zq7Xv", "wK4Jy", "Hb8Qz")
    shapes = ("{}:{}@{}", '{{"{}": "{}\n{}', "{} {}\té,{}", "-----BEGIN {}-----\n{}\n{}")
    client = [
        f"consumer.override.{name}"
        for name in ("sasl.jaas.config", "ssl.keystore.key", "ssl.key.password")
    ]
    login = {"consumer.override.security.protocol": "SASL_SSL"}
    login["consumer.override.sasl.mechanism"] = "PLAIN"
    cases = [(S3 | login | {client[0]: JAAS % "p"}, name) for name in client]
    for base in (S3, CONFLUENT, GCS, ICEBERG):
        written_out = plan(base).resolution.config
        cases += [(written_out, k) for k in declared_secrets("connector", base["connector.class"])]
    written_out = plan(S3 | AVRO).resolution.config
    cases += [(written_out, f"value.converter.{k}") for k in declared_secrets("converter", "avro")]
    refused = 0
    for config, name in cases:
        for shape in shapes:
            try:
                said = plan(config | {name: "${secret:x}"}, x=shape.format(*pieces)).notes
            except InvalidConfig as error:
                said, refused = error.problems, refused + 1
            assert not re.search("|".join(pieces), str(said), re.IGNORECASE), (name, said)
    assert refused > 20


def test_logs_and_status_show_a_secret_as_its_reference():
    plan(S3)
    scrubbed = Scrubber().scrub(f"{STORED['pw']} of AKIDEXAMPLE")
    assert scrubbed == f"${{secret:pw}} of {MASK}"


@pytest.mark.parametrize(
    ("type_name", "kind", "plugin"),
    [
        ("s3", "connector", "s3"),
        ("s3", "connector", "confluent-s3"),
        ("gcs", "connector", "gcs"),
        ("catalog", "connector", "iceberg"),
        ("registry", "converter", "avro"),
    ],
)
def test_a_connection_masks_all_that_its_users_would(type_name, kind, plugin):
    names = [
        name for name in declared_secrets(kind, plugin) if re.match(TYPES[type_name].keys, name)
    ]
    assert names
    assert shown(dict.fromkeys(names, "value")) == dict.fromkeys(names, MASK)


@pytest.mark.parametrize(
    ("type_name", "config", "problem"),
    [
        ("ftp", EAST, "type: should be one of kafka"),
        ("s3", {}, "config: is empty"),
        ("kafka", {"security.protocol": "SSL"}, "bootstrap.servers: is required"),
        ("kafka", {"bootstrap.servers": "nowhere"}, "not host:port"),
        ("kafka", EAST | {"sasl.mechansim": "PLAIN"}, "did you mean sasl.mechanism"),
        ("kafka", {"bootstrap.servers": "${connection:east}"}, "cannot use another"),
        ("kafka", {"bootstrap.servers": "${secret:pw}"}, "may stand only"),
        ("s3", BUCKETS | {"topics": "t"}, "topics: is not a key"),
    ],
)
def test_a_wrong_connection_is_refused(type_name, config, problem):
    with pytest.raises(InvalidConfig, match=problem):
        check_connection(Connection(type_name, config))
