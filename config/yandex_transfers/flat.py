"""A transfer that was written as flat keys, in Yandex's fields as far as they reach."""

import re
from collections.abc import Mapping
from typing import Any

from tailrace.config.connections import BOOTSTRAP, PROTOCOL
from tailrace.config.sasl import MECHANISM
from tailrace.config.tls import TRUST_TEXT
from tailrace.config.yandex_specs import put
from tailrace.config.yandex_transfers import source, targets
from tailrace.config.yandex_transfers.access import MECHANISMS
from tailrace.config.yandex_transfers.fields import Tree

_NAMED = re.compile(r"\$\{connection:([^}]*)\}")
_FALSE = ("false", "no", "off", "0", "f", "n")


class _Keys:
    """Each key is taken out as it is shown, so that the rest can be named."""

    def __init__(self, config: Mapping[str, str]) -> None:
        self.rest = {key: value.strip() for key, value in config.items() if value.strip()}

    def take(self, key: str, default: str = "") -> str:
        return self.rest.pop(key, default)

    def fields(self, keys: Mapping[str, str]) -> Tree:
        tree: Tree = {}
        for path, key in keys.items():
            if text := self.take(key):
                put(tree, path, text)
        return tree

    def connection_id(self, key: str) -> str | None:
        match = _NAMED.fullmatch(self.rest.get(key, ""))
        return self.take(key) and match[1] if match else None

    def tls_mode(self, is_on: bool, authority: str = targets.AUTHORITY) -> Tree:
        return (
            {"enabled": self.fields({"ca_certificate": authority})} if is_on else {"disabled": {}}
        )

    def tls_switch(self) -> Tree:
        return self.tls_mode(self.take("target.tls").lower() not in _FALSE)


def as_transfer(config: Mapping[str, str], cluster_id: str, tasks: int) -> tuple[Tree, list[str]]:
    """From a config whose secrets are masked: a transfer, and the keys that no field shows."""
    keys = _Keys(config)
    for key in ("name", "connector.class", "transfer.id", "tasks.max", "target.password"):
        keys.take(key)
    transfer = {
        "type": "INCREMENT_ONLY",
        "runtime": {"yc_runtime": {"job_count": tasks}},
        "source": {"settings": {source.KAFKA_SOURCE: _source(keys, cluster_id)}},
        "target": {"settings": _target(keys, cluster_id)},
    }
    return transfer, sorted(keys.rest)


def _kafka(keys: _Keys, prefix: str, cluster_id: str) -> Tree:
    if prefix + BOOTSTRAP not in keys.rest:
        return {"connection": {"cluster_id": cluster_id}}
    if name := keys.connection_id(prefix + BOOTSTRAP):
        return {"connection": {"cluster_id": name}}
    protocol = keys.take(prefix + PROTOCOL).upper()
    own = {
        "broker_urls": _listed(keys.take(prefix + BOOTSTRAP)),
        "tls_mode": keys.tls_mode(protocol.endswith("SSL"), prefix + TRUST_TEXT),
    }
    auth: Tree = {} if protocol.startswith("SASL") else {"no_auth": {}}
    for name, mechanism in MECHANISMS.items():
        if not auth and keys.rest.get(prefix + MECHANISM, "").upper() == mechanism:
            keys.take(prefix + MECHANISM)
            auth = {"sasl": {"mechanism": name}}
    return {"connection": {"on_premise": own}, "auth": auth}


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _source(keys: _Keys, cluster_id: str) -> Tree:
    tree = _kafka(keys, source.CLIENT, cluster_id)
    tree["topic_names"] = _listed(keys.take("topics"))
    if function := keys.connection_id("function.url") or keys.take("function.url"):
        shown = {path: key for path, key in source.FUNCTION_KEYS.items() if "retries" not in key}
        tree["transformer"] = {"cloud_function": function, **keys.fields(shown)}
        if keys.rest.get("function.retries", "").isdecimal():
            tree["transformer"]["number_of_retries"] = int(keys.take("function.retries"))
    for name, parser in (source.LINE_PARSERS | source.LOG_PARSERS).items():
        if keys.rest.get("parser", "").lower() == parser:
            keys.take("parser")
            tree["parser"] = {name: _lines(keys) if name in source.LINE_PARSERS else {}}
    return tree


