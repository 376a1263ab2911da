"""Backup files made from plain rows: (offset, timestamp, key, value, headers), and read back."""

import numpy as np
import pyarrow as pa

from tailrace.agents.restore import reader, survey
from tailrace.agents.restore.progress import Progress
from tailrace.agents.restore.request import Request
from tailrace.core.headers import headers_type
from tailrace.core.records import Records
from tailrace.formats.files.backup import BackupFiles, SourceTopic
from tailrace.targets.objects.store import Listed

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


class Objects:
    def __init__(self, objects):
        self.objects = objects
        self.bytes_read = 0

    def url(self, name):
        return f"memory://{name}"

    async def listing(self, prefix):
        listed = [Listed(name, len(data)) for name, data in sorted(self.objects.items())]
        for at in range(0, len(listed), 3):
            yield listed[at : at + 3]

    async def read(self, name, start, end):
        self.bytes_read += end - start
        return self.objects[name][start:end]


async def read_back(store, options=None, start=0, progress=None):
    request = Request.of({name: str(value) for name, value in (options or {}).items()})
    (source,) = await survey.Survey("", request, bool, progress or Progress()).sources(store)
    rows, start = [], max(start, request.from_offset)
    async for records, _ in reader.Reader(store, source, request, {0: start}).batches():
        assert records.start == start
        rows, start = rows + rows_of(records), records.end
    return rows
