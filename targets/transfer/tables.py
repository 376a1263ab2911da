"""The keys that name a transfer's tables."""

from string import Template
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from tailrace.config.keys import Settings, key


def _check_template(text: str) -> str:
    template = Template(text)
    if not template.is_valid() or set(template.get_identifiers()) - {"namespace", "table"}:
        raise ValueError("may hold ${table} and ${namespace}; write $$ for a dollar sign")
    return text


def _pairs(text: str) -> dict[str, str]:
    pairs = [[*map(str.strip, item.split(":"))] for item in text.split(",") if item.strip()]
    if any(len(pair) != 2 or not all(pair) for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise ValueError("must be old:new,old:new... with no table twice")
    return dict(pairs)


Name = Annotated[str, AfterValidator(_check_template)]


class TableSettings(Settings):
    table_name: Name = key(
        "table.name",
        "${table}",
        "Each table's name. ${table} and ${namespace} are those that the parser gives.",
        shapes=True,
    )
    table_namespace: Name = key(
        "table.namespace",
        "${namespace}",
        "Its schema or database, likewise. If it is empty, the target's default.",
        shapes=True,
    )
    table_renames: Annotated[dict[str, str], BeforeValidator(_pairs)] = key(
        "table.renames",
        {},
        "Exceptions to those two, as old:new,old:new. Each is a name or namespace.name.",
        shapes=True,
    )
    table_limit: int = key("table.limit", 1000, "The most tables that a task writes to.", ge=1)

    def table_for(self, namespace: str, name: str) -> tuple[str, str]:
        """The namespace and name in the target, for those that a parser gives."""
        given = {"namespace": namespace, "table": name}
        usual = Template(self.table_namespace).substitute(given)
        if new := self.table_renames.get(f"{namespace}.{name}") or self.table_renames.get(name):
            own, _, name = new.rpartition(".")
            return own or usual, name
        return usual, Template(self.table_name).substitute(given)
