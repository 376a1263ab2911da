"""The mirror's keys, which are MirrorMaker 2's, and the topic names that follow from them."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator

from tailrace.config.client_keys import OffsetReset, section
from tailrace.config.connector import INTERNAL_PREFIX, ConnectorSettings
from tailrace.config.creation import Patterns, TopicCreation, matches
from tailrace.config.keys import REQUIRED, Addresses, AnyCase, Names, key
from tailrace.targets.kafka.pipeline_settings import MirrorPipeline
from tailrace.targets.kafka.takeover_settings import TakeoverSettings

Policy = Annotated[
    Literal["DefaultReplicationPolicy", "IdentityReplicationPolicy"],
    BeforeValidator(lambda name: name.removeprefix("org.apache.kafka.connect.mirror.")),
]
RESOLVED = "tailrace.resolved"
_NAME_PART = r"^[a-zA-Z0-9._-]+$"
_UNSYNCED_CONFIGS = (
    r"follower\.replication\.throttled\.replicas, leader\.replication\.throttled\.replicas,"
    r" message\.timestamp\.difference\.max\.ms, message\.timestamp\.type,"
    r" message\.timestamp\.(before|after)\.max\.ms,"
    r" unclean\.leader\.election\.enable, min\.insync\.replicas"
)


def patterns(name: str, default: str, doc: str, formerly: str | None = None) -> Patterns:
    return key(name, default, doc, formerly=formerly, validate_default=True)


class MirrorSettings(ConnectorSettings, TopicCreation, TakeoverSettings, MirrorPipeline):
    source_alias: str = key(
        "source.cluster.alias", REQUIRED, "The prefix of target topics.", pattern=_NAME_PART
    )
    target_alias: str = key(
        "target.cluster.alias", "target", "Topics that came from this alias are not sent back."
    )
    source: Addresses = key("source.cluster.bootstrap.servers", REQUIRED, "The cluster to read.")
    target: Addresses | None = key(
        "target.cluster.bootstrap.servers", None, "The cluster to write. Default: the worker's."
    )
    producer_target: Addresses | None = key(
        "producer.override.bootstrap.servers", None, "Overrides target.cluster.bootstrap.servers."
    )
    enabled: bool = key("enabled", True, "With false, nothing is copied.")
    topics: Patterns = patterns("topics", ".*", "Names or patterns of the topics to copy.")
    topics_exclude: Patterns = patterns(
        "topics.exclude",
        r".*[\-\.]internal, .*\.replica, __.*",
        "Topics that are not copied even if they match.",
        formerly="topics.blacklist",
    )
    configs_exclude: Patterns = patterns(
        "config.properties.exclude",
        _UNSYNCED_CONFIGS,
        "Topic configs that a new target topic does not take from its source.",
        formerly="config.properties.blacklist",
    )
    policy: Policy = key(
        "replication.policy.class",
        "DefaultReplicationPolicy",
        "DefaultReplicationPolicy prefixes the alias; IdentityReplicationPolicy keeps names.",
    )
    separator: str = key(
        "replication.policy.separator", ".", "Joins alias and topic.", pattern=_NAME_PART
    )
    replication_factor: int = key(
        "replication.factor", 2, "Of new target topics; -1 is the broker's.", ge=-1, le=32767
    )
    refresh_enabled: bool = key(
        "refresh.topics.enabled", True, "Whether to look for new topics and partitions."
    )
    refresh_interval: float = key(
        "refresh.topics.interval.seconds", 10, "How often to look. Below 0: never."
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
    resolved: Names = key(
        RESOLVED, (), "The tokens of faults that may be passed. `tailrace resolve` supplies them."
    )
    commit_interval_ms: int = key(
        "tailrace.commit.interval.ms",
        500,
        "The longest that a transaction stays open. With no backlog, it commits sooner.",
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
            ("sync.topic.configs.*", "use.defaults.from", "use.incremental.alter.configs"),
            "topic configs are copied when a target topic is created, and not synced later",
        ),
        "sync.topic.acls.*": "ACLs are not copied",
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
    def keeps_names(self) -> bool:
        return self.policy == "IdentityReplicationPolicy"

    def target_topic(self, topic: str) -> str:
        return self.routed(self.policy_topic(topic))

    def policy_topic(self, topic: str) -> str:
        """The name that the replication policy gives, which is the one that transforms see."""
        if self.keeps_names and not topic.endswith("heartbeats"):
            return topic
        return f"{self.source_alias}{self.separator}{topic}"

    def wants(self, topic: str) -> bool:
        return self.enabled and matches(self.topics, topic)

    def why_skipped(self, topic: str) -> str | None:
        """The rule that holds back a topic even if `topics` matches it."""
        suffixes = (".internal", "-internal", f"{self.separator}internal")
        if topic.startswith(("__", ".")) or topic.endswith(suffixes):
            return "its name marks it as internal"
        if INTERNAL_PREFIX in self.target_topic(topic):
            return "it or its copy is named as one of Tailrace's own topics"
        if matches(self.topics_exclude, topic):
            return "topics.exclude matches it"
        if not self.keeps_names and self.target_alias in topic.split(self.separator)[:-1]:
            return f"it came from {self.target_alias}, and would go round in a loop"
        return None

    def copies_config(self, name: str) -> bool:
        return not matches(self.configs_exclude, name)
