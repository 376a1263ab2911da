"""For the object sink's tests: batches, configs, and decoders that share no code with it."""

import gzip
import io

import numpy as np
import pyarrow as pa
from aiokafka.codec import snappy_decode

from tailrace.core.headers import headers_type
from tailrace.core.positions import TopicPartition
from tailrace.core.records import Records
from tailrace.targets.s3.settings import S3Settings

ORIGIN = TopicPartition("t", 3)
HOUR_MS = 3_600_000
#: 2020-01-01T00:00:00Z
NEW_YEAR_MS = 1_577_836_800_000

DECODERS = {
    "none": bytes,
    "gzip": gzip.decompress,
    "snappy": snappy_decode,
    "zstd": lambda data: pa.CompressedInputStream(io.BytesIO(data), "zstd").read(),
}


def s3_config(keys=None):
    return {
        "name": "archive",
        "connector.class": "s3",
        "topics": "t",
        "aws.s3.bucket.name": "bucket",
        "aws.s3.endpoint": "http://127.0.0.1:1",
        "aws.access.key.id": "dummy",
        "aws.secret.access.key": "dummy",
        **(keys or {}),
    }


def s3_settings(keys=None):
    return S3Settings.parse(s3_config(keys))[0]


def batch(offsets, timestamps=None, keys=None, values=None, headers=None):
    """Unconverted records of `ORIGIN` that cover just their own offsets."""
    offsets = list(offsets)
    count = len(offsets)
    return Records(
        ORIGIN,
        offsets[0],
        offsets[-1] + 1,
        np.array(offsets, np.int64),
        np.array(timestamps or [NEW_YEAR_MS] * count, np.int64),
        pa.array(keys or [None] * count, pa.binary()),
        pa.array(values or [None] * count, pa.binary()),
        pa.array(headers or [[]] * count, headers_type(pa.binary())),
    )
