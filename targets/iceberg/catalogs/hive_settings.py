"""The keys of the Hive catalog. The Java sink passes them on as Hadoop's."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from tailrace.config.keys import Settings, key

DEFAULT_PORT = 9083
_ADDRESS = re.compile(r"thrift://(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?/?", re.IGNORECASE)
_UNITS = {"": 1, "s": 1, "sec": 1, "ms": 0.001, "msec": 0.001, "m": 60, "min": 60}
_NO_KERBEROS = "Kerberos and SASL are not supported for the Hive Metastore"


def metastore_addresses(uris: str) -> list[tuple[str, int]]:
    addresses = []
    for uri in uris.strip(", ").split(","):
        match = _ADDRESS.fullmatch(uri.strip())
        if not match or not 0 < (port := int(match[3] or DEFAULT_PORT)) < 65536:
            raise ValueError("the Hive catalog needs thrift://host:port, or several with commas")
        addresses.append((match[1] or match[2], port))
    return addresses


def parse_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d{1,9}) *([a-z]*)", value.lower())
    if not match or match[2] not in _UNITS:
        raise ValueError("should be a time such as 20s")
    return int(match[1]) * _UNITS[match[2]]


class HiveSettings(Settings):
    hive_timeout: Annotated[float, BeforeValidator(parse_seconds)] = key(
        "iceberg.hadoop.hive.metastore.client.socket.timeout",
        40,
        "How long the Hive Metastore may take to answer, in seconds or with a unit.",
        gt=0,
    )
    hive_lock_enabled: bool = key(
        "iceberg.hadoop.iceberg.engine.hive.lock-enabled",
        True,
        "false commits without a lock on Hive 4. The table's engine.hive.lock-enabled wins.",
        formerly="iceberg.hadoop.engine.hive.lock-enabled",
    )
    hive_lock_timeout_ms: int = key(
        "iceberg.hadoop.iceberg.hive.lock-timeout-ms",
        10_000,
        "How long a commit waits for a Hive lock before status names the holder.",
        ge=0,
    )
    hive_lock_min_wait_ms: int = key(
        "iceberg.hadoop.iceberg.hive.lock-check-min-wait-ms",
        50,
        "The first pause between checks of a Hive lock.",
        ge=1,
    )
    hive_lock_max_wait_ms: int = key(
        "iceberg.hadoop.iceberg.hive.lock-check-max-wait-ms",
        1000,
        "The longest pause between checks of a Hive lock.",
        ge=1,
    )
    hive_lock_stale_ms: int = key(
        "tailrace.iceberg.hive.lock.stale.ms",
        60_000,
        "A Tailrace worker's Hive lock is broken after this long without a heartbeat.",
        ge=1000,
    )
    hive_property_size: int = key(
        "iceberg.hadoop.iceberg.hive.table-property-max-size",
        32_672,
        "A longer schema or summary is not copied into the table's Hive entry.",
        ge=0,
    )
    hive_engine: bool = key(
        "iceberg.hadoop.iceberg.engine.hive.enabled",
        False,
        "Name Hive's storage handler in table entries. The table's engine.hive.enabled wins.",
    )

    inert: ClassVar[Mapping[str, str]] = {
        "iceberg.hadoop.iceberg.hive.lock-creation-*": "a failed commit is tried again whole",
        "iceberg.hadoop.iceberg.hive.lock-heartbeat-*": "each step of a commit is a heartbeat",
        "iceberg.hadoop.iceberg.hive.table-level-lock-evict-ms": "there is no cache of locks",
        "iceberg.hadoop.iceberg.hive.metadata-refresh-*": "a failed load is tried again",
        "iceberg.hadoop.iceberg.hive.client-pool-*": "connections are opened as needed",
        "iceberg.hadoop.hive.metastore.*retr*": "a failed call is tried again",
        "iceberg.hadoop.hive.metastore.sasl.enabled=false": "it is the default",
        "iceberg.hadoop.hive.metastore.use.[sS][sS][lL]=false": "it is the default",
        "iceberg.hadoop.hadoop.security.authentication=simple": "it is the default",
        "iceberg.catalog.client.pool.cache.*": "connections are opened as needed",
        "iceberg.hadoop.hive.metastore.client.socket.lifetime": "connections are opened as needed",
        "iceberg.hadoop.hive.metastore.schema.verification": "only the metastore reads it",
        "iceberg.hadoop.hive.metastore.execute.setugi=true": "it is the default",
        "iceberg.catalog.clients": "connections are opened as needed",
        "iceberg.catalog.list-all-tables": "only Iceberg tables are counted",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "iceberg.*kerberos*": _NO_KERBEROS,
        "iceberg.*metastore.sasl.*": _NO_KERBEROS,
        "iceberg.hadoop.hadoop.security.*": _NO_KERBEROS,
        "iceberg.*metastore.use.[sS][sS][lL]": "TLS is not supported for the Hive Metastore",
    }
