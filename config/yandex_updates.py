"""Yandex's update of a connector: a mask over its spec, and what that changes in its config."""

import copy
from collections.abc import Collection, Sequence

from tailrace.config import yandex
from tailrace.config.secrets import masked, unmasked
from tailrace.config.yandex import ICEBERG, MIRROR, S3, SECRETS, kind_of, value_at
from tailrace.config.yandex_specs import Config, Tree, put
from tailrace.config.yandex_tables import PAIRS, pairs_in
from tailrace.core.errors import InvalidConfig

IMMUTABLE = (
    *("name", "placement", f"{S3}.file_compression_type"),
    *(f"{ICEBERG}.static_tables", f"{ICEBERG}.dynamic_tables"),
)
CANNOT_CHANGE = "cannot be changed: delete the connector and create it again"

_ALTERNATIVES = {
    "this_cluster": "external_cluster",
    "external_cluster": "this_cluster",
    "topics": "topics_regex",
    "topics_regex": "topics",
}


def merged(old: Tree, sent: Tree, mask: Sequence[str]) -> Tree:
    """The spec after an update. With no mask, all that was left out is reset."""
    kind = kind_of(old)
    named = {path.partition(".")[0] for path in (*mask, *sent)}
    if others := {name for name in named if name.startswith("connector_config_")} - {kind}:
        raise InvalidConfig(dict.fromkeys(others, f"the kind of a connector {CANNOT_CHANGE}"))
    new = copy.deepcopy(old)
    for path in mask or ("tasks_max", "properties", *filter(None, [kind])):
        if path.startswith("properties."):
            _copy_property(new, sent, path.removeprefix("properties."))
        else:
            _copy_field(new, sent, path.split("."))
    for path in IMMUTABLE:
        if (value := value_at(old, path)) is not None:
            put(new, path, value)
    return ({kind: {}} if kind else {}) | {"properties": {}} | new


def _copy_property(into: Tree, sent: Tree, name: str) -> None:
    properties = into.setdefault("properties", {})
    if name in sent.get("properties", {}):
        properties[name] = sent["properties"][name]
    else:
        properties.pop(name, None)


def _copy_field(into: Tree, sent: Tree, path: list[str]) -> None:
    field, *rest = path
    other = _ALTERNATIVES.get(field, "")
    if other in sent:
        # Terraform turns to this_cluster by naming the fields of external_cluster that went.
        if other not in into:
            into[other] = copy.deepcopy(sent[other])
        into.pop(field, None)
    elif field in sent:
        into.pop(other, None)
        if rest:
            _copy_field(into.setdefault(field, {}), sent[field], rest)
        else:
            into[field] = copy.deepcopy(sent[field])
    elif field in into:
        if rest:
            _copy_field(into[field], {}, rest)
        if not (rest and into[field]):
            del into[field]


def updated_config(config: Config, old: Tree, new: Tree, this_cluster: str, brokers: int) -> Config:
    """Only the keys that the update changes are touched, so no default slips into the others."""
    known = yandex.missing(old)
    if problems := {path: text for path, text in yandex.missing(new).items() if path not in known}:
        raise InvalidConfig(problems)
    was, now = (yandex.stated_keys(spec, this_cluster) for spec in (old, new))
    before, after = yandex.with_defaults(old, was, brokers), yandex.with_defaults(new, now, brokers)
    for key in ("connector.class", "file.compression.type") if S3 in old else ("connector.class",):
        if before.get(key) != after.get(key):
            raise InvalidConfig({f"properties[{key}]": CANNOT_CHANGE})
    if PAIRS not in new["properties"]:
        _keep_tables(before.get(PAIRS, ""), after.get(PAIRS, ""))
    changed = {
        key
        for key in (*before, *after)
        if (was.get(key), before.get(key)) != (now.get(key), after.get(key))
    }
    if value_at(new, f"{MIRROR}.source_cluster.this_cluster") is not None:
        changed.add("source.cluster.bootstrap.servers")
    kept = {key: text for key, text in config.items() if key not in changed}
    return kept | {key: text for key, text in after.items() if key in changed}


def _keep_tables(before: str, after: str) -> None:
    tables = dict(pairs_in(before))
    for topic, table in pairs_in(after):
        if tables.get(topic, table) != table:
            problem = f"in this order, {topic} would go to {table} in place of {tables[topic]}"
            raise InvalidConfig({f"{ICEBERG}.topics": problem})


def require_secrets_again(
    stored: Config, secret_keys: Collection[str], config: Config, new: Tree, sent: Tree
) -> None:
    """Refuse to take a stored secret to a new address, unless the caller has shown that secret."""
    fields = yandex.fields_of(kind_of(new))
    unproven = {
        key
        for path, key in fields.items()
        if path.endswith(SECRETS) and value_at(new, path) != value_at(sent, path)
    }
    unproven.update(
        yandex.property_key(new, name)
        for name, text in new["properties"].items()
        if sent.get("properties", {}).get(name) != text
    )
    shown = masked(stored, secret_keys)
    hidden = {text for key, text in stored.items() if shown[key] != text}
    changed = (key for key in unproven if config.get(key) != stored.get(key))
    if moved := [key for key in changed if config.get(key) in hidden]:
        raise InvalidConfig(dict.fromkeys(moved, "must be sent again, as an alias has changed"))
    carried = {key: shown[key] for key in unproven if key in secret_keys and key in config}
    unmasked({**config, **carried}, stored, secret_keys)
