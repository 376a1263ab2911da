"""Archives for `verify` to look at, and ways to spoil their files."""

import gzip
import io
import json
from contextlib import closing
from dataclasses import replace

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from aiokafka.codec import snappy_encode
from confluent_kafka import Consumer, KafkaException, TopicPartition

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.formats.files.backup import BackupFiles
from tailrace.formats.files.readers import backup_records
from tests.support import kafka as client
from tests.support.archive import DECODERS, HOUR_MS, NEW_YEAR_MS
from tests.support.tasks import RunningTask
from tests.support.verify import verified
from tests.support.waiting import eventually

ENCODERS = {
    "none": bytes,
    "gzip": gzip.compress,
    "snappy": snappy_encode,
    "zstd": zstandard.compress,
}


def event(number, **fields):
    """Consecutive ones differ in key, hour and country."""
    value = {
        "n": number,
        "land": ("de", "fr")[number % 2],
        "word": 'é "🙂"\n',
        "x": [0.25, None],
    }
    return {
        "key": f"k/{number % 3}",
        "value": json.dumps(value, ensure_ascii=False).encode(),
        "timestamp": NEW_YEAR_MS + number % 4 * HOUR_MS + number,
        "headers": [("h", b"%d" % number)],
        **fields,
    }


class Archive:
    def __init__(self, bootstrap, config):
        self.bootstrap, self.config = bootstrap, config
        worker = WorkerSettings.parse({"bootstrap.servers": bootstrap})[0]
        self._settings = make_plan(config, worker).settings

    def running(self):
        config = {"tailrace.flush.interval.ms": "50"} | self.config
        return RunningTask(self.bootstrap, config)

    def copy(self):
        topic = self.config["topics"]
        end = client.end_offsets(self.bootstrap, topic)[0]
        settings = client.client_config(self.bootstrap) | {"group.id": f"connect-{topic}"}

        def is_done():
            try:
                (position,) = group.committed([TopicPartition(topic, 0)], client.TIMEOUT)
            except KafkaException:  # A new broker has no coordinator yet.
                return False
            return bool(task.error) or position.offset >= end

        with self.running() as task, closing(Consumer(settings)) as group:
            eventually(is_done)
        assert task.error is None
        return self

    async def verify(self, keys=None, **options):
        return await verified(self.config | (keys or {}), self.bootstrap, **options)

    async def objects(self):
        async with self._settings.open_store() as store:
            listed = [each async for page in store.listing("") for each in page]
            return {name: await store.read(name, 0, size) for name, size in listed}

    async def put(self, name, body, *, is_ours=True):
        async with self._settings.open_store() as store:
            metadata = {"tailrace-file": "cut-0"} if is_ours else {}
            await store.upload(name, metadata).complete(body, overwrite=True)


def spoiled(rows, changed):
    """Row 3 is lost, 7 is doubled, 11 and 12 change places, and 16 is changed."""
    order = [0, 1, 2, 4, 5, 6, 7, 7, 8, 9, 10, 12, 11, *range(13, len(rows))]
    return [changed(rows[row]) if row == 16 else rows[row] for row in order]


def spoil_text(body, codec, separator=b"\n", opener=b"", closer=b""):
    text = DECODERS[codec](body).removeprefix(opener).removesuffix(closer)
    lines = spoiled(text.split(separator), lambda line: line[:9] + b"~" + line[10:])
    return ENCODERS[codec](opener + separator.join(lines) + closer)


def _changed(value):
    if isinstance(value, dict):
        name = "value" if "value" in value else next(iter(value))
        return value | {name: _changed(value[name])}
    return value + 1 if isinstance(value, int) else value.replace("16", "17")


def spoil_parquet(body):
    table, out = pq.read_table(io.BytesIO(body), arrow_extensions_enabled=False), io.BytesIO()
    pq.write_table(pa.Table.from_pylist(spoiled(table.to_pylist(), _changed), table.schema), out)
    return out.getvalue()


def spoil_avro(body, codec="none"):
    reader, out = fastavro.reader(io.BytesIO(DECODERS[codec](body))), io.BytesIO()
    rows = spoiled(list(reader), _changed)
    fastavro.writer(out, reader.writer_schema, rows, reader.codec, sync_interval=200)
    return ENCODERS[codec](out.getvalue())


def spoil_backup(body):
    """A row group for each row, as offsets must rise within one."""
    (records,) = backup_records(io.BytesIO(body))
    rows = [records.take(np.array([row])) for row in range(len(records))]
    encoder = BackupFiles().open()
    for row in spoiled(rows, lambda row: replace(row, value=pa.array([b"other"]))):
        encoder.write(row)
        encoder._write_group()
    encoder.close()
    return bytes(encoder.output)
