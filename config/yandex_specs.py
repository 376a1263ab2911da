"""From a stored config back to the connector spec of Yandex Managed Kafka."""

import copy
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import orjson

from tailrace.config import yandex
from tailrace.config.sasl import jaas_options
from tailrace.config.secrets import MASK, masked
from tailrace.config.yandex import ICEBERG, MIRROR, S3, SECRETS, SIDES, STORE, value_at
from tailrace.config.yandex_tables import ALL_TABLES, DYNAMIC, PAIRS, pairs_in, table_keys
from tailrace.core.errors import InvalidConfig

Config = Mapping[str, str]
Tree = dict[str, Any]

#: The note that holds a spec as it was sent. Its name carries the format's version.
NOTE = "yandex.v1"

_KINDS = {
    **{name.rpartition(".")[2]: kind for kind, name in yandex.CLASSES.items()},
    **{"mirror": MIRROR, "s3": S3, "iceberg": ICEBERG},
}
#: What a flat config means by leaving a key out, where Yandex means something else.
_FLAT_DEFAULTS = {
    "tasks_max": "1",
    f"{MIRROR}.topics": ".*",
    f"{S3}.file_compression_type": "gzip",
    f"{S3}.{STORE}.region": "us-east-1",
}
_NUMBERS = ("tasks_max", "replication_factor", "file_max_records", "_ms", "commit_threads")
_SWITCHES = ("evolve_schema_enabled", "schema_force_optional", "schema_case_insensitive")


def notes_on(spec: yandex.Spec) -> dict[str, str]:
    """What replies must echo. Secrets and the values of properties stay in the config alone."""
    note = copy.deepcopy(dict(spec))
    note["properties"] = dict.fromkeys(spec.get("properties", {}), "")
    for path in yandex.fields_of(yandex.kind_of(spec)):
        if not isinstance(value := value_at(spec, path), str):
            continue
        if path.endswith(SECRETS):
            put(note, path, MASK)
        elif _has_password(value):
            raise InvalidConfig({path: "must not hold a password"})
    return {NOTE: orjson.dumps(note, option=orjson.OPT_SORT_KEYS).decode()}


def spec_of(config: Config, notes: Config, this_cluster: str) -> Tree:
    """With its secrets. A config from another interface keeps what fits no field as properties."""
    if NOTE not in notes:
        return _described(config, this_cluster)
    spec = orjson.loads(notes[NOTE])
    keys = {name: yandex.property_key(spec, name) for name in spec["properties"]}
    spec["properties"] = {name: config.get(key, "") for name, key in keys.items()}
    for path, key in yandex.fields_of(yandex.kind_of(spec)).items():
        if path.endswith(SECRETS) and value_at(spec, path):
            put(spec, path, _field(path, config.get(key, "")) or "")
    return spec


def without_secrets(spec: Tree, secret_keys: Collection[str], *, read_only: bool = False) -> Tree:
    """Key ids and user names, which Terraform must read back, are masked only if `read_only`."""
    shown = copy.deepcopy(spec)
    for path, key in yandex.fields_of(yandex.kind_of(spec)).items():
        if path.endswith(SECRETS):
            parent, _, field = path.rpartition(".")
            (value_at(shown, parent) or {}).pop(field, None)
        elif read_only and key in secret_keys and (text := value_at(spec, path)):
            put(shown, path, masked({key: text}, [key])[key])
    # From another interface, a property's name is its key even if it starts with an alias.
    secret = [
        name
        for name in spec["properties"]
        if name in secret_keys or yandex.property_key(spec, name) in secret_keys
    ]
    return shown | {"properties": masked(spec["properties"], secret)}


def put(spec: Tree, path: str, value: Any) -> None:
    *parents, field = path.split(".")
    for parent in parents:
        spec = spec.setdefault(parent, {})
    spec[field] = value


def _has_password(text: str) -> bool:
    return masked({"": text}, ())[""] != text


def _field(path: str, text: str) -> Any:
    """A key's text as a field's value, or None if the field cannot hold it."""
    if path.endswith(("sasl_username", "sasl_password")):
        with suppress(InvalidConfig):
            options = jaas_options(text)
            if options.keys() == {"username", "password"}:
                return options[path.rpartition("_")[2]]
        return None
    if path.endswith(SECRETS):
        return text
    text = text.strip()
    if path.endswith(_NUMBERS):
        return (
            text if text.isascii() and text.removeprefix("-").isdigit() and len(text) < 19 else None
        )
    if path.endswith(_SWITCHES):
        return text.lower() == "true" or None
    if _has_password(text) or (path.endswith("catalog_uri") and not text.startswith("thrift:")):
        return None
    return text or None


def _described(config: Config, this_cluster: str) -> Tree:
    kind = _KINDS.get(config.get("connector.class", "").strip().rpartition(".")[2])
    spec: Tree = {kind: {}} if kind else {}
    taken = {"connector.class"} if kind else set()
    others = _fields_of_other_forms(kind, config, this_cluster)
    for path, key in yandex.fields_of(kind).items():
        if path.startswith(others):
            continue
        is_unsaid = key not in config and key.replace(".", "_") not in config
        text = _FLAT_DEFAULTS.get(path, "") if is_unsaid else config.get(key, "")
        if text and (value := _field(path, text)) is not None:
            put(spec, path, value)
            taken.add(key)
    if kind == MIRROR:
        for side in SIDES:
            if value_at(spec, f"{kind}.{side}_cluster.external_cluster") is None:
                put(spec, f"{kind}.{side}_cluster.this_cluster", {})
                taken.add(f"{side}.cluster.bootstrap.servers")
    if kind == ICEBERG:
        taken.update(_describe_tables(spec[kind], config))
        spec[kind].setdefault("metastore_connection", {})
    if kind in (S3, ICEBERG):
        # Terraform's provider cannot import a sink that lacks these messages.
        put(spec, f"{kind}.{STORE}", value_at(spec, f"{kind}.{STORE}") or {})
    return spec | {"properties": {key: text for key, text in config.items() if key not in taken}}


def _fields_of_other_forms(kind: str | None, config: Config, this_cluster: str) -> tuple[str, ...]:
    """The messages whose keys mean something else in this config."""
    if kind == ICEBERG and config.get(DYNAMIC, "").strip().lower() != "true":
        return (f"{kind}.dynamic_tables.",)
    return tuple(
        f"{MIRROR}.{side}_cluster.external_cluster."
        for side in SIDES
        if config.get(f"{side}.cluster.bootstrap.servers", "").strip() in ("", this_cluster)
    )


def _describe_tables(sink: Tree, config: Config) -> Collection[str]:
    """Set `static_tables` if that would route as the config does. Returns the keys it covers."""
    if "dynamic_tables" in sink:
        return [DYNAMIC]
    paired = ",".join(table for _, table in pairs_in(config.get(PAIRS, "")))
    static = {"static_tables": {"tables": config.get(ALL_TABLES, "").strip() or paired}}
    if not static["static_tables"]["tables"] or _has_password(static["static_tables"]["tables"]):
        return []
    sink |= static
    with suppress(InvalidConfig):
        keys = table_keys(sink, {}, "")
        if keys.items() <= config.items():
            return keys
    return []
