"""The table of marks. A partition's row is read and changed only under its claim."""

import hashlib
from collections.abc import Collection, Mapping

import orjson
import pyarrow as pa

from tailrace.core.changes import Table
from tailrace.core.errors import Fenced, require_format
from tailrace.core.positions import TopicPartition
from tailrace.targets.sql.session import Session
from tailrace.targets.sql.stored import quoted
from tailrace.targets.transfer.database import MARK_FORMAT, MARKS_TABLE, Mark, Move

_SCHEMA = pa.schema(
    [
        # A digest of the next three, which together may be too long for a key.
        pa.field("id", pa.string(), nullable=False),
        ("consumer_group", pa.string()),
        ("topic", pa.string()),
        ("topic_partition", pa.int32()),
        ("next_offset", pa.int64()),
        ("topic_id", pa.string()),
        ("era", pa.int64()),
        ("format", pa.int32()),
    ]
)


class Marks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.table = Table(session.default_namespace, MARKS_TABLE, _SCHEMA, ("id",))
        self._name = quoted(self.table.namespace, MARKS_TABLE).replace("%", "%%")

    def _id(self, partition: TopicPartition) -> str:
        return hashlib.sha256(orjson.dumps([self._session.settings.group, *partition])).hexdigest()

    def claim(self, partitions: Collection[TopicPartition]) -> None:
        digests = (f"{self._name}{self._id(partition)}".encode() for partition in partitions)
        locks = (int.from_bytes(hashlib.sha256(each).digest()[:8]) >> 1 for each in digests)
        self._session.claim(sorted(locks))

    def read(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Mark]:
        if not partitions:
            return {}
        by_id = {self._id(partition): partition for partition in partitions}
        query = f"SELECT id, format, next_offset, topic_id, era FROM {self._name} {_among(by_id)}"
        marks = {}
        for row_id, version, *mark in self._session.run(query, [*by_id]):
            require_format(f"the mark of {by_id[row_id]}", version, MARK_FORMAT)
            marks[by_id[row_id]] = Mark(*mark)
        return marks

    def check(self, moves: Mapping[TopicPartition, Move]) -> None:
        stored = self.read(moves)
        for partition, move in moves.items():
            if stored.get(partition) != move.old:
                raise Fenced(f"another task has written {partition}")

    def move(self, moves: Mapping[TopicPartition, Move]) -> None:
        if not moves:
            return
        group = self._session.settings.group
        rows = [(self._id(p), group, *p, *move.new, MARK_FORMAT) for p, move in moves.items()]
        self._session.run(f"DELETE FROM {self._name} {_among(rows)}", [row[0] for row in rows])
        values = ", ".join([_places(_SCHEMA)] * len(rows))
        statement = f"INSERT INTO {self._name} ({', '.join(_SCHEMA.names)}) VALUES {values}"
        self._session.run(statement, [value for row in rows for value in row])


def _places(values: Collection[object]) -> str:
    return f"({', '.join(['%s'] * len(values))})"


def _among(ids: Collection[object]) -> str:
    return f"WHERE id IN {_places(ids)}"
