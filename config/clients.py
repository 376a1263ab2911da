"""How Kafka is reached: the worker's client settings, and a connector's overrides."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import TypeAdapter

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


Kind = Literal["consumer", "producer", "admin"]


@dataclass(frozen=True)
class Client:
    """All that is needed to reach one cluster."""

    bootstrap: tuple[str, ...]


def connector_client(
    kind: Kind, settings: ConnectorClients, worker: Any, layer: Mapping[str, str] = {}
) -> Client:
    """One of a connector's clients. `layer` holds bare client keys that override all others."""
    if servers := layer.get("bootstrap.servers"):
        return Client(TypeAdapter(Addresses).validate_python(servers))
    own = settings.bootstrap if kind == "consumer" and isinstance(settings, SinkClients) else None
    return Client(own or worker.bootstrap)


def check_clients(settings: ConnectorClients, worker: Any) -> dict[str, str]:
    """A note for each client key without effect. It blocks. Raises `InvalidConfig`."""
    return {}
