"""What is stored for the API of Yandex Data Transfer.

An endpoint is an entry like a stored connection, and is claimed by its users in the same way. A
transfer is a connector whose spec also holds a `TransferRecord`.
"""

from typing import Any

import orjson
from pydantic import Field

from tailrace.config.vault import ENDPOINT, Name
from tailrace.tables.specs import Spec
from tailrace.tables.stored import Stored


class TransferRecord(Stored):
    #: The fields of Yandex's `CreateTransferRequest`, as updates have left them.
    fields: dict[str, Any]
    #: By id, the version of each endpoint that the config was made from.
    endpoints: dict[str, int] = Field(default_factory=dict)
    #: The keys that were made from the fields. Other interfaces have set the rest.
    keys: list[str] = Field(default_factory=list)
    #: Why each field without effect has none.
    notes: dict[str, str] = Field(default_factory=dict)
    was_activated: bool = False


def record_of(spec: Spec) -> TransferRecord | None:
    """Raises `Fatal` if it is of a later format."""
    return TransferRecord.decode(orjson.dumps(spec.transfer)) if _has_record(spec) else None


def endpoints_of(spec: Spec) -> dict[Name, int]:
    """Each with the version that the connector has."""
    versions = (spec.transfer or {}).get("endpoints", {}) if _has_record(spec) else {}
    return {Name(ENDPOINT, name): version for name, version in versions.items()}


def _has_record(spec: Spec) -> bool:
    """An older release leaves the record behind when it deletes the connector."""
    return bool(spec.transfer) and spec.exists and spec.config.get("transfer.id") == spec.name
