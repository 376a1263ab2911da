"""The keys of each kind of target endpoint."""

from collections.abc import Callable, Iterable

from tailrace.config.yandex_transfers.access import (
    Cloud,
    account_secret,
    addresses,
    connect_by_id,
    connect_to_kafka,
    id_path,
    named,
    uses_tls,
)
from tailrace.config.yandex_transfers.fields import Fields

CLIENT = "target.cluster."
AUTHORITY = "target.tls.ca"
LOGIN = {"user": "target.user", "password.raw": "target.password"}
SERIALIZERS = {f"serializer_{name}": name for name in ("auto", "json", "debezium")}
#: The ports of YDB's own protocol, which is not Kafka's.
_YDB_PORTS = (":2135", ":2136")


def put_renames(at: Fields, path: str, pairs: Iterable[tuple[str, str]]) -> None:
    pairs = [*pairs]
    if any(set(old + new) & set(",:") for old, new in pairs):
        at.refuse(path, "a name here cannot hold a comma or a colon")
    at.put("table.renames", ",".join(map(":".join, pairs)), path)


def _tables(target: Fields) -> None:
    """What all databases share."""
    if not target.text("cleanup_policy").endswith("DISABLED"):
        target.ignore("cleanup_policy", "no table is ever dropped or emptied, so its rows stay")
    target.forbid("is_schema_migration_disabled", "a table gains the columns that it lacks")


def _servers(cloud: Cloud, at: Fields, login: Fields, kind: str) -> None:
    if path := id_path(at, "mdb_cluster_id"):
        connect_by_id(cloud, at, path, login, kind, "target.hosts")
        return
    own = at / "on_premise"
    own.put("target.hosts", ",".join(addresses(own, own.take("hosts") or (), "port")), "hosts")
    own.put("target.tls", uses_tls(own, AUTHORITY), "tls_mode")
    login.copy(LOGIN)


def _postgres(cloud: Cloud, target: Fields) -> None:
    _tables(target)
    _servers(cloud, target / "connection", target, "postgresql")
    target.copy({"database": "target.database"})


def _mysql(cloud: Cloud, target: Fields) -> None:
    _tables(target)
    _servers(cloud, target / "connection", target, "mysql")
    target.copy({"database": "target.database"})
    target.ignore("sql_mode", "a value that does not fit its column is always set aside")
    target.ignore("service_database", "positions are kept in the database of the tables")
    target.forbid("skip_constraint_checks", "a row that breaks a constraint is set aside")
    if target.text("timezone").upper() not in ("", "UTC", "ETC/UTC"):
        target.forbid("timezone", "times are written in UTC")


def _mongo(cloud: Cloud, target: Fields) -> None:
    _tables(target)
    options = target / "connection.connection_options"
    _servers(cloud, options, options, "mongodb")
    target.copy({"database": "target.database"})
    options.copy({"auth_source": "target.auth.source"})
    for place in ("on_premise", "connection_manager_connection"):
        options.copy({f"{place}.replica_set": "target.replica.set"})


def _clickhouse(cloud: Cloud, target: Fields) -> None:
    _tables(target)
    options = target / "connection.connection_options"
    options.copy({"database": "target.database"})
    if path := id_path(options, "mdb_cluster_id"):
        connect_by_id(cloud, options, path, options, "clickhouse", "target.url")
    else:
        own = options / "on_premise"
        hosts = [host for shard in own.take("shards") or () for host in shard.get("hosts", ())]
        if len(hosts) != 1:
            own.refuse("shards", "must list one host: tables are neither sharded nor replicated")
        scheme = "https" if uses_tls(own, AUTHORITY) else "http"
        own.put("target.url", f"{scheme}://{addresses(own, hosts, 'http_port')[0]}", "shards")
        own.ignore("native_port", "rows are written over HTTP")
        options.copy(LOGIN)
    for path in (
        "clickhouse_cluster_name",
        "sharding.column_value_hash",
        "sharding.custom_mapping",
    ):
        target.forbid(path, "tables are neither sharded nor replicated")
    target.ignore("sharding", "all rows go to one server")
    names = target.take("alt_names") or ()
    pairs = ((name.get("from_name", ""), name.get("to_name", "")) for name in names)
    put_renames(target, "alt_names", pairs)


