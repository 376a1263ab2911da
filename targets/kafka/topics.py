"""Making copies ready for their sources, and keeping their configs in step."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass

from tailrace.config.creation import NewTopic
from tailrace.core.compute import compute
from tailrace.targets.kafka.topic_settings import TopicSettings
from tailrace.wire.cluster import Cluster
from tailrace.wire.topics import (
    Config,
    Failures,
    Origin,
    Shape,
    alter_configs,
    create_topics,
    describe_configs,
    grow_topics,
)

Configs = Mapping[str, Config]
#: With a lower value, a topic keeps or accepts less. Below 0, there is no limit.
_LIMITS = (
    "retention.ms",
    "retention.bytes",
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "max.message.bytes",
)
_POLICY, _TIERING = "cleanup.policy", "remote.storage.enable"
_GUARDED = (*_LIMITS, _POLICY, _TIERING)


@dataclass(frozen=True)
class Copies:
    """Topics go by their source's name throughout. No copy is ever shrunk or deleted."""

    settings: TopicSettings
    uses_creation_rules: bool
    source: Cluster
    target: Cluster

    async def create(self, partitions: Mapping[str, int], dry_run: bool = False) -> Failures:
        """With their configs from the start: compacted records must not meet retention."""
        sources, failures = await describe_configs(self.source, partitions, writable=True)

        def shapes() -> dict[str, Shape]:
            return {name: self._shape(name, partitions[name], sources[name]) for name in sources}

        by_copy = {self._copy(name): shape for name, shape in (await compute(shapes)).items()}
        refused = await create_topics(self.target, by_copy, dry_run=dry_run)
        return failures | self._by_source(sources, refused)

    async def grow(self, partitions: Mapping[str, int]) -> Failures:
        by_copy = {self._copy(name): count for name, count in partitions.items()}
        return self._by_source(partitions, await grow_topics(self.target, by_copy))

    async def sync_configs(self, names: Mapping[str, str]) -> list[str]:
        """Takes the copy of each topic, and returns what was left undone."""
        (sources, unread), (copies, unseen) = await asyncio.gather(
            describe_configs(self.source, names, writable=True),
            describe_configs(self.target, names.values(), writable=True),
        )
        changes: dict[str, dict[str, str | None]] = {}
        withheld = []

        def compare() -> None:
            for name, copy in names.items():
                if name not in sources or copy not in copies:
                    continue
                for key, value in self._differences(copy, sources[name], copies[copy]).items():
                    now, theirs = copies[copy][key].value, sources[name][key].value
                    if self.settings.asks_for_config_sync or key not in _GUARDED:
                        changes.setdefault(copy, {})[key] = value
                    elif now == theirs:
                        continue
                    elif _keeps_more(key, sources[name], copies[copy]):
                        # Spelt out, since the target's default may be lower than the source's.
                        changes.setdefault(copy, {})[key] = theirs
                    else:
                        withheld.append(
                            f"topic {copy} keeps {key}={now}, since following its source could"
                            " lose records: set sync.topic.configs.enabled=true to follow it"
                        )

        await compute(compare)
        refused = await alter_configs(self.target, changes)
        return [*map(str, (*unread.values(), *unseen.values(), *refused.values())), *withheld]

    def _copy(self, name: str) -> str:
        return self.settings.target_topic(name)

    def _by_source(self, names: Mapping[str, object], failures: Failures) -> Failures:
        return {name: failures[copy] for name in names if (copy := self._copy(name)) in failures}

    def _rule(self, copy: str) -> NewTopic:
        has_rules = self.uses_creation_rules and self.settings.creation_keys
        return self.settings.new_topic(copy) if has_rules else NewTopic()

    def _shape(self, name: str, partitions: int, source: Configs) -> Shape:
        rule = self._rule(self._copy(name))
        configs = {key: value for key, value in self._wanted(source).items() if value is not None}
        return Shape(
            max(partitions, rule.partitions or 0),
            rule.replicas or self.settings.replication_factor,
            {**configs, **rule.configs},
        )

    def _wanted(self, source: Configs) -> dict[str, str | None]:
        """What a copy takes from its source. None stands for the target's default."""
        takes_defaults = self.settings.defaults_from == "source"
        return {
            key: value if takes_defaults or origin != Origin.BUILT_IN else None
            for key, (value, origin) in source.items()
            if origin != Origin.BROKER_FILE and self.settings.copies_config(key)
        }

    def _differences(self, name: str, source: Configs, copy: Configs) -> dict[str, str | None]:
        """A config that the target does not know would make it refuse the others too."""
        ruled = self._rule(name).configs
        return {
            key: value
            for key, value in self._wanted(source).items()
            if key in copy
            and key not in ruled
            and (copy[key].origin == Origin.TOPIC if value is None else copy[key].value != value)
        }


def _keeps_more(key: str, source: Configs, copy: Configs) -> bool:
    """Whether the source's value for a guarded key, which differs, is the safer one."""
    if key == _TIERING:
        return source[key].value == "true"
    if key != _POLICY:
        return _limit(source, key) >= _limit(copy, key)
    # Retention would take the last value of each key. A copy that keeps more is someone's archive.
    kept = _limit(copy, "retention.ms")
    is_no_archive = kept < math.inf and kept <= _limit(source, "retention.ms")
    return source[key].value == "compact" and ("compact" in copy[key].value or is_no_archive)


def _limit(configs: Configs, key: str) -> float:
    value = int(configs[key].value) if key in configs else -1
    return math.inf if value < 0 else value
