"""For the long fault run: the S3 sink's other ways of cutting and naming files, and a transfer."""

import json
from collections import defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.delivery.jobs import JSON_SINK, S3
from tests.delivery.source import ROUTES
from tests.delivery.transfers import Appends

KEYED_BY_ROUTE = {
    "transforms": "copy,extract",
    "transforms.copy.type": "org.apache.kafka.connect.transforms.ValueToKey",
    "transforms.copy.fields": "route",
    "transforms.extract.type": "org.apache.kafka.connect.transforms.ExtractField$Key",
    "transforms.extract.field": "route",
}


class Parquet(S3):
    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        self.config |= {
            "format.output.type": "parquet",
            "file.name.template": "{{topic}}/{{partition}}/{{start_offset:padding=true}}.parquet",
        }

    def decode(self, body):
        values = pq.read_table(pa.BufferReader(body))["value"].to_pylist()
        return [json.loads(value) for value in values]


class ByKey(S3):
    template = "{{topic}}/{{partition}}/{{key}}/{{start_offset:padding=true}}.gz"

    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        self.config |= KEYED_BY_ROUTE | {"file.name.template": self.template}

    def belongs(self, value, name):
        return super().belongs(value, name) and value["route"] == name.split("/")[2]

    def read(self):
        by_key = defaultdict(list)
        for values in self.files().values():
            by_key[values[0]["route"]] += values
        return list(by_key.values())


class LatestByKey(ByKey):
    """A key's object stands for its earlier records too, and must never go back to one of them."""

    template = "{{topic}}/{{partition}}/{{key}}"

    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        self._seen = {}
        # With no salt in its bytes, only an object's lineage guards it.
        self.config["file.compression.type"] = "none"

    def decode(self, body):
        return [json.loads(body)["value"]]

    def watch(self):
        self.read()

    def read(self):
        parts = []
        for name, [value] in self.files().items():
            latest = value["sequence"]
            if latest < self._seen.get(name, latest):
                pytest.fail(f"{name} went back from record {self._seen[name]} to {latest}")
            self._seen[name] = latest
            covered = range(latest % len(ROUTES), latest + 1, len(ROUTES))
            parts.append([value | {"sequence": sequence} for sequence in covered])
        return parts


class WallClock(S3):
    """Confluent's keys, with a new folder every two seconds, so that a recovery spans several."""

    def __init__(self, source, fixture):
        super().__init__(source, fixture)
        self.config = {
            **JSON_SINK,
            "connector.class": "io.confluent.connect.s3.S3SinkConnector",
            "s3.bucket.name": self.bucket,
            "s3.region": self.server.region,
            "store.url": self.server.endpoint,
            "aws.access.key.id": self.server.access_key,
            "aws.secret.access.key": self.server.secret_key,
            "format.class": "io.confluent.connect.s3.format.json.JsonFormat",
            "flush.size": "100",
            "rotate.schedule.interval.ms": "1000",
            "partitioner.class": "io.confluent.connect.storage.partitioner.TimeBasedPartitioner",
            "path.format": "YYYY-MM-dd-HH-mm-ss",
            "partition.duration.ms": "2000",
            "timestamp.extractor": "Wallclock",
            "locale": "en",
            "timezone": "UTC",
        }

    def decode(self, body):
        return [json.loads(line) for line in body.splitlines()]

    def belongs(self, value, name):
        return f"/{value['topic']}+{value['partition']}+" in name


VARIANTS = [Parquet, ByKey, LatestByKey, WallClock, Appends]
