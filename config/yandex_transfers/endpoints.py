"""An endpoint as keys, and its secrets."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from tailrace.config.secrets import DESTINATION_NAME, MASK, SECRET_NAME, masked
from tailrace.config.yandex import value_at
from tailrace.config.yandex_transfers.access import Cloud
from tailrace.config.yandex_transfers.fields import Fields, Translation, Tree
from tailrace.config.yandex_transfers.source import KAFKA_SOURCE, REGISTRY_PARSER, read_kafka_source
from tailrace.config.yandex_transfers.targets import TARGETS
from tailrace.core.errors import InvalidConfig

#: Let an endpoint be checked before it has a counterpart. Nothing connects to check a config.
_ANY_SOURCE = {"topics": "topic"}
_ANY_TARGET = {
    "target": "postgresql",
    "target.hosts": "target.invalid:1",
    "target.database": "database",
    "target.user": "user",
}
_WAY = r".*(servers|protocol|hosts|url|tls|\.ca|certificates)"
#: Each secret of an endpoint's settings, with the keys that say where it goes and how.
_SECRETS = {
    **dict.fromkeys(
        ("password", "auth.sasl.password", "connection.connection_options.password"),
        rf"(target|consumer)\.?{_WAY}",
    ),
    f"parser.{REGISTRY_PARSER}.confluent_schema_registry_connection.auth.basic.password": (
        rf"parser\.{_WAY}"
    ),
}


def kind_of(endpoint: Tree) -> str:
    return next(iter(endpoint.get("settings", ())), "")


def translate_endpoint(cloud: Cloud, endpoint: Tree, path: str = "") -> Translation:
    """Raises `InvalidConfig`, which names fields as if the endpoint were the field `path`."""
    made, kind = Translation(), kind_of(endpoint)
    settings = Fields({path: endpoint} if path else endpoint, made, path) / "settings"
    if kind == KAFKA_SOURCE:
        read_kafka_source(cloud, settings / kind)
    elif kind in TARGETS:
        target, read = TARGETS[kind]
        settings.put("target", target, kind)
        read(cloud, settings / kind)
    else:
        settings.refuse(kind, f"an endpoint here is one of {', '.join((KAFKA_SOURCE, *TARGETS))}")
    settings.finish()
    return made


def trial_config(name: str, made: Translation) -> dict[str, str]:
    other = _ANY_SOURCE if "target" in made.keys else _ANY_TARGET
    return {"name": name, "connector.class": "transfer", **other, **made.keys}


def require_secrets_again(old: Translation, new: Translation, endpoint: Tree, sent: Tree) -> None:
    """Refuse to take a stored secret to a new address, unless the caller has shown that secret."""
    changed = [key for key in {*old.keys, *new.keys} if old.keys.get(key) != new.keys.get(key)]
    for secret, way in _SECRETS.items():
        path = f"settings.{kind_of(endpoint)}.{secret}"
        if value_at(endpoint, path) in (None, {}, value_at(sent, path)) or path in new.notes:
            continue
        if moved := next((key for key in sorted(changed) if re.fullmatch(way, key)), None):
            field = new.sources.get(moved) or old.sources[moved]
            raise InvalidConfig({path: f"must be sent again, as {field} has changed"})


def require_known_addresses(
    stored: Mapping[str, str], others: Collection[str], made: Translation
) -> None:
    """Refuse to add a password to a config whose `others` keys could send it elsewhere."""
    shown = masked(made.keys, [*filter(SECRET_NAME.search, made.keys)])
    added = [key for key, text in made.keys.items() if text not in (shown[key], stored.get(key))]
    for secret in added:
        for key in filter(DESTINATION_NAME.search, others):
            if key not in made.keys and key.partition(".")[0] == secret.partition(".")[0]:
                problem = f"was set through another interface: set {secret} there first"
                raise InvalidConfig({key: problem})


def without_secrets(value: Any, *, read_only: bool) -> Any:
    """Of an endpoint's settings. That token does not see the names of users either."""
    if isinstance(value, str):
        return masked({"": value}, ())[""]
    if not isinstance(value, dict):
        return value
    return {
        name: MASK if read_only and name == "user" else without_secrets(inner, read_only=read_only)
        for name, inner in value.items()
        if name != "password"
    }
