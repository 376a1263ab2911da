"""Google's `Connector` resource, to and from a flat config."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from tailrace.config.field_paths import camel_case, paths_in
from tailrace.config.files import flatten, without_nulls
from tailrace.config.restart import MAX_BACKOFF, MIN_BACKOFF, POLICY, SHORTEST_MS, WEEK_MS
from tailrace.core.errors import InvalidConfig

Json = Mapping[str, Any]

CONFIGS, RESTART, DISABLED = "configs", "taskRestartPolicy", "taskRetryDisabled"
BACKOFFS = {"minimumBackoff": MIN_BACKOFF, "maximumBackoff": MAX_BACKOFF}
RESTART_FIELDS = (*BACKOFFS, DISABLED)
#: A request may hold these, and they change nothing.
READ_ONLY = ("name", "state")
DURATION = re.compile(r"[0-9]{1,12}(\.[0-9]{1,9})?s")


class BadField(InvalidConfig):
    """Its problems are by field of the request, not by config key."""


def fields_of(message: object, known: Collection[str], path: str) -> dict[str, Any]:
    """As in Protobuf's JSON, a field has two spellings, and null leaves it unset."""
    if not isinstance(message, dict):
        raise BadField({path: "must be an object"})
    fields = {}
    for spelling, value in message.items():
        name, place = camel_case(spelling), f"{path}.{spelling}".removeprefix(".")
        if name not in known:
            raise BadField({place: f"is unknown; expected {', '.join(known) or 'nothing'}"})
        if name in fields:
            raise BadField({place: "is given twice"})
        fields[name] = value
    return without_nulls(fields)


def read_connector(body: Json) -> dict[str, Any]:
    connector = fields_of(body, (CONFIGS, RESTART, *READ_ONLY), "connector")
    if not isinstance(configs := connector.get(CONFIGS, {}), dict):
        raise BadField({f"connector.{CONFIGS}": "must be an object"})
    with blaming_fields({}):
        connector[CONFIGS] = without_nulls(flatten(configs))
    if RESTART in connector:
        connector[RESTART] = fields_of(connector[RESTART], RESTART_FIELDS, f"connector.{RESTART}")
    return connector


def to_config(connector: Json) -> dict[str, str]:
    configs, policy = connector[CONFIGS], connector.get(RESTART)
    if policy is None:
        return dict(configs)
    if not isinstance(is_disabled := policy.get(DISABLED, False), bool):
        raise BadField({f"connector.{RESTART}.{DISABLED}": "must be true or false"})
    keys = {POLICY: "off" if is_disabled else "automatic"}
    keys |= {
        key: _milliseconds(policy, field) for field, key in BACKOFFS.items() if field in policy
    }
    if clashes := [_entry(key) for key in keys if configs.get(key, keys[key]) != keys[key]]:
        raise BadField(dict.fromkeys(clashes, f"disagrees with {RESTART}: set only that"))
    return {**configs, **keys}


def from_config(config: Mapping[str, str]) -> dict[str, Any]:
    """A restart key whose value comes from a config provider stays in `configs`."""
    configs = dict(config)
    choice = configs.get(POLICY, "").strip().lower()
    if choice not in ("off", "automatic"):
        return {CONFIGS: configs}
    del configs[POLICY]
    policy: dict[str, Any] = {DISABLED: True} if choice == "off" else {}
    for field, key in BACKOFFS.items():
        if configs.get(key, "").strip().isdecimal():
            policy[field] = f"{int(configs.pop(key)) / 1000:.3f}".removesuffix(".000") + "s"
    return {CONFIGS: configs, RESTART: policy}


def updated(old: Json, sent: Json, mask: str) -> dict[str, Any]:
    """What the mask names is replaced, or removed if it was not sent."""
    if not (paths := paths_in(mask)):
        raise BadField({"updateMask": f"is required: {CONFIGS}, {RESTART} or *"})
    new = dict(old)
    for path in (CONFIGS, RESTART) if paths == ["*"] else paths:
        field, dot, part = path.partition(".")
        field = camel_case(field)
        part = part.strip("`") if field == CONFIGS else camel_case(part)
        parts = {CONFIGS: {*old[CONFIGS], *sent[CONFIGS]}, RESTART: RESTART_FIELDS}
        if field in parts and not dot:
            new[field] = sent.get(field)
        elif part in parts.get(field, ()):
            if (value := sent.get(field, {}).get(part)) is not None or new.get(field):
                new[field] = without_nulls({**(new.get(field) or {}), part: value})
        elif path not in READ_ONLY:
            raise BadField({"updateMask": f"{path} is no field of a connector, nor a key"})
    return without_nulls(new)


@contextmanager
def blaming_fields(policy: Json) -> Iterator[None]:
    """Have a refusal of config keys name the fields that they came from."""
    fields = {key: f"{RESTART}.{field}" for field, key in BACKOFFS.items() if field in policy}
    try:
        yield
    except BadField:
        raise
    except InvalidConfig as error:
        problems = {}
        for key, text in error.problems.items():
            for other, field in fields.items():
                text = text.replace(other, field)
            problems[f"connector.{fields[key]}" if key in fields else _entry(key)] = text
        raise BadField(problems) from None


def _entry(key: str) -> str:
    return f"connector.{CONFIGS}" + ("" if key == "config" else f'["{key}"]')


def _milliseconds(policy: Json, field: str) -> str:
    text, path = policy[field], f"connector.{RESTART}.{field}"
    if not (isinstance(text, str) and DURATION.fullmatch(text)):
        raise BadField({path: 'must be seconds with an s, such as "60s"'})
    if not SHORTEST_MS <= (wait := int(Decimal(text[:-1]) * 1000)) <= WEEK_MS:
        raise BadField({path: f"must be from {SHORTEST_MS / 1000}s to {WEEK_MS // 1000}s"})
    return str(wait)
