"""A run's bucket in each store, and the keys that lead a sink to it."""

import json
from abc import ABC, abstractmethod
from urllib.parse import quote

import urllib3
from botocore.awsrequest import AWSRequest

from benchmarks.rig import BenchmarkError, Rig
from tailrace.testing.sandbox import FakeGcs

READERS = 4


class Bucket(ABC):
    sink_keys: dict[str, str]

    @abstractmethod
    def __init__(self, rig: Rig, name: str) -> None: ...

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """Of every object, by its name."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def remove(self) -> None: ...


class S3Bucket(Bucket):
    def __init__(self, rig: Rig, name: str) -> None:
        store = rig.store
        self._name = name
        self._url = f"{store.endpoint}/{name}"
        self._s3 = store.client()
        self._http = urllib3.PoolManager(maxsize=READERS)
        self._s3.create_bucket(Bucket=name)
        # Plain requests read thousands of small objects several times as fast as botocore's.
        readable = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": "s3:GetObject",
            "Resource": f"arn:aws:s3:::{name}/*",
        }
        policy = {"Version": "2012-10-17", "Statement": [readable]}
        self._s3.put_bucket_policy(Bucket=name, Policy=json.dumps(policy))
        self.sink_keys = {
            "connector.class": "io.aiven.kafka.connect.s3.AivenKafkaConnectS3SinkConnector",
            "aws.s3.bucket.name": name,
            "aws.s3.endpoint": store.endpoint,
            "aws.s3.region": store.region,
            "aws.access.key.id": store.access_key,
            "aws.secret.access.key": store.secret_key,
        }

    def sizes(self) -> dict[str, int]:
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._name)
        return {each["Key"]: each["Size"] for page in pages for each in page.get("Contents", ())}

    def read(self, name: str) -> bytes:
        answer = self._http.request("GET", f"{self._url}/{quote(name)}", decode_content=False)
        if answer.status != 200:
            raise BenchmarkError(f"MinIO answered {answer.status} for {name}.")
        return answer.data

    def remove(self) -> None:
        def with_its_objects(request: AWSRequest, **_: object) -> None:
            request.headers["x-minio-force-delete"] = "true"

        self._s3.meta.events.register("before-sign.s3.DeleteBucket", with_its_objects)
        self._s3.delete_bucket(Bucket=self._name)


class GcsBucket(Bucket):
    """In a server of its own, which holds the objects in memory."""

    def __init__(self, rig: Rig, name: str) -> None:
        self._name = name
        self._server = FakeGcs()
        self._server.start()
        self._server.create_bucket(name)
        self.sink_keys = {
            "connector.class": "io.aiven.kafka.connect.gcs.GcsSinkConnector",
            "gcs.bucket.name": name,
            "gcs.endpoint": self._server.endpoint,
        }

    def sizes(self) -> dict[str, int]:
        return {each["name"]: int(each["size"]) for each in self._server.listing(self._name)}

    def read(self, name: str) -> bytes:
        return self._server.read(self._name, name)

    def remove(self) -> None:
        self._server.close()