def _lines(keys: _Keys) -> Tree:
    tree: Tree = {
        path: keys.take(key, "false").lower() not in _FALSE
        for path, key in source.LINE_KEYS.items()
    }
    if (fields := keys.take("parser.fields")).lstrip("\ufeff").startswith("["):
        return tree | {"data_schema": {"json_fields": fields}}
    columns = [*map(_column, _listed(re.sub("[\r\n]", ",", fields)))]
    return tree | {"data_schema": {"fields": {"fields": columns}}}


def _column(item: str) -> Tree:
    head, _, path = item.partition("=")
    name, kind, *flags = (word.strip() for word in f"{head}:".split(":"))
    marks = {flag: flag in map(str.lower, flags) for flag in ("key", "required")}
    return {"name": name, "type": kind.upper(), "path": path.strip(), **marks}


def _servers(keys: _Keys) -> Tree:
    if name := keys.connection_id("target.hosts"):
        return {"mdb_cluster_id": name}
    parts = [address.rpartition(":") for address in _listed(keys.rest.get("target.hosts", ""))]
    own: Tree = {"tls_mode": keys.tls_switch()}
    if len({port for _, _, port in parts}) == 1 and parts[0][2].isdecimal():
        keys.take("target.hosts")
        own |= {"hosts": [host.strip("[]") for host, _, _ in parts], "port": int(parts[0][2])}
    return {"on_premise": own}


def _url(keys: _Keys) -> tuple[str, Tree]:
    scheme, _, address = keys.take("target.url").partition("://")
    return address.rstrip("/"), keys.tls_mode(scheme.lower().endswith("s"))


def _clickhouse(keys: _Keys) -> Tree:
    options = keys.fields({"user": "target.user", "database": "target.database"})
    if name := keys.connection_id("target.url"):
        return options | {"mdb_cluster_id": name}
    address, tls_mode = _url(keys)
    host, port, *_ = (*re.split(r":(\d+)$", address), "")
    own = {"shards": [{"hosts": [host]}], "http_port": int(port or 0), "tls_mode": tls_mode}
    return options | {"on_premise": own}


def _ydb(keys: _Keys) -> Tree:
    if name := keys.connection_id("target.url"):
        return {"database_id": name}
    address, tls_mode = _url(keys)
    own = {"instance": address, "tls_mode": tls_mode, "database": keys.take("target.database")}
    return {"on_premise": own}


def _stream(keys: _Keys) -> Tree:
    stream = keys.fields({"stream": "target.topic"})
    if name := keys.connection_id("target.hosts"):
        return {"managed_yds": stream | {"database_id": name}}
    own = keys.fields({"instance": "target.hosts", "database": "target.database"})
    return {"on_premise": stream | own | {"tls_mode": keys.tls_switch()}}


def _serializer(keys: _Keys) -> Tree:
    return {"serializer": {f"serializer_{keys.take('target.serializer', 'auto').lower()}": {}}}


def _target(keys: _Keys, cluster_id: str) -> Tree:
    kinds = {target: kind for kind, (target, _) in targets.TARGETS.items()}
    if not (kind := kinds.get(keys.rest.get("target", "").lower())):
        return {}
    tree: dict[str, Any]
    match keys.take("target").lower():
        case "postgresql" | "mysql":
            tree = keys.fields({"database": "target.database", "user": "target.user"})
            tree["connection"] = _servers(keys)
        case "mongodb":
            login = keys.fields({"user": "target.user", "auth_source": "target.auth.source"})
            tree = keys.fields({"database": "target.database"})
            tree["connection"] = {"connection_options": login | _servers(keys)}
        case "clickhouse":
            tree = {"connection": {"connection_options": _clickhouse(keys)}}
        case "ydb":
            tree = keys.fields({"path": "target.path"}) | {"ydb_connection": _ydb(keys)}
        case "kafka":
            names = {"topic.topic_name": "target.topic", "topic_prefix": "target.topic.prefix"}
            tree = _kafka(keys, targets.CLIENT, cluster_id) | _serializer(keys)
            tree["topic_settings"] = keys.fields(names)
        case _:
            tree = {"ydb_connection": _stream(keys)} | _serializer(keys)
    return {kind: tree}
