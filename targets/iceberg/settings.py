"""The Iceberg sink's keys, which are those of the Apache Iceberg connector."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, model_validator

from tailrace.config.connector import INTERNAL_PREFIX, Column, Form, SinkSettings
from tailrace.config.keys import AnyCase, key
from tailrace.config.topics import TopicName
from tailrace.core.errors import InvalidConfig
from tailrace.formats.json.scalars import EpochUnit
from tailrace.targets.iceberg.catalogs.settings import CatalogSettings
from tailrace.targets.iceberg.commit_settings import CommitSettings
from tailrace.targets.iceberg.parquet import CODEC_KEY, LEVEL_KEY, WriteOptions
from tailrace.targets.iceberg.partitions import Term, parse_terms
from tailrace.targets.iceberg.routing_settings import RoutingSettings, check_table
from tailrace.targets.iceberg.takeover.settings import TakeoverSettings
from tailrace.targets.iceberg.upkeep.settings import UpkeepSettings
from tailrace.targets.iceberg.upserts.settings import UpsertSettings


def _check_properties(properties: Mapping[str, str]) -> None:
    WriteOptions.of(properties)
    if properties.get("write.format.default", "parquet").lower() != "parquet":
        raise ValueError("write.format.default should be parquet")
    if properties.get("format-version", "2") not in ("1", "2"):
        raise ValueError("format-version should be 1 or 2")


PER_TABLE: Mapping[str, Callable[[str], object]] = {
    "commit-branch": str,
    "id-columns": str,
    "partition-by": parse_terms,
    "route-regex": re.compile,
}


def _check_per_table(name: str, value: str) -> None:
    table, _, option = name.rpartition(".")
    if option not in PER_TABLE:
        nearest = difflib.get_close_matches(option, PER_TABLE, 1, 0)[0]
        raise ValueError(f"unknown key; did you mean iceberg.table.{table}.{nearest}?")
    PER_TABLE[option](value)
    check_table(table)


def _check_control_topic(name: str) -> str:
    if name in ("positions", "offset-map") or name.endswith(("-changelog", "-commands")):
        raise ValueError(f"{INTERNAL_PREFIX}{name} may be one of Tailrace's other topics")
    return name


class IcebergSettings(
    SinkSettings,
    UpsertSettings,
    CommitSettings,
    CatalogSettings,
    RoutingSettings,
    TakeoverSettings,
    UpkeepSettings,
):
    default_branch: str = key(
        "iceberg.tables.default-commit-branch", "main", "The branch to commit to.", shapes=True
    )
    auto_create: bool = key(
        "iceberg.tables.auto-create-enabled", False, "Create missing tables and namespaces."
    )
    default_partition_by: str = key(
        "iceberg.tables.default-partition-by", "", "How new tables are partitioned."
    )
    create_properties: dict[str, str] = key(
        "iceberg.tables.auto-create-props.*", {}, "The properties of new tables."
    )
    write_properties: dict[str, str] = key(
        "iceberg.tables.write-props.*", {}, "Override a table's properties for its data files."
    )
    evolve: bool = key(
        "iceberg.tables.evolve-schema-enabled", False, "Add a column for each new member."
    )
    force_optional: bool = key(
        "iceberg.tables.schema-force-optional",
        False,
        "New columns are optional even where a record's schema requires a value.",
    )
    case_insensitive: bool = key(
        "iceberg.tables.schema-case-insensitive", False, "Match members to columns in any case."
    )
    epoch_unit: Annotated[EpochUnit, AnyCase] = key(
        "tailrace.iceberg.epoch.unit",
        "ms",
        "What a number in a timestamp column counts since 1970.",
        shapes=True,
    )

    control_topic: Annotated[TopicName, AfterValidator(_check_control_topic)] = key(
        "iceberg.control.topic",
        "control-iceberg",
        f"The control topic's name after {INTERNAL_PREFIX}.",
        max_length=249 - len(INTERNAL_PREFIX),
    )
    commit_interval_ms: int = key(
        "iceberg.control.commit.interval-ms", 300_000, "How often to commit.", ge=1
    )
    commit_timeout_ms: int = key(
        "iceberg.control.commit.timeout-ms", 30_000, "How long a commit waits for tasks.", ge=1
    )
    commit_threads: int = key(
        "iceberg.control.commit.threads", 4, "How many tables are committed at once.", ge=1
    )
    connect_group: str | None = key(
        "iceberg.connect.group-id", None, "If set, it must be the connector's group."
    )

    #: So a position that is too early repeats nothing.
    target_keeps_positions: ClassVar[bool] = True
    inert: ClassVar[Mapping[str, str]] = {
        "iceberg.control.group-id-prefix": "the control topic is read with no group",
        "iceberg.control.commit.max-consecutive-failures": "a failing commit is always tried again",
        "iceberg.coordinator.transactional.prefix": "commits need no Kafka transactions",
        "iceberg.coordinator-executor-keep-alive-timeout-ms": "there is no such executor",
    }
    unsupported: ClassVar[Mapping[str, str]] = {
        "iceberg.tables.*-props.*impl": "a config cannot name a class to load",
        "iceberg.tables.*-props.encryption.*": "table encryption is not supported",
    }

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        for name in settings.per_table:
            table = name.rpartition(".")[0]
            if not settings.may_route_to(table):
                notes[f"iceberg.table.{name}"] = f"no record is routed to a table named {table}"
            elif settings.dynamic and name.endswith(".route-regex"):
                notes[f"iceberg.table.{name}"] = "each record names its table"
        return settings, notes | settings.upsert_notes(config)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        problems = self.routing_problems() | self.catalog_problems()
        problems |= self.upsert_problems(self.create_properties)

        def check(name: str, function: Callable[..., object], *values: Any) -> None:
            try:
                function(*values)
            except (ValueError, re.error) as error:
                problems[name] = str(error)

        check("iceberg.tables.default-partition-by", parse_terms, self.default_partition_by)
        for name, value in self.per_table.items():
            check(f"iceberg.table.{name}", _check_per_table, name, value)
        for section, properties in (
            ("auto-create-props", self.create_properties),
            ("write-props", self.write_properties),
        ):
            for name, value in properties.items():
                codec = {CODEC_KEY: properties.get(CODEC_KEY, "zstd")} if name == LEVEL_KEY else {}
                check(f"iceberg.tables.{section}.{name}", _check_properties, {name: value} | codec)
        if self.connect_group not in (None, self.group):
            problems["iceberg.connect.group-id"] = "set consumer.override.group.id to the same"
        if problems:
            raise InvalidConfig(problems)
        return self

    def explain(self) -> Mapping[str, Sequence[str]]:
        return dict([self.mapping(() if self.transforms else self.topics)])

    def rewind_effect(self) -> str:
        if self.upserts:
            return "Their changes are applied again, so rows go back until the sink has caught up."
        return "Their rows are appended again: a table that still has them will hold them twice."

    def replay_problems(self) -> dict[str, str]:
        return self.upsert_replay_problems()

    def branch(self, table: str) -> str:
        return self.per_table.get(f"{table}.commit-branch") or self.default_branch

    def partition_by(self, table: str) -> list[Term]:
        return parse_terms(self.per_table.get(f"{table}.partition-by", self.default_partition_by))

    def id_columns(self, table: str) -> Sequence[str]:
        names = map(str.strip, self.per_table.get(f"{table}.id-columns", "").split(","))
        return [name for name in names if name] or self.default_id_columns

    def columns(self) -> Mapping[Column, str]:
        return {"key": "bytes", "value": "json"} if self.upserts else {"value": "json"}

    def form(self, column: Column) -> Form:
        return "typed"

    def check_converters(self, produced: Mapping[Column, str]) -> None:
        if produced["value"] != "json":
            problem = "the Iceberg sink needs JSON, or values with a schema: use json"
            raise InvalidConfig({"value.converter": problem})
