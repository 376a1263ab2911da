import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.connector import SinkSettings
from tailrace.config.environment import load_worker_settings, variable_for
from tailrace.config.keys import Settings, key
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig

DISTRIBUTED = """\
bootstrap.servers=PLAINTEXT://one:9092, two:9092
group.id=connect-cluster
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=true
value.converter.schemas.enable=true
offset.storage.topic=connect-offsets
offset.storage.replication.factor=1
config.storage.topic=connect-configs
status.storage.partitions=5
offset.flush.interval.ms=10000
listeners=HTTP://:8084
plugin.path=/usr/local/share/java,\\
  /opt/connectors
security.protocol=PLAINTEXT
consumer.max.poll.records=5000
producer.metadata.max.age.ms=1000
consumer.bootstrap.servers=two:9092,one:9092
"""


def load(**variables):
    return load_worker_settings({f"TAILRACE_{k}": str(v) for k, v in variables.items()})[0]


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "connect-distributed.properties"
    path.write_text(DISTRIBUTED)
    return path


def test_a_connect_file_works_as_it_is(file):
    settings, notes = load_worker_settings({"TAILRACE_WORKER_CONFIG": str(file)})
    assert settings.bootstrap == ("one:9092", "two:9092")
    assert settings.internal_topic("commands") == "__tailrace-connect-cluster-commands"
    assert (settings.flush_interval_ms, settings.api_port) == (10_000, 8084)
    assert settings.converter_keys("header") == {}
    assert settings.converter_keys("key") == {
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "key.converter.schemas.enable": "true",
    }
    assert {"config.storage.topic", "consumer.max.poll.records"} <= notes.keys()
    assert "unknown key" not in notes.values()


def test_a_sink_takes_the_converters_of_the_file(file):
    sink = {"name": "a", "connector.class": "s3", "topics": "t", "aws.s3.bucket.name": "bucket"}
    plan = make_plan(sink | {"format.output.type": "jsonl"}, load(WORKER_CONFIG=file))
    assert plan.config["value.converter.schemas.enable"] == "true"


def test_what_images_add_is_reported_and_stops_no_worker():
    monitor = "io.confluent.monitoring.clients.interceptor.MonitoringProducerInterceptor"
    keys = {
        "producer.interceptor.classes": monitor,
        "rest.extension.classes": "io.debezium.kcrestextension.DebeziumConnectRestExtension",
        "rest.host.name": "172.17.0.5",
    }
    settings, notes = WorkerSettings.parse(keys)
    assert (notes.keys(), settings.api_host) == (keys.keys(), "127.0.0.1")
    assert WorkerSettings.parse(keys | {"tailrace.api.token": "t"})[0].api_host == "172.17.0.5"
    with pytest.raises(InvalidConfig, match="interceptors cannot run"):
        WorkerSettings.parse({"producer.interceptor.classes": f"{monitor},com.acme.Encrypt"})


def test_security_keys_that_the_protocol_does_not_use_are_reported():
    keys = {"ssl.truststore.location": "absent", "sasl.mechanism": "PLAIN"}
    assert WorkerSettings.parse(keys)[1] == dict.fromkeys(keys, "security.protocol is PLAINTEXT")


def test_the_environment_overrides_the_file(file):
    settings = load(
        WORKER_CONFIG=file,
        BROKER="three:1",
        CONSUMER_BOOTSTRAP_SERVERS="three:1",
        GROUP="blue",
        OFFSET_FLUSH_INTERVAL_MS=5,
        VALUE_CONVERTER_SCHEMAS_ENABLE="false",
        MEMORY="",
    )
    assert (settings.bootstrap, settings.group) == (("three:1",), "blue")
    assert (settings.flush_interval_ms, settings.memory_bytes) == (5, 128 << 20)
    assert settings.converter_keys("value")["value.converter.schemas.enable"] == "false"