def _ydb_place(target: Fields, id_path: str, instance: str, accounts: Iterable[str]) -> str | None:
    """The field with the id of a managed database, if a named connection is to stand for it."""
    if target.has("ydb_connection.on_premise") or target.has(instance):
        return None
    for path in accounts:
        target.ignore(path, "the named connection holds the login")
    return id_path if target.has(id_path) else "database"


def _database_id(target: Fields, path: str) -> str:
    """A managed database's path ends with its id."""
    return target.required(path).rstrip("/").rpartition("/")[2]


def _ydb(cloud: Cloud, target: Fields) -> None:
    _tables(target)
    target.forbid("sa_key_content", "store a token as a secret named after the service account")
    target.forbid("is_table_column_oriented", "new tables are row-oriented")
    if not target.text("default_compression").endswith("DISABLED"):
        target.ignore("default_compression", "new tables are not compressed")
    target.copy({"path": "target.path"})
    accounts = ("service_account_id", "authentication.service_account.service_account_id")
    if path := _ydb_place(target, "ydb_connection.database_id", "instance", accounts):
        target.put(
            "target.url", named(cloud, target, path, "ydb", _database_id(target, path)), path
        )
        return
    at = target / "ydb_connection.on_premise" if target.peek("ydb_connection") else target
    scheme = "grpcs" if at is target or uses_tls(at, AUTHORITY) else "grpc"
    at.put("target.url", f"{scheme}://{at.required('instance')}", "instance")
    at.copy({"database": "target.database"})
    account_secret(target, "target.token", *accounts)


def _serializer(target: Fields) -> None:
    target.forbid(
        "serializer.serializer_debezium.serializer_parameters", "events have Debezium's defaults"
    )
    for name, serializer in SERIALIZERS.items():
        if target.take(path := f"serializer.{name}") is not None:
            target.put("target.serializer", serializer, path)


def _kafka(cloud: Cloud, target: Fields) -> None:
    connect_to_kafka(cloud, target, CLIENT)
    _serializer(target)
    topics = target / "topic_settings"
    topics.copy({"topic.topic_name": "target.topic", "topic_prefix": "target.topic.prefix"})
    topics.ignore("topic.save_tx_order", "order holds within each source partition")


def _data_streams(cloud: Cloud, target: Fields) -> None:
    _serializer(target)
    target.ignore("save_tx_order", "order holds within each source partition")
    if not target.text("compression_codec").endswith("RAW"):
        target.ignore("compression_codec", "the Kafka API takes no compressed batches")
    accounts = ("service_account_id", "authentication.service_account_id")
    chosen = next(iter(target.peek("ydb_connection") or ()), None)
    at = target / f"ydb_connection.{chosen}" if chosen else target
    at.put("target.topic", at.required("stream"), "stream")
    if path := _ydb_place(target, "ydb_connection.managed_yds.database_id", "endpoint", accounts):
        name = _database_id(target, path)
        target.put("target.hosts", named(cloud, target, path, "data-streams", name), path)
        return
    if (address := at.required(path := "instance" if chosen else "endpoint")).endswith(_YDB_PORTS):
        at.refuse(path, "must be the address of the database's Kafka API, such as HOST:9093")
    at.put("target.hosts", address, path)
    at.put("target.tls", not chosen or uses_tls(at, AUTHORITY), "tls_mode")
    at.copy({"database": "target.database"})
    account_secret(target, "target.password", *accounts)


#: By the field of an endpoint's settings: the connector's target, and what reads that field.
TARGETS: dict[str, tuple[str, Callable[[Cloud, Fields], None]]] = {
    "postgres_target": ("postgresql", _postgres),
    "mysql_target": ("mysql", _mysql),
    "mongo_target": ("mongodb", _mongo),
    "clickhouse_target": ("clickhouse", _clickhouse),
    "ydb_target": ("ydb", _ydb),
    "kafka_target": ("kafka", _kafka),
    "yds_target": ("data-streams", _data_streams),
}
