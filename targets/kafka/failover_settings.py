"""The keys of the checkpoint and heartbeat connectors. As in MirrorMaker 2, each also accepts
the mirror's, so that one config can serve all three."""

from collections.abc import Mapping

from tailrace.config.connector import INTERNAL_PREFIX
from tailrace.config.creation import Count, Patterns, matches
from tailrace.config.keys import Addresses, key
from tailrace.targets.kafka.settings import MirrorSettings
from tailrace.targets.kafka.topic_settings import patterns

_REPLICAS = "Of the topic, if it is new; -1 is the broker's. Default: 3, or all of fewer brokers."


class CheckpointSettings(MirrorSettings):
    groups: Patterns = patterns("groups", ".*", "Names or patterns of the groups to translate.")
    groups_exclude: Patterns = patterns(
        "groups.exclude",
        "console-consumer-.*, connect-.*, __.*",
        "Groups that are left out even if they match.",
        formerly="groups.blacklist",
    )
    refreshes_groups: bool = key("refresh.groups.enabled", True, "Whether to look for new groups.")
    groups_interval: float = key(
        "refresh.groups.interval.seconds", 10, "How often to look, at most. Below 0: never."
    )
    emits: bool = key("emit.checkpoints.enabled", True, "Whether to write checkpoints.")
    emit_interval: float = key("emit.checkpoints.interval.seconds", 60, "Below 0: never.")
    syncs: bool = key(
        "sync.group.offsets.enabled", False, "Whether to commit translated offsets on the target."
    )
    sync_interval: float = key("sync.group.offsets.interval.seconds", 60, "Below 0: never.")
    replicas: Count | None = key("checkpoints.topic.replication.factor", None, _REPLICAS)
    separates_internal: bool = key(
        "replication.policy.internal.topic.separator.enabled",
        True,
        "Whether the checkpoints topic's name has the separator in place of dots.",
    )

    @property
    def checkpoints_topic(self) -> str:
        separator = self.separator if self.separates_internal else "."
        return separator.join((self.source_alias, "checkpoints", "internal"))

    def original_of(self, topic: str) -> str | None:
        """The target's topic of which a topic on the source is, by its name, the copy."""
        original = topic.removeprefix(f"{self.target_alias}{self.separator}")
        is_copy = original != topic and not self.keeps_names
        return original if is_copy and (self.wants(topic) or self.wants(original)) else None

    def wants_group(self, group: str) -> bool:
        is_excluded = INTERNAL_PREFIX in group or matches(self.groups_exclude, group)
        return matches(self.groups, group) and not is_excluded


class HeartbeatSettings(MirrorSettings):
    source: Addresses = key("source.cluster.bootstrap.servers", (), "Heartbeats do not use it.")
    emits: bool = key("emit.heartbeats.enabled", True, "Whether to write heartbeats.")
    emit_interval: float = key("emit.heartbeats.interval.seconds", 1, "Below 0: never.")
    replicas: Count | None = key("heartbeats.topic.replication.factor", None, _REPLICAS)

    def check_transforms(self, config: Mapping[str, str]) -> dict[str, str]:
        idle = (name for name in config if name.partition(".")[0] in ("transforms", "predicates"))
        return dict.fromkeys(idle, "heartbeats are written as they are")
