"""Running a parser on values, and reading what it gives."""

import numpy as np
import pyarrow as pa

from tailrace.core.changes import SOURCE
from tailrace.core.headers import headers_type, no_headers
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.formats.parsers.settings import ParserSettings

FIRST_OFFSET, STAMP = 10, 1_767_225_600_123


def parser_of(name, fields=None, **keys):
    """`null_keys=True` stands for `parser.null.keys=true`."""
    config = {f"parser.{key.replace('_', '.')}": str(value) for key, value in keys.items()}
    config |= {"parser": name} | ({"parser.fields": fields} if fields else {})
    return ParserSettings.parse(config)[0].make_parser()


def records_of(values, *, keys=None, headers=None, timestamps=None, topic="t"):
    count = len(values)
    return Records(
        TopicPartition(topic, 3),
        FIRST_OFFSET,
        FIRST_OFFSET + count,
        np.arange(count) + FIRST_OFFSET,
        np.array(timestamps or [STAMP] * count, np.int64),
        pa.array(keys or [None] * count, pa.binary()),
        pa.array(values, pa.binary()),
        pa.array(headers, headers_type(pa.binary())) if headers else no_headers(count),
    )


def tables_of(parser, records):
    """By table, the rows. It checks what every parser promises."""
    tables = {}
    for changes in parser(records):
        changes.rows.validate(full=True)
        assert changes.rows.schema == changes.table.schema
        assert changes.sources.schema == SOURCE
        assert len(changes) == len(changes.sources) == len(changes.versions) > 0
        assert not any(changes.rows[name].null_count for name in changes.table.key)
        if changes.fallback:
            assert changes.set_aside([len(changes) - 1], ["refused"]).table == changes.fallback
        tables.setdefault(changes.table.name, []).extend(changes.rows.to_pylist())
    return tables
