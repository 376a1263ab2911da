"""The keys that say which tables a record goes to."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator

from tailrace.config.keys import CommaSeparated, Settings, key

#: A name becomes part of a path, so it has no slash and no empty or `..` part.
TABLE_NAME = re.compile(r"(?=.{3,255}\Z)[\w-]+(\.[\w-]+)+")
TABLE_NAME_RULE = "namespace.table, in letters, digits, _ and -, of 255 characters at most"
LIST_KEY, DYNAMIC_KEY = "iceberg.tables", "iceberg.tables.dynamic-enabled"
PAIRS_KEY, TEMPLATE_KEY = "tailrace.iceberg.topic.tables", "tailrace.iceberg.table.template"
FIELD_KEY = "iceberg.tables.route-field"
MAX_TABLES_KEY = "tailrace.iceberg.max.tables"
TOPIC, ROUTE = "{topic}", "{route}"
MAX_LINES_SHOWN = 100


def check_table(name: str) -> str:
    if not TABLE_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not {TABLE_NAME_RULE}")
    return name


def _check_pair(pair: str) -> str:
    topic, colon, table = map(str.strip, pair.partition(":"))
    if not colon or not re.fullmatch(r"[\w.-]+", topic):
        raise ValueError(f"{pair!r} is not topic:namespace.table")
    return f"{topic}:{check_table(table)}"


def _check_template(template: str) -> str:
    plain = template.replace(TOPIC, "t").replace(ROUTE, "r")
    if plain == template or not TABLE_NAME.fullmatch(plain):
        raise ValueError(f"should be namespace.table with {TOPIC} or {ROUTE} in it")
    return template


class RoutingSettings(Settings):
    listed: Annotated[tuple[Annotated[str, AfterValidator(check_table)], ...], CommaSeparated] = (
        key(LIST_KEY, (), "The tables to write, as namespace.table.", shapes=True)
    )
    field_names_table: bool = key(
        DYNAMIC_KEY,
        False,
        "The route field, in lower case, names each record's table.",
        shapes=True,
    )
    pairs: Annotated[tuple[Annotated[str, AfterValidator(_check_pair)], ...], CommaSeparated] = key(
        PAIRS_KEY, (), "Each topic's table, as a list of topic:namespace.table.", shapes=True
    )
    template: Annotated[str, AfterValidator(_check_template)] | None = key(
        TEMPLATE_KEY,
        None,
        f"Each record's table, such as landing.{TOPIC}. {ROUTE} is the route field.",
        shapes=True,
    )
    route_field: str | None = key(FIELD_KEY, None, "A dotted path into the value.", shapes=True)
    per_table: dict[str, str] = key(
        "iceberg.table.*",
        {},
        "For one table: <name>.route-regex, .commit-branch, .partition-by or .id-columns.",
        shapes=True,
    )
    max_tables: int = key(
        MAX_TABLES_KEY,
        1000,
        "A route field or a template creates no table in a catalog that has this many.",
        ge=1,
    )

    @property
    def tables(self) -> tuple[str, ...]:
        """Those that the config names."""
        return tuple(dict.fromkeys(self.listed or (pair.partition(":")[2] for pair in self.pairs)))

    @property
    def dynamic(self) -> bool:
        """Whether records name their tables."""
        return self.field_names_table or bool(self.template)

    @property
    def routes_by_topic(self) -> bool:
        return bool(self.pairs) or TOPIC in (self.template or "")

    def name_rule(self, table: str) -> str | None:
        """The catalog's own rule that a table's name breaks, if there is one."""
        return None

    def route_regex(self, table: str) -> str | None:
        return self.per_table.get(f"{table}.route-regex")

    def tables_for(self, topic: str, value: str | None) -> tuple[str, ...]:
        """By a record's topic and its route field. Raises `ValueError`, which quotes neither."""
        field = f"its route field, {self.route_field},"
        if self.route_field and value is None:
            raise ValueError(f"{field} is missing or null")
        if self.dynamic:
            name = (self.template or ROUTE).replace(TOPIC, re.sub(r"\W", "_", topic).lower())
            name = name.replace(ROUTE, (value or "").lower())
            if rule := self.name_rule(name) if TABLE_NAME.fullmatch(name) else TABLE_NAME_RULE:
                subject = f"the name that {TEMPLATE_KEY} gives it" if self.template else field
                raise ValueError(f"{subject} is not {rule}")
            return (name,)
        if self.pairs:
            tables = [pair.partition(":")[2] for pair in self.pairs if pair.startswith(f"{topic}:")]
            problem = f"its topic has no table in {PAIRS_KEY}"
        else:
            tables = [table for table in self.tables if self._matches(table, value)]
            problem = f"{field} matches no table's route-regex"
        if not tables:
            raise ValueError(problem)
        return tuple(dict.fromkeys(tables))

    def _matches(self, table: str, value: str | None) -> bool:
        regex = self.route_regex(table)
        return value is None or bool(regex and re.fullmatch(regex, value))

    def may_route_to(self, table: str) -> bool:
        if not self.dynamic:
            return table in self.tables
        pattern = re.escape(self.template or ROUTE)
        for slot in (TOPIC, ROUTE):
            pattern = pattern.replace(re.escape(slot), "[^A-Z]+")
        return bool(re.fullmatch(pattern, table))

    def routing_problems(self) -> dict[str, str]:
        if sum(map(bool, (self.listed, self.field_names_table, self.pairs, self.template))) != 1:
            others = f"{DYNAMIC_KEY}, {PAIRS_KEY} and {TEMPLATE_KEY}"
            return {LIST_KEY: f"set exactly one of this, {others}"}
        for table in self.tables:
            if rule := self.name_rule(table):
                return {PAIRS_KEY if self.pairs else LIST_KEY: f"{table} is not {rule}"}
        if self.template and (rule := self.name_rule(re.sub("[{}]", "", self.template))):
            return {TEMPLATE_KEY: f"should give {rule}"}
        has_regex = any(self.route_regex(table) for table in self.tables)
        if self.pairs and (has_regex or self.route_field):
            return {PAIRS_KEY: "routes by topic alone: remove the route-field and route-regex keys"}
        needs_field = self.field_names_table or has_regex or ROUTE in (self.template or "")
        if needs_field and not self.route_field:
            return {FIELD_KEY: f"is required by dynamic routing, by route-regex and by {ROUTE}"}
        if self.route_field and not needs_field:
            if self.template:
                return {FIELD_KEY: f"{TEMPLATE_KEY} has no {ROUTE} to put it in"}
            return {FIELD_KEY: "no table has an iceberg.table.<name>.route-regex to match it"}
        return {}

    def mapping(self, topics: Sequence[str]) -> tuple[str, list[str]]:
        """The key that routes, and what goes where, in words. `topics` are those known to come."""
        field, limit = self.route_field, f"up to {self.max_tables} tables in the catalog"
        if self.pairs or (self.template and topics and not field):
            name = PAIRS_KEY if self.pairs else TEMPLATE_KEY
            paired = (pair.partition(":")[0] for pair in self.pairs)
            lines = [self._line(topic) for topic in dict.fromkeys((*topics, *paired))]
        elif self.dynamic:
            name = TEMPLATE_KEY if self.template else FIELD_KEY
            table = (self.template or ROUTE).replace(ROUTE, f"<{field}>").replace(TOPIC, "<topic>")
            lines = [f"each record -> {table}, {limit}"]
        elif field:
            name, regexes = LIST_KEY, {table: self.route_regex(table) for table in self.tables}
            lines = [
                f"{field} matches {regex} -> {table}" if regex else f"no record -> {table}"
                for table, regex in regexes.items()
            ]
        else:
            name, lines = LIST_KEY, [f"every record -> {table}" for table in self.tables]
            if len(lines) > 1 and len(topics) != 1:
                lines[-1] += f" (for one table per topic, use {PAIRS_KEY})"
        if len(lines) > MAX_LINES_SHOWN:
            lines[MAX_LINES_SHOWN:] = [f"and {len(lines) - MAX_LINES_SHOWN} more"]
        return name, lines

    def _line(self, topic: str) -> str:
        try:
            return f"topic {topic} -> {', '.join(self.tables_for(topic, None))}"
        except ValueError as error:
            return f"topic {topic} -> no table, so each record is bad: {error}"
