"""How positions are written down: in a group's offsets, and in the topic that copies them."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

import orjson

from tailrace.core.errors import require_format
from tailrace.core.positions import Pending, Position, TopicPartition

FORMAT = 1
_UNSET = [pair for pair in asdict(Position(-1)).items() if pair[0] != "unknown"]
_PENDING = ("end", "detail", "rules")
_MARK = '{"tailrace":'


def encode(**fields: Any) -> bytes:
    return orjson.dumps({"tailrace": FORMAT, **fields})


def decode(what: str, stored: str | bytes) -> dict[str, Any]:
    fields: dict[str, Any] = orjson.loads(stored)
    require_format(what, fields.get("tailrace"), FORMAT)
    return fields


def position_fields(position: Position) -> dict[str, Any]:
    fields = {name: value for name, unset in _UNSET if (value := getattr(position, name)) != unset}
    if pending := position.pending:
        fields["pending"] = {name: getattr(pending, name) for name in _PENDING} | {
            **pending.unknown
        }
    return fields | {**position.unknown}


def position_from(fields: Mapping[str, Any]) -> Position:
    known = {name: fields[name] for name, _ in _UNSET if name in fields}
    if pending := known.get("pending"):
        end, detail, rules = (pending[name] for name in _PENDING)
        known["pending"] = Pending(end, detail, rules, others(pending, _PENDING))
    return Position(**known, unknown=others(fields, (*known, "at")))


def others(fields: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The fields that a newer release has added."""
    return {name: value for name, value in fields.items() if name not in (*known, "tailrace")}


def from_metadata(tp: TopicPartition, metadata: str) -> Position | None:
    """None if something else committed the offset: a Java connector, or a reset by hand."""
    if not metadata.startswith(_MARK):
        return None
    return position_from(decode(f"the position of {tp}", metadata))


def position_key(group: str, tp: TopicPartition) -> bytes:
    return orjson.dumps([group, "position", *tp])


def rules_key(group: str, rules_id: str) -> bytes:
    return orjson.dumps([group, "rules", rules_id])
