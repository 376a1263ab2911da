"""The sandbox's store through boto3, and a proxy that injects faults."""

import functools

import boto3
from botocore.config import Config

from tailrace.targets.s3.confluent import ConfluentStore
from tailrace.testing.sandbox.store_proxy import StoreProxy


@functools.cache
def s3_client(minio):
    return boto3.Session().client(
        "s3",
        endpoint_url=minio.endpoint,
        region_name=minio.region,
        aws_access_key_id=minio.access_key,
        aws_secret_access_key=minio.secret_key,
        config=Config(proxies={}),
    )


def list_objects(minio, bucket, prefix=""):
    pages = s3_client(minio).get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return [entry for page in pages for entry in page.get("Contents", [])]


def list_keys(minio, bucket, prefix=""):
    return [entry["Key"] for entry in list_objects(minio, bucket, prefix)]


def read_object(minio, bucket, key):
    return s3_client(minio).get_object(Bucket=bucket, Key=key)["Body"].read()


def read_objects(minio, bucket, prefix=""):
    """Every object's bytes, in the order of their keys."""
    return {key: read_object(minio, bucket, key) for key in list_keys(minio, bucket, prefix)}


class Proxy(StoreProxy):
    """It keeps what it is sent, and `tamper` may change a body."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self.tamper = lambda body: body
        self.headers = []
        self.bodies = []

    async def _receive(self, request):
        self.headers.append(request.headers)
        body = await super()._receive(request)
        self.bodies.append(body[:1000])
        return self.tamper(body)


def proxied(minio):
    return Proxy(minio.endpoint).serving()


class StoreAlone(ConfluentStore):
    def file_format(self):
        raise NotImplementedError

    naming = file_format


def confluent_store(keys):
    config = {
        "name": "archive",
        "connector.class": "io.confluent.connect.s3.S3SinkConnector",
        "topics": "t",
        "s3.bucket.name": "bucket",
        "s3.region": "us-east-1",
        "store.url": "http://127.0.0.1:1",
        "aws.access.key.id": "dummy",
        "aws.secret.access.key": "dummy",
    }
    return StoreAlone.parse(config | keys)[0]
