"""The keys that choose a mirror's topics, name their copies, and keep those in step."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import BeforeValidator

from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.config.creation import Patterns, TopicCreation, matches
from tailrace.config.keys import REQUIRED, AnyCase, key
from tailrace.targets.kafka.pipeline_settings import MirrorPipeline

_PolicyName = Literal["DefaultReplicationPolicy", "IdentityReplicationPolicy"]
_VENDORS_IDENTITIES = (
    "io.strimzi.kafka.connect.mirror.IdentityReplicationPolicy",
    "com.amazonaws.kafka.samples.CustomMM2ReplicationPolicy",
)
HEARTBEATS = "heartbeats"
#: The one reason for skipping a topic that MirrorMaker 2 has had and dropped.
LOOKS_INTERNAL = "its name marks it as internal: to copy it, add its name or .*internal to topics"
_NAME_PART = r"^[a-zA-Z0-9._-]+$"
_UNSYNCED_CONFIGS = (
    r"follower\.replication\.throttled\.replicas, leader\.replication\.throttled\.replicas,"
    r" message\.timestamp\.difference\.max\.ms, message\.timestamp\.type,"
    r" message\.timestamp\.(before|after)\.max\.ms,"
    r" unclean\.leader\.election\.enable, min\.insync\.replicas"
)


def _policy_name(name: str) -> str:
    if name in _VENDORS_IDENTITIES:
        return "IdentityReplicationPolicy"
    if (short := name.removeprefix("org.apache.kafka.connect.mirror.")) in get_args(_PolicyName):
        return short
    raise ValueError(
        "should be DefaultReplicationPolicy or IdentityReplicationPolicy. Other Java classes"
        " cannot run here: rename topics with a RegexRouter transform"
    )


Policy = Annotated[_PolicyName, BeforeValidator(_policy_name)]


def patterns(name: str, default: str, doc: str, formerly: str | None = None) -> Patterns:
    return key(name, default, doc, formerly=formerly, validate_default=True)


class TopicSettings(TopicCreation, MirrorPipeline):
    source_alias: str = key(
        "source.cluster.alias", REQUIRED, "The prefix of target topics.", pattern=_NAME_PART
    )
    target_alias: str = key(
        "target.cluster.alias", "target", "Topics that came from this alias are not sent back."
    )
    enabled: bool = key("enabled", True, "With false, nothing is copied.")
    topics: Patterns = patterns("topics", ".*", "Names or patterns of the topics to copy.")
    topics_exclude: Patterns = patterns(
        "topics.exclude",
        r"mm2.*\.internal, .*\.replica, __.*",
        "Topics that are not copied even if they match.",
        formerly="topics.blacklist",
    )
    copies_heartbeats: bool = key(
        "heartbeats.replication.enabled",
        True,
        "Whether heartbeats topics are copied even if the filters leave them out.",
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
    configs_exclude: Patterns = patterns(
        "config.properties.exclude",
        _UNSYNCED_CONFIGS,
        "Topic configs that a copy does not take from its source, when it is made or later.",
        formerly="config.properties.blacklist",
    )
    defaults_from: Annotated[Literal["source", "target"], AnyCase] = key(
        "use.defaults.from", "target", "Whose default a copy has where its source sets no value."
    )
    syncs_configs: bool = key(
        "sync.topic.configs.enabled",
        True,
        "Whether copies follow their sources' configs. Unless this key or the interval is set,"
        " no copy is made to keep or accept less.",
    )
    configs_interval: float = key("sync.topic.configs.interval.seconds", 600, "Below 0: never.")
    syncs_acls: bool = key(
        "sync.topic.acls.enabled", True, "Whether copies get their sources' ACLs, less writing."
    )
    acls_interval: float = key("sync.topic.acls.interval.seconds", 600, "Below 0: never.")

    inert: ClassVar[Mapping[str, str]] = {
        "use.incremental.alter.configs": "configs are always changed one by one"
    }

    @property
    def keeps_names(self) -> bool:
        return self.policy == "IdentityReplicationPolicy"

    @property
    def asks_for_config_sync(self) -> bool:
        return bool({"syncs_configs", "configs_interval"} & self.model_fields_set)

    @property
    def asks_for_acl_sync(self) -> bool:
        return bool({"syncs_acls", "acls_interval"} & self.model_fields_set)

    @cached_property
    def listed(self) -> dict[str, None]:
        """The entries of `topics` that are plain names, in their order."""
        names = (pattern.pattern.replace(r"\.", ".") for pattern in self.topics)
        return dict.fromkeys(name for name in names if re.fullmatch(_NAME_PART, name))

    def target_topic(self, topic: str) -> str:
        return self.routed(self.policy_topic(topic))

    def policy_topic(self, topic: str) -> str:
        """The name that the replication policy gives, which is the one that transforms see."""
        if self.keeps_names and not topic.endswith(HEARTBEATS):
            return topic
        return f"{self.source_alias}{self.separator}{topic}"

    def wants(self, topic: str) -> bool:
        return self.enabled and (self.is_extra(topic) or matches(self.topics, topic))

    def is_extra(self, topic: str) -> bool:
        """Whether it is a heartbeats topic, which is copied though the filters leave it out."""
        return (
            self.copies_heartbeats
            and topic.rpartition(self.separator)[2] == HEARTBEATS
            and (matches(self.topics_exclude, topic) or not matches(self.topics, topic))
        )

    def is_shared(self, topic: str) -> bool:
        """Whether it is heartbeats that every mirror of the source copies, with no harm done."""
        return self.is_extra(topic) or (topic == HEARTBEATS and topic not in self.listed)

    def is_unasked(self, topic: str) -> bool:
        """Whether it is copied by default alone, so that its troubles are not for status."""
        return self.is_extra(topic) and "copies_heartbeats" not in self.model_fields_set

    def why_skipped(self, topic: str) -> str | None:
        """The rule that holds back a topic even if it is wanted."""
        if topic.startswith(("__", ".")) or self._is_mirrormakers(topic):
            return "its name marks it as Kafka's or MirrorMaker's own"
        if INTERNAL_PREFIX in self.target_topic(topic):
            return "it or its copy is named as one of Tailrace's own topics"
        if matches(self.topics_exclude, topic) and not self.is_extra(topic):
            return "topics.exclude matches it"
        is_prefixed = self.policy_topic(topic) != topic
        if is_prefixed and self.target_alias in topic.split(self.separator)[:-1]:
            return f"it came from {self.target_alias}, and would go round in a loop"
        if topic.endswith((".internal", "-internal", f"{self.separator}internal")):
            explicit = tuple(each for each in self.topics if each.pattern.endswith("internal"))
            return None if matches(explicit, topic) else LOOKS_INTERNAL
        return None

    def copies_config(self, name: str) -> bool:
        return not matches(self.configs_exclude, name)

    def _is_mirrormakers(self, topic: str) -> bool:
        """Some of its topics have dots whatever the separator is."""
        return any(
            topic.endswith(f"{mark}checkpoints{mark}internal")
            or (topic.startswith("mm2") and topic.endswith(f"{mark}internal"))
            for mark in (".", self.separator)
        )
