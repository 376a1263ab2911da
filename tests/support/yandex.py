"""Specs in the form of Yandex's API, and its clients, pointed at a worker on loopback."""

import grpc
import psutil
import requests
import yandexcloud
from google.protobuf.json_format import MessageToDict, ParseDict
from yandex.cloud.mdb.kafka.v1 import connector_service_pb2 as calls
from yandex.cloud.mdb.kafka.v1.connector_pb2 import Connector
from yandex.cloud.mdb.kafka.v1.connector_service_pb2_grpc import ConnectorServiceStub

from tailrace.testing.sandbox import Worker
from tailrace.testing.sandbox.server import HOST, free_port
from tests.support.certificates import issue

CLUSTER, TOKEN, READ_TOKEN = "c9qexample", "dummy-token", "dummy-read-token"
SECRET, NOWHERE = "very-s3cret", "127.0.0.1:1"
JSON_VALUES = {
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
}


def store(minio=None):
    if minio is None:
        return {"endpoint": NOWHERE, "access_key_id": "KEYID", "secret_access_key": SECRET}
    keys = {"access_key_id": minio.access_key, "secret_access_key": minio.secret_key}
    return {"endpoint": minio.endpoint, **keys}


def s3_sink(name="archive", topics="events", bucket="bucket", minio=None, **fields):
    connection = {"bucket_name": bucket, "external_s3": store(minio)}
    sink = {"topics": topics, "s3_connection": connection, **fields}
    return {"name": name, "connector_config_s3_sink": sink}


def mirror(name="copy", topics="events", source=None, target=None):
    login = {"bootstrap_servers": NOWHERE, "sasl_username": "ann", "sasl_password": SECRET}
    config = {
        "topics": topics,
        "replication_factor": "1",
        "source_cluster": source or {"alias": "east", "external_cluster": login},
        "target_cluster": target or {"alias": "west", "this_cluster": {}},
    }
    return {"name": name, "connector_config_mirrormaker": config}


def iceberg_sink(name="lake", topics="events", tables="db.events", minio=None, **fields):
    sink = {
        "topics": topics,
        "control_topic": f"control-{name}",
        "metastore_connection": {"catalog_uri": f"thrift://{NOWHERE}", "warehouse": "s3a://b/w"},
        "s3_connection": {"external_s3": store(minio)},
        "static_tables": {"tables": tables},
    }
    return {"name": name, "connector_config_iceberg_sink": sink | fields}


def without_secrets(spec):
    if not isinstance(spec, dict):
        return spec
    hidden = ("sasl_password", "secret_access_key", "ssl_truststore_certificates")
    return {name: without_secrets(value) for name, value in spec.items() if name not in hidden}


def as_dict(message):
    return MessageToDict(message, preserving_proto_field_name=True)


def spec_in(connector):
    own = ("cluster_id", "health", "status")
    return {name: value for name, value in as_dict(connector).items() if name not in own}


class YandexWorker(Worker):
    def __init__(self, bootstrap, group, *, tls, settings=None):
        self.grpc_port = free_port()
        self.endpoint = f"{HOST}:{self.grpc_port}"
        properties = {
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 200,
            "offset.flush.interval.ms": 200,
            "tailrace.grpc.port": self.grpc_port,
            "tailrace.yandex.cluster.id": CLUSTER,
            "tailrace.yandex.cluster.name": "main",
            "tailrace.api.token": TOKEN,
            "tailrace.api.read.token": READ_TOKEN,
        }
        authority = issue("authority")
        self.root = authority.certificate_pem.encode()
        if tls:
            properties["listeners"] = f"http://{HOST}:8083,https://{HOST}:{free_port()}"
            properties |= issue("worker", authority).as_keys("listeners.https.")
        super().__init__(bootstrap, group, properties | (settings or {}))

    def http(self, method, path, body=None, token=TOKEN, headers=None, data=None):
        headers = {"Authorization": f"Bearer {token}", **(headers or {})}
        with requests.Session() as session:
            session.trust_env = False
            reply = session.request(method, self.url + path, headers=headers, json=body, data=data)
        return reply.status_code, reply.json() if reply.content else None

    def rest(self, method, path="", body=None, **options):
        connectors = f"/managed-kafka/v1/clusters/{CLUSTER}/connectors"
        return self.http(method, connectors + path, body, **options)

    def sdk(self, **credentials):
        credentials = credentials or {"iam_token": TOKEN}
        return yandexcloud.SDK(endpoint=self.endpoint, root_certificates=self.root, **credentials)

    def channel(self):
        return grpc.secure_channel(self.endpoint, grpc.ssl_channel_credentials(self.root))

    def perform(self, verb, **fields):
        """A change through the SDK, which then waits for its operation."""
        request = getattr(calls, f"{verb}ConnectorRequest")(cluster_id=CLUSTER)

        return self.sdk().create_operation_and_get_result(
            ParseDict(fields, request),
            ConnectorServiceStub,
            verb,
            response_type=None if verb == "Delete" else Connector,
            meta_type=getattr(calls, f"{verb}ConnectorMetadata"),
        )

    def config(self, name):
        return self.http("GET", f"/connectors/{name}/config")[1]

    def task_states(self, name):
        return [
            task["state"] for task in self.http("GET", f"/connectors/{name}/status")[1]["tasks"]
        ]

    def connections_to(self, port):
        connections = psutil.Process(self.pid).net_connections()
        return [each for each in connections if each.raddr and each.raddr.port == port]

    def delete_all(self):
        for name in self.http("GET", "/connectors")[1]:
            self.http("DELETE", f"/connectors/{name}")
