"""Squaring a database's marks with the group's positions. No I/O.

The marks move with the rows, and the group follows. Each position keeps the mark that it followed
as its receipt, which shows if the database has lost rows since.
"""

from collections.abc import Mapping
from typing import Any

from tailrace.core.errors import Fatal, require_format
from tailrace.core.positions import Position, TopicPartition
from tailrace.targets.transfer.database import MARK_FORMAT, MARKS_TABLE, Mark

#: A version is an era above an offset of this many bits.
OFFSET_BITS = 48
MAX_ERA = (1 << 63 - OFFSET_BITS) - 1


def receipt(mark: Mark) -> Mapping[str, Any]:
    return {"format": MARK_FORMAT, "mark": list(mark)}


def check_not_lost(tp: TopicPartition, position: Position, stored: Mark | None) -> None:
    if "mark" not in position.receipts:
        return
    require_format(f"the position of {tp}", position.receipts["format"], MARK_FORMAT)
    seen = Mark(*position.receipts["mark"])
    if stored and (stored.era, stored.offset) >= (seen.era, seen.offset):
        return
    if stored and _is_same_log(stored, position) and stored.offset < position.offset:
        found, back = f"says that it holds them only up to {stored.offset}", str(stored.offset)
    else:
        found, back = "has no record of that", "earliest"
    raise Fatal(
        f"{tp} was delivered up to offset {seen.offset}, but the table {MARKS_TABLE} {found}."
        " The database was restored to an earlier state, or is another one. To deliver the rest"
        " again, stop the connector, run `tailrace offsets reset NAME"
        f" --topic {tp.topic} --partition {tp.partition} --to {back}`, and resume it."
        " To go on without those records, set tailrace.target.gap=skip"
    )


def start_of(position: Position, stored: Mark | None) -> Mark:
    """The offset from which records are new to the database, and the era to write them in."""
    offset, era = position.offset, position.era
    if stored and not _is_same_log(stored, position):
        era = max(era, stored.era + 1)
    elif stored and stored.era >= era:
        offset, era = max(offset, stored.offset), stored.era
    if era > MAX_ERA:
        raise Fatal(f"a partition can be rewound {MAX_ERA} times: use a new connector and tables")
    return Mark(offset, position.topic_id, era)


def _is_same_log(mark: Mark, position: Position) -> bool:
    return mark.topic_id == position.topic_id or not (mark.topic_id and position.topic_id)
