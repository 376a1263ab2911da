"""The events in the forms that only a parser's own job reads."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import orjson

from benchmarks.encodings import Encode, Encoding
from benchmarks.transfers.records import FIELDS, UPDATES, flattened
from tests.support.debezium import as_json_schema
from tests.support.registry import framed, register


def _tskv(event: bytes) -> bytes:
    return "\t".join(f"{name}={value}" for name, value in flattened(event).items()).encode()


def _iso(row: dict[str, Any]) -> str:
    return datetime.fromtimestamp(row["ts"] / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _audit_event(row: dict[str, Any]) -> dict[str, Any]:
    levels = (
        "organization-manager.organization",
        "resource-manager.cloud",
        "resource-manager.folder",
    )
    path = [
        {"resource_type": level, "resource_id": row["session"], "resource_name": row["campaign"]}
        for level in levels
    ]
    return {
        **{"event_id": str(row["id"]), "event_source": "storage", "event_type": row["type"]},
        **{"event_time": _iso(row), "event_status": "DONE"},
        "authentication": {
            **{"authenticated": True, "subject_type": "SERVICE_ACCOUNT"},
            **{"subject_id": str(row["user_id"]), "subject_name": row["referrer"]},
        },
        "authorization": {"authorized": True},
        "resource_metadata": {"path": path},
        "request_metadata": {
            **{"remote_address": "192.0.2.7", "user_agent": row["browser"]},
            "request_id": row["session"],
        },
        "details": {"object_id": row["url"], "size": row["quantity"]},
    }


def _log_entry(row: dict[str, Any]) -> dict[str, Any]:
    return {
        "uid": row["session"],
        "resource": {"type": "serverless.function", "id": row["campaign"]},
        **dict.fromkeys(("timestamp", "ingestedAt", "savedAt"), _iso(row)),
        **{"level": "INFO", "message": row["url"], "streamName": row["type"]},
        "jsonPayload": {name: row[name] for name in ("user_id", "country", "price")},
    }


def _log(parser: str, entry: Callable[[dict[str, Any]], object]) -> Encoding:
    return Encoding(
        lambda _: lambda event: orjson.dumps(entry(flattened(event))), {"parser": parser}
    )


def _registered(url: str) -> Encode:
    enveloped, ids = UPDATES.encoder(url), []

    def value(event: bytes) -> bytes:
        schema, _, payload = enveloped(event)[len(b'{"schema":') : -1].partition(b',"payload":')
        if not ids:
            ids.append(register(url, "changes-value", as_json_schema(orjson.loads(schema))))
        return framed(ids[0], payload)

    return value


TSKV = Encoding(
    lambda _: _tskv,
    {
        "parser": "tskv",
        "parser.fields": ",".join(each.partition("=")[0] for each in FIELDS.split(",")),
    },
)
AUDIT_TRAILS = _log("audit-trails", _audit_event)
CLOUD_LOGGING = _log("cloud-logging", _log_entry)
REGISTERED_UPDATES = Encoding(
    _registered,
    {"parser": "debezium", "parser.schema.registry.url": "{registry}"},
    key_of=UPDATES.key_of,
)
