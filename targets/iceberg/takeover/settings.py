"""The keys that say where the Java sink left its work."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from tailrace.config.keys import AnyCase, Settings, key

TAKEOVER_KEY = "tailrace.iceberg.takeover"
CONTROL_CLIENT_PREFIX = "iceberg.kafka."
FORK_CLASS = "io.tabular.iceberg.connect.IcebergSinkConnector"


class TakeoverSettings(Settings):
    takeover: Annotated[Literal["finish", "force", "off"], AnyCase] = key(
        TAKEOVER_KEY,
        "finish",
        "finish commits what the Java sink left uncommitted, and stops if rows may still be"
        " missing. force goes on even then. off trusts the group's offsets unchecked.",
    )
    fork_group: str | None = key(
        "iceberg.control.group-id",
        None,
        "The group in which Tabular's sink kept its offsets: cg-control-<name>.",
    )
    control_client: dict[str, str] = key(
        f"{CONTROL_CLIENT_PREFIX}*", {}, "Client keys for reading the Java sink's control topic."
    )

    inert: ClassVar[Mapping[str, str]] = {
        f"{CONTROL_CLIENT_PREFIX}{word}.*": "the Java sink's control topic is only read, once"
        for word in ("auto", "group", "heartbeat", "max", "session", "transaction")
    }
