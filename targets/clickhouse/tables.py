"""Creating tables and columns, and finding how an existing table treats a key's rows."""

import re
from dataclasses import dataclass

from tailrace.core.changes import Table
from tailrace.core.errors import Fatal, require_format
from tailrace.targets.clickhouse.server import Server, literal, quoted
from tailrace.targets.clickhouse.types import holder_of, new_type
from tailrace.targets.transfer.holding import Holder
from tailrace.targets.transfer.names import shortened

VERSION, DELETED = "__tailrace_version", "__tailrace_deleted"
#: A hash of the partition that last changed a row, and the place of that change in it.
SOURCE, POSITION = "__tailrace_source", "__tailrace_position"
YANDEX_VERSION, YANDEX_DELETED = "__data_transfer_commit_time", "__data_transfer_delete_time"

TABLE_FORMAT = 1
#: By default a server acknowledges rows that a loss of power would take.
DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1"
#: A table's name becomes a file's, where a byte may take three.
_NAME_BYTES = 200
_ENGINE = re.compile(r"(Replicated|Shared)?(Replacing)?MergeTree")
_LAST_WINS = re.compile(r"ReplacingMergeTree(\(\))? ")
_COMMENT = re.compile(r"tailrace (\d+): (.*)", re.DOTALL)
_QUOTED = r"`(?:\\.|[^`\\])*`|'(?:\\.|[^'\\])*'"


@dataclass(frozen=True, slots=True)
class Stored:
    name: str
    holders: dict[str, Holder]
    #: The columns of the version and of deletion. None if the table cannot replace a row.
    versioning: tuple[str, str] | None
    #: With no versions, a later row of a key replaces an earlier one.
    last_wins: bool
    #: The columns that the table sorts or partitions by, and that are not in the records' key.
    extra_key: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Found:
    engine: str
    definition: str
    comment: str
    sorting_key: str
    types: dict[str, str]
    sorted_by: list[str]
    partitioned_by: list[str]
    computed: list[str]

    def holders(self, days: tuple[int, int]) -> dict[str, Holder]:
        return {
            column: holder
            for column, kind in self.types.items()
            if column not in self.computed and (holder := holder_of(kind, days))
        }


async def prepare(server: Server, table: Table, days: tuple[int, int]) -> Stored:
    name = await name_of(server, table)
    if (found := await find(server, name)) is None:
        await server.run(_creation(name, table))
        found = await find(server, name)
    if found is None:
        raise Fatal(f"target.user cannot see the table {name}: it needs the right SELECT")
    _check(name, table, found)
    versioning = versioning_of(found)
    wanted = {field.name: new_type(field.with_nullable(True)) for field in table.schema}
    if versioning:
        wanted |= {SOURCE: "UInt64", POSITION: "Int64"}
    if missing := [column for column in wanted if column not in found.types]:
        additions = (f"ADD COLUMN IF NOT EXISTS {quoted(c)} {wanted[c]}" for c in missing)
        await server.run(f"ALTER TABLE {quoted(name)} {', '.join(additions)}")
        found = await find(server, name) or found
    holders = found.holders(days)
    for column in wanted.keys() - holders.keys():
        kind = "is computed" if column in found.computed else f"has the type {found.types[column]}"
        raise Fatal(f"The column {column} of {name} {kind}, and cannot be written")
    placing = dict.fromkeys(found.sorted_by + found.partitioned_by)
    extra_key = tuple(c for c in placing if c not in table.key and c in holders)
    last_wins = not extra_key and bool(_LAST_WINS.match(found.definition))
    return Stored(name, holders, versioning, last_wins, extra_key)


async def name_of(server: Server, table: Table) -> str:
    """Yandex's transfer has `_` for `-` and `.`, and leaves the namespace out."""
    full, bare = (re.sub("[-.]", "_", name) for name in (str(table), table.name))
    if full != bare and (found := await find(server, bare)) and YANDEX_VERSION in found.types:
        return bare
    return shortened(full, _NAME_BYTES if full.isascii() else _NAME_BYTES // 3)


def _creation(name: str, table: Table) -> str:
    columns = [f"{quoted(field.name)} {new_type(field)}" for field in table.schema]
    engine = "MergeTree"
    if not table.appends:
        columns += [
            f"{VERSION} UInt64",
            f"{DELETED} UInt8",
            f"{SOURCE} UInt64",
            f"{POSITION} Int64",
        ]
        engine = f"ReplacingMergeTree({VERSION}, {DELETED})"
    return (
        f"CREATE TABLE IF NOT EXISTS {quoted(name)} ({', '.join(columns)}) ENGINE = {engine} "
        f"ORDER BY ({', '.join(map(quoted, table.key))}) SETTINGS allow_nullable_key = 1, "
        f"{DURABLE} "
        f"COMMENT {literal(f'tailrace {TABLE_FORMAT}: {table}')}"
    )


def _check(name: str, table: Table, found: Found) -> None:
    if not _ENGINE.fullmatch(found.engine):
        raise Fatal(f"The table {name} is a {found.engine}, not a MergeTree or ReplacingMergeTree")
    if ours := _COMMENT.fullmatch(found.comment):
        require_format(f"The table {name}", int(ours[1]), TABLE_FORMAT)
        if ours[2] != str(table):
            raise Fatal(f"The tables {ours[2]} and {table} would both be {name} in ClickHouse")
    if "Replacing" not in found.engine:
        return
    # An expression, as toDate(at), may give two keys one value.
    terms = _terms(found.sorting_key)
    if lacking := [column for column in table.key if not terms & {column, quoted(column)}]:
        raise Fatal(
            f"The table {name} would merge different rows: its key, {found.sorting_key}, "
            f"lacks {', '.join(lacking)}"
        )
    if not table.appends and (computed := set(found.sorted_by) & set(found.computed)):
        raise Fatal(
            f"The table {name} would keep old rows beside their updates: its key has the computed "
            f"column {min(computed)}"
        )


def _terms(sorting_key: str) -> set[str]:
    """What stands between its commas, outside any brackets."""
    terms, depth = [""], 0
    for token in re.findall(f"{_QUOTED}|.", sorting_key):
        depth += (token in "([") - (token in ")]")
        if token == "," and not depth:
            terms.append("")
        else:
            terms[-1] += token
    return {term.strip("( )").removesuffix(" DESC") for term in terms}


def versioning_of(found: Found) -> tuple[str, str] | None:
    arguments = found.definition.partition(" ORDER BY ")[0]
    for version, deleted in ((VERSION, DELETED), (YANDEX_VERSION, YANDEX_DELETED)):
        if "Replacing" in found.engine and version in arguments and deleted in found.types:
            return version, deleted
    return None


async def find(server: Server, name: str) -> Found | None:
    here = "WHERE database = currentDatabase()"
    tables = await server.select(
        "SELECT engine, engine_full, comment, sorting_key "
        f"FROM system.tables {here} AND name = {literal(name)}"
    )
    if not len(tables):
        return None
    columns = await server.select(
        "SELECT name, type, is_in_sorting_key, is_in_partition_key, "
        "default_kind IN ('MATERIALIZED', 'ALIAS') "
        f"FROM system.columns {here} AND table = {literal(name)} ORDER BY position"
    )
    rows = list(zip(*columns.to_pydict().values(), strict=True))
    engine, definition, comment, sorting_key = (c[0].as_py().decode() for c in tables.columns)
    return Found(
        engine,
        definition,
        comment,
        sorting_key,
        {column.decode(): kind.decode() for column, kind, *_ in rows},
        *([row[0].decode() for row in rows if row[flag]] for flag in (2, 3, 4)),
    )
