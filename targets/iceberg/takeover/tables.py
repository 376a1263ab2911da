"""Which of the Java sink's files a table lacks, and adding them as its coordinator would.

Like the coordinator, we skip the events below the marks in the branch's last summary, and write
new marks in the snapshot that adds the files. So whichever of us comes second adds nothing.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import orjson
from pyiceberg.conversions import to_bytes
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot
from pyiceberg.typedef import EMPTY_DICT

from tailrace.core.errors import Fatal, TailraceError, Transient
from tailrace.targets.iceberg.catalogs.base import Catalog, attempting
from tailrace.targets.iceberg.commits import MAX_ATTEMPTS, check_writable
from tailrace.targets.iceberg.manifests import live_files, partition_type
from tailrace.targets.iceberg.protocol import Destination, File, Metrics
from tailrace.targets.iceberg.settings import IcebergSettings
from tailrace.targets.iceberg.snapshots import Change, commit_change, head_of
from tailrace.targets.iceberg.stamps import offsets_key, stored_stamp, summary_of
from tailrace.targets.iceberg.takeover.control import SUMMARY_PREFIX, Event, Marks
from tailrace.targets.iceberg.takeover.events import JavaFile

log = logging.getLogger(__name__)
T = TypeVar("T")

LET_JAVA_FINISH = "Start the Java sink with its input stopped, and stop it after its next commit"


class LastCommit(NamedTuple):
    """A connector's newest commit to any of its tables."""

    timestamp_ms: int
    table: str
    #: The summary's key if the Java sink made it, and None if we did.
    java_key: str | None = None
    marks: Marks = EMPTY_DICT


def last_commit(
    catalog: Catalog, settings: IcebergSettings, groups: Collection[str]
) -> LastCommit | None:
    commits = _of_each_table(catalog, settings, lambda n: _commits(catalog, settings, n, groups))
    return max(reversed([*commits]), key=lambda commit: commit.timestamp_ms, default=None)


def tables_ahead(
    catalog: Catalog, settings: IcebergSettings, floors: Mapping[str, int]
) -> list[str]:
    """Those that have rows beyond these offsets, which are by log and hold for all its eras."""

    def ahead(name: str) -> list[str]:
        with attempting(f"read table {name}"):
            table = catalog.find(name)
        has = stored_stamp(catalog, settings, table, settings.branch(name)).offsets if table else {}
        is_ahead = any(at > floors.get(source.partition("@")[0], at) for source, at in has.items())
        return [name] if is_ahead else []

    return list(_of_each_table(catalog, settings, ahead))


def _of_each_table(
    catalog: Catalog, settings: IcebergSettings, read: Callable[[str], Iterable[T]]
) -> Iterator[T]:
    for name in settings.tables or filter(settings.may_route_to, catalog.table_names()):
        try:
            yield from read(name)
        except TailraceError as error:
            if settings.tables:
                raise
            # A shared catalog has tables that are none of our business.
            log.warning("Connector %s passes over table %s: %s", settings.name, name, error)


def _commits(
    catalog: Catalog, settings: IcebergSettings, name: str, groups: Collection[str]
) -> Iterator[LastCommit]:
    with attempting(f"read table {name}"):
        if (table := catalog.find(name)) is None:
            return
        snapshots = catalog.history(table)
    ours = offsets_key(settings.group, settings.branch(name))
    endings = tuple(f".{group}" for group in groups)
    if ours in table.properties:
        yield LastCommit(0, name)
    for snapshot in snapshots:
        for key in summary_of(snapshot):
            if key == ours:
                yield LastCommit(snapshot.timestamp_ms, name)
            elif key.startswith(SUMMARY_PREFIX) and key.endswith(endings):
                yield LastCommit(snapshot.timestamp_ms, name, key, _marks(name, snapshot, key))


class Lack(NamedTuple):
    #: The files that can safely be added.
    files: Sequence[File] = ()
    #: Why rows may be missing even then, and what to do.
    doubt: str | None = None
    #: What the table says that it has.
    marks: Marks = EMPTY_DICT


