"""The keys of a transfer into Iceberg: the sink's, but for those that route and type records."""

import re
from collections.abc import Mapping, Sequence
from typing import Self

from tailrace.config.connector import Column
from tailrace.config.keys import key
from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, InvalidConfig
from tailrace.targets.iceberg.partitions import Term
from tailrace.targets.iceberg.routing_settings import TABLE_NAME, TABLE_NAME_RULE
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.transfer.direct import DirectSettings
from tailrace.targets.transfer.names import shortened

#: Hive's limit, which is the lowest.
MAX_NAME_BYTES = 128
#: The sink's settings whose work the parser does.
_PARSERS = (
    *("listed", "field_names_table", "pairs", "template", "route_field", "max_tables"),
    *("upsert_mode", "cdc_field", "default_id_columns", "may_replay"),
    *("force_optional", "case_insensitive", "epoch_unit"),
)


class IcebergTransferSettings(DirectSettings, IcebergSettings):  # type: ignore[misc]
    namespace: str = key(
        "target.database",
        "default",
        "The namespace of the tables that are given none.",
        shapes=True,
        pattern=r"^[\w-]+(\.[\w-]+)*$",
    )
    auto_create: bool = key(
        "iceberg.tables.auto-create-enabled", True, "Create missing tables and namespaces."
    )
    evolve: bool = key("iceberg.tables.evolve-schema-enabled", True, "Add missing columns.")

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        given = {name.strip() for name, value in config.items() if value.strip()}
        if refused := [k for name in _PARSERS if (k := cls.model_fields[name].alias) in given]:
            problem = "in a transfer, the parser and table.* give tables their names and keys"
            raise InvalidConfig(dict.fromkeys(map(str, refused), problem))
        return super().parse(config)

    def name_of(self, table: Table) -> str:
        """In lower case, with _ for what a catalog may not take. Raises `Fatal`."""

        def plain(text: str) -> str:
            return shortened(re.sub(r"\W", "_", text.lower()), MAX_NAME_BYTES)

        name = f"{plain(table.namespace) or self.namespace}.{plain(table.name)}"
        if rule := self.name_rule(name) if TABLE_NAME.fullmatch(name) else TABLE_NAME_RULE:
            raise Fatal(f"table {name!r} is not {rule}: set table.name or table.renames")
        return name

    def partition_by(self, table: str) -> list[Term]:
        """A table of bad rows has other columns than the rest."""
        is_fallback = table.endswith(("_unparsed", self.parser_dlq_suffix))
        if is_fallback and f"{table}.partition-by" not in self.per_table:
            return []
        return super().partition_by(table)

    @property
    def upserts(self) -> bool:
        return True

    def may_route_to(self, table: str) -> bool:
        return True

    def routing_problems(self) -> dict[str, str]:
        return {}

    def explain(self) -> Mapping[str, Sequence[str]]:
        return {}

    def check_converters(self, produced: Mapping[Column, str]) -> None:
        """The parser reads bytes, whatever made them."""

    def rewind_effect(self) -> str:
        return "Tables with a key get their changes again, and the others hold their rows twice."