def test_every_key_has_a_variable_of_its_own():
    keys = [field.alias for field in WorkerSettings.model_fields.values()]
    assert len({variable_for(key) for key in keys}) == len(keys)


def test_cluster_names():
    assert load().group == "tailrace"
    assert len({load(GROUP_ID=name).group for name in ("a b", "a-b", "a/b", "a" * 300)}) == 4


@pytest.mark.parametrize(
    ("text", "size"), [("256MB", 256 * 10**6), ("1GiB", 1 << 30), ("1.5 gb", 15 * 10**8)]
)
def test_sizes(text, size):
    assert load(MEMORY=text).memory_bytes == size


def test_task_timeouts_fall_back_on_the_workers():
    own = load(SESSION_TIMEOUT_MS=6000)
    assert (own.task_session_timeout_ms, own.task_heartbeat_interval_ms) == (6000, 2000)
    tasks = load(CONSUMER_SESSION_TIMEOUT_MS=45_000, CONSUMER_HEARTBEAT_INTERVAL_MS=5000)
    assert (tasks.task_session_timeout_ms, tasks.task_heartbeat_interval_ms) == (45_000, 5000)


def test_every_interface_is_bound_only_with_a_token():
    assert load().api_host == load(LISTENERS="http://:1").api_host == "127.0.0.1"
    guarded = load(LISTENERS="http://:1", API_TOKEN="sesame")
    assert (guarded.api_host, "sesame" in repr(guarded)) == ("0.0.0.0", False)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MEMORY": "256"}, "less than 1MB"),
        ({"BROKER": "kafka"}, "'kafka' is not host:port"),
        ({"BROKERS": "a:1"}, "did you mean TAILRACE_BROKER?"),
        ({"SESION_TIMEOUT_MS": "1"}, "did you mean session.timeout.ms?"),
        ({"GROUP": "a/b"}, "tailrace.group: must be"),
        ({"SECURITY_PROTOCOL": "SASL_SSL"}, "sasl.mechanism: should be PLAIN"),
        ({"CONSUMER_SASL_JAAS_CONFG": "x"}, "did you mean consumer.sasl.jaas.config?"),
        ({"API_TOKEN": "${env:TOKEN}"}, "reference"),
        ({"REST_EXTENSION_CLASSES": "BasicAuth"}, "TAILRACE_API_TOKEN"),
        ({"LISTENERS": "https://:8443"}, "ssl.keystore.location: is required for an https"),
        ({"LISTENERS": "8083"}, "http://host:port"),
        ({"CONFIG_STORAGE_REPLICATION_FACTOR": "0"}, "should be from 1"),
        ({"WORKER_CONFIG": "absent.properties"}, "absent.properties: No such file"),
    ],
)
def test_refusals(variables, message):
    with pytest.raises(InvalidConfig) as refusal:
        load(**variables)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "name", ["inter.worker.key.size", "ssl.cipher.suites", "producer.metadata.max.idle.ms"]
)
def test_keys_of_connect_are_not_taken_for_typos(name):
    assert name in WorkerSettings.parse({name: "1"})[1]


def test_a_misspelt_section_is_told_from_a_sibling():
    class Catalog(Settings):
        jdbc: dict[str, str] = key("iceberg.catalog.jdbc.*", {}, "")

    assert Catalog.parse({"iceberg.catalog.s3.staging-dir": "a"})[1]
    with pytest.raises(InvalidConfig, match=r"did you mean iceberg\.catalog\.jdbc\.a\.b\?"):
        Catalog.parse({"iceberg.catalgo.jdbc.a.b": "a"})


@pytest.mark.parametrize("pattern", ["(", "a{99999999999}", "(" * 3000], ids=len)
def test_a_pattern_that_does_not_compile_is_refused(pattern):
    with pytest.raises(InvalidConfig, match=r"topics\.regex: .* is not a regular expression"):
        SinkSettings.parse({"name": "a", "connector.class": "s3", "topics.regex": pattern})
