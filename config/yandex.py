"""From the connector spec of Yandex Managed Kafka to a flat config.

A spec is a dict with the names of Yandex's `ConnectorSpec`, in snake_case. What is not set is
left out, numbers are ints or text, and `this_cluster` is an empty dict.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.config.yandex_tables import table_keys
from tailrace.core.errors import InvalidConfig

Spec = Mapping[str, Any]

MIRROR = "connector_config_mirrormaker"
S3 = "connector_config_s3_sink"
ICEBERG = "connector_config_iceberg_sink"
CLASSES = {
    MIRROR: "org.apache.kafka.connect.mirror.MirrorSourceConnector",
    S3: "io.aiven.kafka.connect.s3.AivenKafkaConnectS3SinkConnector",
    ICEBERG: "org.apache.iceberg.connect.IcebergSinkConnector",
}
SIDES = ("source", "target")
REGION = "ru-central1"
STORE = "s3_connection.external_s3"
#: The fields that are accepted and never returned.
SECRETS = ("sasl_password", "secret_access_key", "ssl_truststore_certificates")

_CLUSTER = {
    "alias": "alias",
    "external_cluster.bootstrap_servers": "bootstrap.servers",
    "external_cluster.security_protocol": "security.protocol",
    "external_cluster.sasl_mechanism": "sasl.mechanism",
    "external_cluster.sasl_username": "sasl.jaas.config",
    "external_cluster.sasl_password": "sasl.jaas.config",
    "external_cluster.ssl_truststore_certificates": "ssl.truststore.certificates",
}
_TABLES = (
    *("default_commit_branch", "default_id_columns", "default_partition_by"),
    *("evolve_schema_enabled", "schema_force_optional", "schema_case_insensitive"),
)
_FIELDS = {
    MIRROR: {
        "topics": "topics",
        "replication_factor": "replication.factor",
        **{
            f"{side}_cluster.{field}": f"{side}.cluster.{key}"
            for side in SIDES
            for field, key in _CLUSTER.items()
        },
    },
    S3: {
        "topics": "topics",
        "file_compression_type": "file.compression.type",
        "file_max_records": "file.max.records",
        "s3_connection.bucket_name": "aws.s3.bucket.name",
        f"{STORE}.endpoint": "aws.s3.endpoint",
        f"{STORE}.region": "aws.s3.region",
        f"{STORE}.access_key_id": "aws.access.key.id",
        f"{STORE}.secret_access_key": "aws.secret.access.key",
    },
    ICEBERG: {
        "topics": "topics",
        "topics_regex": "topics.regex",
        "control_topic": "iceberg.control.topic",
        "metastore_connection.catalog_uri": "iceberg.catalog.uri",
        "metastore_connection.warehouse": "iceberg.catalog.warehouse",
        f"{STORE}.endpoint": "iceberg.catalog.s3.endpoint",
        f"{STORE}.region": "iceberg.catalog.client.region",
        f"{STORE}.access_key_id": "iceberg.catalog.s3.access-key-id",
        f"{STORE}.secret_access_key": "iceberg.catalog.s3.secret-access-key",
        "dynamic_tables.route_field": "iceberg.tables.route-field",
        **{f"tables_config.{name}": f"iceberg.tables.{name.replace('_', '-')}" for name in _TABLES},
        "control_config.group_id_prefix": "iceberg.control.group-id-prefix",
        "control_config.commit_interval_ms": "iceberg.control.commit.interval-ms",
        "control_config.commit_timeout_ms": "iceberg.control.commit.timeout-ms",
        "control_config.commit_threads": "iceberg.control.commit.threads",
        "control_config.transactional_prefix": "iceberg.coordinator.transactional.prefix",
    },
}
#: The keys by which a field's default may be given in another way.
_OTHER_WAYS = {
    "aws.s3.region": ("aws_s3_region",),
    "iceberg.catalog.client.region": (
        "iceberg.catalog.s3.region",
        "iceberg.hadoop.fs.s3a.endpoint.region",
    ),
}


def to_config(spec: Spec, this_cluster: str = "", brokers: int = 1) -> dict[str, str]:
    """The config of a new connector. Raises `InvalidConfig`, which names fields.

    `this_cluster` is the worker's bootstrap servers, which only a mirror out of it needs.
    """
    if not re.fullmatch(r"[-_.a-zA-Z0-9]{1,256}", spec.get("name", "")):
        raise InvalidConfig({"name": "must be 1 to 256 letters, digits, '.', '_' and '-'"})
    if problems := missing(spec):
        raise InvalidConfig(problems)
    return with_defaults(spec, stated_keys(spec, this_cluster), brokers)


def kind_of(spec: Spec) -> str | None:
    return next((kind for kind in CLASSES if kind in spec), None)


def fields_of(kind: str | None) -> dict[str, str]:
    """Each field's dotted path, with its key."""
    own = {f"{kind}.{path}": key for path, key in _FIELDS.get(kind or "", {}).items()}
    return {"name": "name", "tasks_max": "tasks.max"} | own