class Debt(NamedTuple):
    """The events of one table that the coordinator has not signed off. Every call blocks."""

    table: str
    branch: str
    events: Sequence[Event]
    key: str
    #: Where the control topic ended when the events were read.
    ends: Marks

    def assess(self, catalog: Catalog) -> Lack:
        with attempting(f"read table {self.table}"):
            return self._assess(catalog, catalog.find(self.table))

    def pay(self, catalog: Catalog, stop_at: Callable[[list[str]], None]) -> Sequence[File]:
        """Add the files that the table lacks, and return them. `stop_at` may raise at a doubt."""
        for _ in range(MAX_ATTEMPTS):
            with attempting(f"commit to table {self.table}"), suppress(CommitFailedException):
                table = catalog.find(self.table)
                lack = self._assess(catalog, table)
                stop_at([lack.doubt] if lack.doubt else [])
                if table and lack.files:
                    marks = {str(index): at for index, at in highest(lack.marks, self.ends).items()}
                    summary = {self.key: orjson.dumps(marks).decode()}
                    change = Change(Operation.APPEND, lack.files, summary=summary)
                    commit_change(catalog, table, self.branch, change)
                return lack.files
        raise Transient(f"cannot commit to table {self.table}: other writers keep winning")

    def _assess(self, catalog: Catalog, table: Table | None) -> Lack:
        if table is None:
            return self._doubt("the table is not in the catalog. Restore it")
        ancestry = list(catalog.ancestry(table, head_of(table, self.branch)))
        marked = next((each for each in ancestry if self.key in summary_of(each)), None)
        marks = _marks(self.table, marked, self.key) if marked else {}
        events = [event for event in self.events if event.offset >= marks.get(event.partition, 0)]
        # A commit of these events would still show, unless all that is left of history is newer.
        known_since = 0 if marked or not ancestry else ancestry[-1].timestamp_ms
        lack = self._lack(table, events, known_since) if events else Lack()
        return lack._replace(marks=marks)

    def _lack(self, table: Table, events: Sequence[Event], known_since: int) -> Lack:
        if {event.written.uuid for event in events} - {None, table.metadata.table_uuid}:
            return self._doubt("the table has been replaced since. Restore the old one")
        if any(event.written.delete_files for event in events):
            return self._doubt(f"they include deletes. {LET_JAVA_FINISH}")
        files = {file["file_path"]: file for event in events for file in event.written.data_files}
        # Some releases of the Java sink can store marks that are too low.
        for present in live_files(table, head_of(table, self.branch)):
            files.pop(present.path, None)
        if files and known_since > min(event.timestamp_ms for event in events):
            cause = "the snapshots that would tell whether it has them may have expired"
            return self._doubt(f"{cause}. Look for the rows of {min(files)} in it")
        return self._usable(table, files.values())

    def _usable(self, table: Table, files: Collection[JavaFile]) -> Lack:
        if any(file["file_format"] != "PARQUET" or file["key_metadata"] for file in files):
            return self._doubt(f"they are not plain Parquet. {LET_JAVA_FINISH}")
        check_writable(table, Destination(self.table, self.branch, table.metadata.table_uuid))
        paths = (file["file_path"] for file in files)
        gone = {path for path in paths if not table.io.new_input(path).exists()}
        try:
            usable = [_file(table, file) for file in files if file["file_path"] not in gone]
        except ValueError as error:
            return self._doubt(f"{error}. {LET_JAVA_FINISH}")
        if gone:
            cause = f"{len(gone)} no longer exist, such as {min(gone)}. Restore them"
            return self._doubt(cause)._replace(files=usable)
        return Lack(usable)

    def _doubt(self, cause: str) -> Lack:
        return Lack(doubt=f"the Java sink left files for table {self.table}, but {cause}")


def highest(*marks: Marks) -> Marks:
    return dict(sorted(pair for each in marks for pair in each.items()))


def _marks(table: str, snapshot: Snapshot, key: str) -> Marks:
    try:
        return {
            int(index): int(at) for index, at in orjson.loads(summary_of(snapshot)[key]).items()
        }
    except (ValueError, TypeError, AttributeError):
        raise Fatal(f"{key} is damaged in snapshot {snapshot.snapshot_id} of {table}") from None


def _file(table: Table, file: JavaFile) -> File:
    values = list((file.get("partition") or {}).values())
    spec_id = file.get("spec_id")
    if spec_id is None and len(table.specs()) == 1:
        spec_id = table.spec().spec_id
    if spec_id not in table.specs():
        raise ValueError("their partition spec is not known")
    kinds = [field.field_type for field in partition_type(table, spec_id).fields]
    if len(kinds) != len(values):
        raise ValueError("they do not fit their partition spec")
    counts = {
        name: _by_column(file[name]) if kind.default == {} else file[name]
        for name, kind in Metrics.model_fields.items()
        if file.get(name) is not None
    }
    return File(
        path=file["file_path"],
        spec_id=spec_id,
        partition=tuple(map(_single_value, kinds, values)),
        metrics=Metrics(**counts),
    )


def _by_column(pairs: Iterable[Mapping[str, Any]]) -> dict[int, Any]:
    return {pair["key"]: pair["value"] for pair in pairs}


def _single_value(kind: Any, value: Any) -> bytes | None:
    """Avro has a decimal or a UUID as the bytes that are wanted."""
    return value if value is None or isinstance(value, bytes) else to_bytes(kind, value)
