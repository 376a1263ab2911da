"""Backup files made from plain rows: (offset, timestamp, key, value, headers)."""

import numpy as np
import pyarrow as pa

from tailrace.core.headers import headers_type
from tailrace.core.records import Records
from tailrace.formats.files.backup import BackupFiles, SourceTopic

NEW_YEAR_MS = 1_577_836_800_000


def random_rows(random, count, times=()):
    """With gaps between offsets, and every kind of nothing. `times` may replace the usual ones."""

    def field():
        return random.choice([None, b"", b"\xff\0", random.randbytes(random.randrange(300))])

    rows, offset = [], random.randrange(5)
    for _ in range(count):
        headers = [(random.choice([b"a", b"b", "é".encode()]), field()) for _ in range(3)]
        time = random.choice([NEW_YEAR_MS + random.randrange(10_000), *times])
        rows.append((offset, time, field(), field(), headers[: random.randrange(4)]))
        offset += random.choice([1, 1, 1, 2, 50])
    return rows


def records_of(origin, rows):
    offsets, times, keys, values, headers = zip(*rows, strict=True)
    return Records(
        origin,
        offsets[0],
        offsets[-1] + 1,
        np.array(offsets, np.int64),
        np.array(times, np.int64),
        pa.array(keys, pa.binary()),
        pa.array(values, pa.binary()),
        pa.array(headers, headers_type(pa.binary())),
    )


def rows_of(records):
    headers = [[(h["key"], h["value"]) for h in each] for each in records.headers.to_pylist()]
    columns = records.offsets.tolist(), records.timestamps.tolist()
    return list(
        zip(*columns, records.key.to_pylist(), records.value.to_pylist(), headers, strict=True)
    )


def backup_file(origin, rows, topic_id="aa", partitions=1, codec="zstd", batch=20):
    encoder = BackupFiles(codec, {origin.topic: SourceTopic(topic_id, partitions)}).open()
    records, data = records_of(origin, rows), b""
    for at in range(0, len(rows), batch):
        encoder.write(records.between(rows[at][0], rows[at : at + batch][-1][0] + 1))
        data += encoder.output
        del encoder.output[:]
    encoder.close()
    return data + encoder.output
