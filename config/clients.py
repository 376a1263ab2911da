"""How Kafka is reached: the worker's client settings, and a connector's overrides."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from tailrace.config.keys import Addresses, AnyCase, Settings, key

OffsetReset = Annotated[Literal["earliest", "latest"], AnyCase]

NO_SECURITY = "secured Kafka connections are not supported yet"
SECURITY_KEYS = dict.fromkeys(("*security.protocol", "*sasl.*", "*ssl.*store*"), NO_SECURITY)
PLAINTEXT_KEY = {"*security.protocol=plaintext": "connections are plaintext"}
CLIENT_TUNING = "Tailrace sizes its own requests from the memory budget"


class ConnectorClients(Settings):
    inert: ClassVar[Mapping[str, str]] = {
        **PLAINTEXT_KEY,
        "*.isolation.level": "only committed records are ever read",
        "consumer.override.*": CLIENT_TUNING,
        "producer.override.*": CLIENT_TUNING,
        "admin.override.*": CLIENT_TUNING,
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        **SECURITY_KEYS,
        "*.interceptor.classes": "Java interceptors cannot run here",
    }


class SinkClients(ConnectorClients):
    group_id: str | None = key(
        "consumer.override.group.id", None, "The group that holds positions: connect-<name>."
    )
    bootstrap: Addresses | None = key(
        "consumer.override.bootstrap.servers", None, "Reads another cluster than the worker's."
    )
    offset_reset: OffsetReset | None = key(
        "consumer.override.auto.offset.reset",
        None,
        "Where a partition with no position starts. Default: the worker's setting.",
    )
    metadata_max_age_ms: int | None = key(
        "consumer.override.metadata.max.age.ms",
        None,
        "How often to look for new topics and partitions. Default: the worker's setting.",
        ge=100,
    )