def value_at(spec: Spec, path: str) -> Any:
    value: Any = spec
    for step in path.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    return value


def missing(spec: Spec) -> dict[str, str]:
    """What must be said, where a flat config's default would be a surprise."""
    kinds = [name for name in spec if name.startswith("connector_config_")]
    if unknown := set(kinds) - set(CLASSES):
        return dict.fromkeys(unknown, "is not supported: create it through Kafka Connect's routes")
    if len(kinds) != 1:
        return {"connector_config": f"set exactly one of {', '.join(CLASSES)}"}
    kind, problems = kinds[0], {}
    if kind == MIRROR:
        if not _text(spec[kind].get("topics")):
            problems[f"{kind}.topics"] = "is required; .* copies all topics"
        for side in SIDES:
            path = f"{kind}.{side}_cluster"
            if value_at(spec, f"{path}.external_cluster") is not None:
                if not _text(
                    value_at(spec, servers := f"{path}.external_cluster.bootstrap_servers")
                ):
                    problems[servers] = "is required"
            elif value_at(spec, f"{path}.this_cluster") is None:
                problems[path] = "set this_cluster or external_cluster"
    elif not _has_named_store(spec):
        store = value_at(spec, f"{kind}.{STORE}") or {}
        if not _text(store.get("endpoint")) and _text(store.get("region")) in ("", REGION):
            problem = "is required, such as storage.yandexcloud.net, unless region is one of AWS"
            problems[f"{kind}.{STORE}.endpoint"] = problem
    return problems


def stated_keys(spec: Spec, this_cluster: str) -> dict[str, str]:
    """The keys that the fields and the properties set."""
    kind = kind_of(spec)
    config = {"connector.class": CLASSES[kind]} if kind else {}
    for path, key in fields_of(kind).items():
        if (text := _text(value_at(spec, path))) and not key.endswith("jaas.config"):
            is_bare = path.endswith(".endpoint") and "://" not in text and "${" not in text
            config[key] = f"https://{text}" if is_bare else text
    if kind == MIRROR:
        for side in SIDES:
            config |= _cluster_keys(spec, side, this_cluster)
    if kind == ICEBERG:
        config |= table_keys(spec[kind], spec.get("properties", {}), f"{kind}.static_tables.tables")
    for name, value in spec.get("properties", {}).items():
        key = property_key(spec, name)
        if config.setdefault(key, value).strip() != value.strip():
            raise InvalidConfig({f"properties[{name}]": f"{key} already has another value"})
    return config


def with_defaults(spec: Spec, stated: Mapping[str, str], brokers: int) -> dict[str, str]:
    """Yandex's defaults, where they are not those of a flat config."""
    defaults = {"tasks.max": str(brokers)}
    kind = kind_of(spec)
    if kind == MIRROR:
        defaults |= dict(_mirror_defaults(spec))
    elif kind and not _has_named_store(spec):
        defaults[_FIELDS[kind][f"{STORE}.region"]] = REGION
    if kind == S3:
        defaults["file.compression.type"] = "none"
    unsaid = (key for key in defaults if not stated.keys() & {key, *_OTHER_WAYS.get(key, ())})
    return {**stated, **{key: defaults[key] for key in unsaid}}


def property_key(spec: Spec, name: str) -> str:
    """The key of a property. After a cluster's alias, it is for that side of a mirror."""
    name = name.strip()
    for side in (
        SIDES if MIRROR in spec and not re.match(r"(source|target)\.cluster\.", name) else ()
    ):
        alias = _text(value_at(spec, f"{MIRROR}.{side}_cluster.alias")) or side
        if name.startswith(f"{alias}."):
            rest = name.removeprefix(f"{alias}.")
            is_one_clients = rest.startswith(("consumer.", "producer.", "admin."))
            return f"{side}.{rest}" if is_one_clients else f"{side}.cluster.{rest}"
    return name


