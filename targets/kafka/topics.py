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


@dataclass(frozen=True)
class Copies:
    """Topics go by their source's name throughout. No copy is ever shrunk or deleted."""

    settings: TopicSettings
    uses_creation_rules: bool
    source: Cluster
    target: Cluster

    async def create(self, partitions: Mapping[str, int]) -> Failures:
        """With their configs from the start: compacted records must not meet retention."""
        sources, failures = await describe_configs(self.source, partitions, writable=True)

        def shapes() -> dict[str, Shape]:
            return {name: self._shape(name, partitions[name], sources[name]) for name in sources}

        by_copy = {self._copy(name): shape for name, shape in (await compute(shapes)).items()}
        return failures | self._by_source(sources, await create_topics(self.target, by_copy))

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
                    now = copies[copy][key].value
                    if self.settings.asks_for_config_sync or not _may_lose(key, now, value):
                        changes.setdefault(copy, {})[key] = value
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


def _may_lose(key: str, old: str, new: str | None) -> bool:
    if key not in _LIMITS:
        return key == "cleanup.policy"
    return new is None or 0 <= int(new) < (math.inf if int(old) < 0 else int(old))
