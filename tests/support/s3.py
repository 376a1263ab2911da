"""The sandbox's store through boto3, and a proxy that injects faults."""

import functools
from contextlib import asynccontextmanager

import aiohttp
import boto3
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from botocore.config import Config
from yarl import URL

from tailrace.targets.s3.confluent import ConfluentStore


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


class Proxy:
    """Stands before MinIO. `answer` may reply in its place, and `tamper` may change a body.

    An answer is a response, "hang up", "break off", "lose answer", or a status with an error code
    or None.
    """

    def __init__(self, upstream):
        self.upstream = upstream
        self.answer = lambda request: None
        self.tamper = lambda body: body
        self.headers = []
        self.bodies = []

    async def handle(self, request):
        self.headers.append(request.headers)
        if request.headers.get("Expect"):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await request.content.read()
        self.bodies.append(body[:1000])
        refusal = self.answer(request)
        if isinstance(refusal, web.Response):
            return refusal
        if refusal == "hang up":
            request.transport.abort()
            return web.Response()
        if refusal == "break off":
            request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
            request.transport.close()
            return web.Response()
        if refusal and refusal != "lose answer":
            status, code = refusal
            text = f"<Error><Code>{code}</Code></Error>"
            if body.startswith(b"Action="):
                text = f"<ErrorResponse>{text}</ErrorResponse>"
            return web.Response(status=status, text=code and text)
        url = URL(self.upstream + request.rel_url.raw_path_qs, encoded=True)
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        async with (
            aiohttp.ClientSession(skip_auto_headers=["Content-Type"]) as session,
            session.request(request.method, url, headers=headers, data=self.tamper(body)) as reply,
        ):
            if refusal:
                await reply.read()
                request.transport.abort()
            kept = {name: value for name, value in reply.headers.items() if name[0] in "EXx"}
            return web.Response(status=reply.status, headers=kept, body=await reply.read())


@asynccontextmanager
async def proxied(minio):
    proxy = Proxy(minio.endpoint)
    async with RawTestServer(proxy.handle) as server:
        proxy.endpoint = f"http://127.0.0.1:{server.port}"
        yield proxy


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
