"""The delivery suite can fail: its readers see what a faulty job would have stored."""

import gzip
import json

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from tests.delivery.jobs import S3, Iceberg, Mirror
from tests.delivery.pipeline import Pipeline
from tests.delivery.source import ROUTES, encode
from tests.support import kafka, s3


def store_in_topic(job, _number, values):
    bootstrap, topic = job.server.bootstrap, f"east.{job.source.topic}"
    if not kafka.partitions_of(bootstrap, topic):
        kafka.create_topic(bootstrap, topic)
    kafka.produce(bootstrap, topic, values)


def store_in_file(job, number, values):
    body = gzip.compress(b"\n".join(b'{"value":%s}' % value for value in values))
    key = f"{job.source.topic}/0/{number:020}.gz"
    s3.s3_client(job.server).put_object(Bucket=job.bucket, Key=key, Body=body)


def store_in_table(job, _number, values):
    properties = {key.removeprefix("iceberg.catalog."): value for key, value in job.config.items()}
    catalog = SqlCatalog("iceberg", **{**properties, "uri": f"sqlite:///{job.catalog}"})
    rows = pa.Table.from_pylist([json.loads(value) for value in values])
    catalog.create_namespace_if_not_exists("db")
    catalog.create_table_if_not_exists(ROUTES[0], rows.schema).append(rows)


STORE = {Mirror: store_in_topic, S3: store_in_file, Iceberg: store_in_table}


@pytest.mark.parametrize("job_class", STORE)
@pytest.mark.parametrize(
    ("second_write", "complaint"),
    [
        ([6, 9], "record 6 arrived twice"),
        ([3, 9], "record 3 is stored after 6"),
        ([12, 9], "record 9 is stored after 12"),
        ([30], "never committed to the source"),
    ],
)
def test_a_reader_notices(request, job_class, second_write, complaint):
    pipeline = Pipeline(job_class, None, request.getfixturevalue, partitions=1)
    topic = pipeline.source.topic
    pipeline.source.write(20)
    assert pipeline.delivered() == set()

    STORE[job_class](pipeline.job, 0, [encode(topic, 0, sequence) for sequence in (0, 6)])
    assert pipeline.delivered() == {(topic, 0, 0), (topic, 0, 6)}

    STORE[job_class](pipeline.job, 1, [encode(topic, 0, sequence) for sequence in second_write])
    with pytest.raises(pytest.fail.Exception, match=complaint):
        pipeline.delivered()
