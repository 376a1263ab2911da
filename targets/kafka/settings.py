"""The mirror's keys, which are MirrorMaker 2's."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from tailrace.config.client_keys import OffsetReset, section
from tailrace.config.connector import ConnectorSettings
from tailrace.config.keys import REQUIRED, Addresses, AnyCase, key
from tailrace.targets.kafka.takeover_settings import TakeoverSettings
from tailrace.targets.kafka.topic_settings import TopicSettings


class MirrorSettings(ConnectorSettings, TopicSettings, TakeoverSettings):
    source: Addresses = key("source.cluster.bootstrap.servers", REQUIRED, "The cluster to read.")
    target: Addresses | None = key(
        "target.cluster.bootstrap.servers", None, "The cluster to write. Default: the worker's."
    )
    producer_target: Addresses | None = key(
        "producer.override.bootstrap.servers", None, "Overrides target.cluster.bootstrap.servers."
    )
    offset_reset: OffsetReset = key(
        "source.consumer.auto.offset.reset",
        "earliest",
        "Where a partition with no position starts.",
        formerly="consumer.auto.offset.reset",
    )
    exactly_once: Annotated[Literal["requested", "required"], AnyCase] = key(
        "exactly.once.support",
        "requested",
        "If the target refuses transactions: requested copies at least once, required fails.",
    )
    commit_interval_ms: int | None = key(
        "tailrace.commit.interval.ms",
        None,
        "The longest that a transaction stays open. With no backlog, it commits sooner. "
        "Default: 500, and up to 2,000 where commits are slow.",
        ge=0,
        le=60_000,
    )
    commit_pause_ms: int = key(
        "tailrace.commit.pause.ms",
        0,
        "The least time between those sooner commits. More saves CPU and markers, and adds delay.",
        ge=0,
        le=60_000,
    )
    transaction_timeout_ms: int | None = key(
        "producer.override.transaction.timeout.ms",
        None,
        "Default: the session timeout and the commit interval, and 5 seconds.",
        ge=1000,
    )
    source_keys: dict[str, str] = section("source.cluster.", "Client keys for the source.")
    target_keys: dict[str, str] = section("target.cluster.", "Client keys for the target.")
    consumer_keys: dict[str, str] = section("consumer.", "For reads, over source.cluster.*.")
    producer_keys: dict[str, str] = section("producer.", "For writes, over target.cluster.*.")
    admin_keys: dict[str, str] = section("admin.", "For managing topics, over either cluster's.")
    source_consumer_keys: dict[str, str] = section("source.consumer.", "Over consumer.*.")
    target_producer_keys: dict[str, str] = section("target.producer.", "Over producer.*.")
    source_admin_keys: dict[str, str] = section("source.admin.", "Over admin.*, at the source.")
    target_admin_keys: dict[str, str] = section("target.admin.", "Over admin.*, at the target.")

    client_layers: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "consumer": ("source.cluster.", "consumer.", "source.consumer."),
        "source.admin": ("source.cluster.", "admin.", "source.admin."),
        "producer": ("target.cluster.", "producer.", "target.producer.", "producer.override."),
        "admin": ("target.cluster.", "admin.", "target.admin.", "admin.override."),
    }
    main_clients: ClassVar[tuple[str, ...]] = tuple(client_layers)

    inert: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("source.producer.*", "target.consumer.*", "consumer.override.*"),
            "a mirror has no such client",
        ),
        **dict.fromkeys(
            ("consumer.bootstrap.servers", "producer.bootstrap.servers", "admin.bootstrap.servers"),
            "source.cluster. and target.cluster. name the brokers",
        ),
        **dict.fromkeys(
            (
                "groups",
                "groups.*",
                "refresh.groups.*",
                "sync.group.offsets.*",
                "emit.*",
                "heartbeats.*",
                "checkpoints.*",
                "offset-syncs.*",
                "offset.lag.max",
                "replication.policy.internal.topic.separator.enabled",
            ),
            "checkpoints and heartbeats are connectors of their own, and need no offset syncs",
        ),
        "transaction.boundary*": "see tailrace.commit.interval.ms",
        "*.filter.class=org.apache.kafka.connect.mirror.default*": "it is the built-in filter",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("topics.regex", "topics.whitelist", "topic.whitelist", "topic.regex", "whitelist"),
            "a mirror takes its names and patterns from topics, and would copy everything",
        ),
        "*.filter.class": "Java filter classes cannot run here",
        "forwarding.admin.class": "Java admin classes cannot run here",
        **{
            f"{side}.{client}.bootstrap.servers": f"set {side}.cluster.bootstrap.servers instead"
            for side, client in (("source", "consumer"), ("target", "producer"))
        },
    }

    @property
    def commit_intervals_ms(self) -> tuple[int, int]:
        """The shortest and the longest that a transaction stays open on a backlog."""
        given = self.commit_interval_ms
        return (500, 2000) if given is None else (given, given)

    def rewind_effect(self) -> str:
        return "They are copied again, after what the target holds: its readers get them twice."
