"""`topic.creation.*`: how a source connector makes the topics that it writes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from tailrace.config.keys import CommaSeparated, Names, Regex, Settings, key
from tailrace.core.errors import InvalidConfig

PREFIX, DEFAULT = "topic.creation.", "default"

Patterns = Annotated[tuple[Regex, ...], CommaSeparated]


def _check_count(count: int) -> int:
    if count != -1 and not 0 < count < 2**15:
        raise ValueError("should be from 1 to 32767, or -1 for the broker's default")
    return count


Count = Annotated[int, AfterValidator(_check_count)]


@dataclass(frozen=True)
class NewTopic:
    """What the config says of a topic. None leaves the choice to the connector."""

    partitions: int | None = None
    replicas: int | None = None
    configs: Mapping[str, str] = field(default_factory=dict)


class _Group(Settings):
    include: Patterns = key("include", (), "")
    exclude: Patterns = key("exclude", (), "")
    partitions: Count | None = key("partitions", None, "")
    replicas: Count | None = key("replication.factor", None, "")
    configs: dict[str, str] = key("configs.*", {}, "")

    def takes(self, topic: str) -> bool:
        return matches(self.include, topic) and not matches(self.exclude, topic)


class TopicCreation(Settings):
    creation_groups: Names = key(
        f"{PREFIX}groups", (), "Groups of new topics. The first that matches applies."
    )
    creation_keys: dict[str, str] = key(
        f"{PREFIX}*",
        {},
        "After `default.` or `<group>.`: include, exclude, partitions, replication.factor,"
        " or any topic config.",
    )

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        self._groups()
        return self

    def new_topic(self, name: str) -> NewTopic:
        """As in Connect, a group inherits the default's counts, but not its topic configs."""
        groups = self._groups()
        default = groups.pop(DEFAULT)
        group = next((group for group in groups.values() if group.takes(name)), default)
        return NewTopic(
            group.partitions or default.partitions,
            group.replicas or default.replicas,
            group.configs,
        )

    def creation_notes(self, is_enabled: bool) -> dict[str, str]:
        """Why keys have no effect. `is_enabled` is the worker's topic.creation.enable."""
        if not is_enabled:
            return {PREFIX + name: "topic.creation.enable is false" for name in self.creation_keys}
        unlisted = (name for name in self.creation_keys if not self._owner(name))
        return {PREFIX + name: f"its group is not in {PREFIX}groups" for name in unlisted}

    def _owner(self, name: str) -> str:
        groups = (
            group for group in (*self.creation_groups, DEFAULT) if name.startswith(f"{group}.")
        )
        return max(groups, key=len, default="")

    def _groups(self) -> dict[str, _Group]:
        keys: dict[str, dict[str, str]] = {name: {} for name in (*self.creation_groups, DEFAULT)}
        for name, value in self.creation_keys.items():
            if value and (owner := self._owner(name)):
                keys[owner][name.removeprefix(f"{owner}.")] = value
        return {name: _read_group(name, own) for name, own in keys.items()}


def _read_group(name: str, keys: Mapping[str, str]) -> _Group:
    try:
        return _Group.parse({k if _Group.field_for(k) else f"configs.{k}": keys[k] for k in keys})[
            0
        ]
    except InvalidConfig as error:
        raise InvalidConfig({f"{PREFIX}{name}.{k}": v for k, v in error.problems.items()}) from None


def matches(patterns: tuple[re.Pattern[str], ...], name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in patterns)