def blame_fields(error: InvalidConfig, spec: Spec) -> InvalidConfig:
    """A refusal of the spec's config, with fields in place of keys."""
    kind = kind_of(spec)
    names = {key: path for path, key in fields_of(kind).items()}
    if kind == ICEBERG:
        tables = f"{kind}.static_tables.tables"
        names |= dict.fromkeys(("iceberg.tables", "tailrace.iceberg.topic.tables"), tables)
    names |= {
        property_key(spec, name): f"properties[{name}]" for name in spec.get("properties", {})
    }
    return InvalidConfig({names.get(key, key): text for key, text in error.problems.items()})


def _has_named_store(spec: Spec) -> bool:
    """A named connection brings the store's endpoint and region with it."""
    addresses = (f"{S3}.{STORE}.endpoint", f"{ICEBERG}.metastore_connection.catalog_uri")
    return any(_text(value_at(spec, path)).startswith("${connection:") for path in addresses)


def _text(value: Any) -> str:
    if value is None or value is False:
        return ""
    return "true" if value is True else str(value).strip()


def _cluster_keys(spec: Spec, side: str, this_cluster: str) -> dict[str, str]:
    path, prefix = f"{MIRROR}.{side}_cluster", f"{side}.cluster."
    external = value_at(spec, f"{path}.external_cluster")
    if external is None:
        if side == "source" and not this_cluster:
            raise InvalidConfig({f"{path}.this_cluster": "needs the address of the worker's Kafka"})
        return {f"{prefix}bootstrap.servers": this_cluster} if side == "source" else {}
    keys = {}
    if servers := _text(external.get("bootstrap_servers")):
        is_secure = _protocol(external).endswith("SSL")
        keys[f"{prefix}bootstrap.servers"] = with_ports(servers, is_secure=is_secure)
    if _logs_in(external):
        is_plain = _text(external.get("sasl_mechanism")).upper() == "PLAIN"
        user, password = (external.get(f"sasl_{name}", "") for name in ("username", "password"))
        keys[f"{prefix}sasl.jaas.config"] = jaas_entry(user, password, is_plain=is_plain)
    return keys


def with_ports(servers: str, *, is_secure: bool) -> str:
    """Brokers, with Yandex's port for those that have none."""
    port = 9091 if is_secure else 9092
    return ",".join(
        host if re.search(r":\d+$|\$\{", host) else f"{host}:{port}"
        for host in filter(None, map(str.strip, servers.split(",")))
    )


def jaas_entry(user: str, password: str, *, is_plain: bool = False) -> str:
    module = "plain.PlainLoginModule" if is_plain else "scram.ScramLoginModule"
    return (
        f"org.apache.kafka.common.security.{module} required"
        f" username={_quoted(user)} password={_quoted(password)};"
    )


def _logs_in(external: Spec) -> bool:
    return bool(external.get("sasl_username") or external.get("sasl_password"))


def _protocol(external: Spec) -> str:
    """A password never travels in the clear unless that is asked for."""
    encrypted = "SSL" if external.get("ssl_truststore_certificates") else "PLAINTEXT"
    implied = "SASL_SSL" if _logs_in(external) else encrypted
    return _text(external.get("security_protocol")).upper() or implied


def _mirror_defaults(spec: Spec) -> Iterator[tuple[str, str]]:
    yield "source.cluster.alias", "source"
    for side in SIDES:
        if external := value_at(spec, f"{MIRROR}.{side}_cluster.external_cluster"):
            if (protocol := _protocol(external)) != "PLAINTEXT":
                yield f"{side}.cluster.security.protocol", protocol
            if protocol.startswith("SASL"):
                yield f"{side}.cluster.sasl.mechanism", "SCRAM-SHA-512"
            if external.get("ssl_truststore_certificates"):
                yield f"{side}.cluster.ssl.truststore.type", "PEM"


def _quoted(text: str) -> str:
    """As a JAAS string, in which a quote, a backslash or a line's end is an octal escape."""
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'
