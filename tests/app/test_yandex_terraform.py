"""The calls of Terraform's Yandex provider, replayed in plain text through Yandex's stubs.

They follow the source of its release 0.222.0. The provider itself is not run.
"""

import copy
import time
import uuid

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import ParseDict
from yandex.cloud.endpoint.api_endpoint_service_pb2 import ListApiEndpointsRequest
from yandex.cloud.endpoint.api_endpoint_service_pb2_grpc import ApiEndpointServiceStub
from yandex.cloud.iam.v1.iam_token_service_pb2 import CreateIamTokenRequest
from yandex.cloud.iam.v1.iam_token_service_pb2_grpc import IamTokenServiceStub
from yandex.cloud.mdb.kafka.v1 import connector_service_pb2 as calls
from yandex.cloud.mdb.kafka.v1.connector_pb2 import Connector
from yandex.cloud.mdb.kafka.v1.connector_service_pb2_grpc import ConnectorServiceStub

from tailrace.config.yandex import ICEBERG, MIRROR, S3, STORE, value_at
from tailrace.config.yandex_specs import put
from tests.support import yandex
from tests.support.waiting import eventually
from tests.support.yandex import CLUSTER, NOWHERE, SECRET, TOKEN, YandexWorker

#: The provider leaves these out of an update.
FORCE_NEW = {"name", "file_compression_type", "static_tables", "dynamic_tables"}


def leaves(block, prefix=""):
    """The attributes of a resource by path. To Terraform, a zero value is an unset one."""
    found = {}
    for name, value in block.items():
        if isinstance(value, dict) and name != "properties":
            found |= leaves(value, f"{prefix}{name}.")
        elif value:
            found[prefix + name] = value
    return found


def updatable(block):
    return {
        name: updatable(value) if isinstance(value, dict) and name != "properties" else value
        for name, value in block.items()
        if name not in FORCE_NEW
    }


class Provider:
    def __init__(self, endpoint, token=TOKEN):
        listed = ApiEndpointServiceStub(grpc.insecure_channel(endpoint)).List(
            ListApiEndpointsRequest(page_size=100)
        )
        channels = {each.id: grpc.insecure_channel(each.address) for each in listed.endpoints}
        exchange = CreateIamTokenRequest(yandex_passport_oauth_token=token)
        granted = IamTokenServiceStub(channels["iam"]).Create(exchange)
        assert granted.expires_at.seconds > time.time()
        self._authorization = ("authorization", f"Bearer {granted.iam_token}")
        self._connectors = ConnectorServiceStub(channels["managed-kafka"])
        self.state = {}

    def call(self, verb, **fields):
        request = ParseDict(fields, getattr(calls, f"{verb}ConnectorRequest")(cluster_id=CLUSTER))
        headers = [self._authorization, ("idempotency-key", str(uuid.uuid4()))]
        return getattr(self._connectors, verb)(request, metadata=headers)

    def change(self, verb, **fields):
        operation = self.call(verb, **fields)
        assert operation.done and not operation.HasField("error")
        assert operation.metadata.Is(getattr(calls, f"{verb}ConnectorMetadata").DESCRIPTOR)
        assert operation.response.Is((Empty if verb == "Delete" else Connector).DESCRIPTOR)
        return operation

    def read(self, name):
        """Also an import. It keeps a store's secret key from the state, but no SASL password."""
        try:
            found = yandex.spec_in(self.call("Get", connector_name=name))
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.NOT_FOUND
            self.state = {}
            return
        for kind in found.keys() & {S3, ICEBERG}:
            assert value_at(found, f"{kind}.{STORE}") is not None
            if secret := value_at(self.state, path := f"{kind}.{STORE}.secret_access_key"):
                put(found, path, secret)
        assert ICEBERG not in found or "metastore_connection" in found[ICEBERG]
        self.state = found

    def plan(self, resource):
        old, new = leaves(self.state), leaves(resource)
        return sorted(path for path in old | new if old.get(path) != new.get(path))

    def apply(self, resource):
        name = resource["name"]
        if not self.state:
            self.change("Create", connector_spec=resource)
        else:
            paths = [f"connector_spec.{path}" for path in self.plan(resource)]
            mask = calls.UpdateConnectorRequest(update_mask={"paths": paths}).update_mask
            spec = updatable(resource)
            self.change(
                "Update", connector_name=name, connector_spec=spec, update_mask=mask.ToJsonString()
            )
        self.state = copy.deepcopy(resource)
        self.read(name)


@pytest.fixture(scope="module")
def group(unique):
    return unique("cluster")


@pytest.fixture(scope="module")
def worker(kafka, group):
    with YandexWorker(kafka.bootstrap, group, tls=False) as started:
        yield started


@pytest.fixture
def provider(worker):
    yield Provider(worker.endpoint)
    worker.delete_all()


def test_an_s3_sink_is_applied_changed_and_destroyed_with_no_lasting_diff(worker, provider):
    resource = yandex.s3_sink(file_compression_type="gzip", file_max_records="100")
    resource["properties"] = {"format.output.type": "jsonl", "file.name.prefix": "in/"}
    provider.apply(resource)
    assert provider.plan(resource) == []

    del resource["properties"]["file.name.prefix"], resource[S3]["file_max_records"]
    put(resource, f"{S3}.{STORE}.endpoint", "127.0.0.1:2")
    provider.apply(resource | {"tasks_max": "2"})
    assert provider.plan(resource) == ["tasks_max"]
    provider.apply(resource)
    assert provider.plan(resource) == []
    config = worker.config("archive")
    assert not config.keys() & {"file.name.prefix", "file.max.records"}
    assert (config["tasks.max"], config["aws.s3.endpoint"]) == ("1", "https://127.0.0.1:2")

    provider.change("Delete", connector_name="archive")
    provider.read("archive")
    assert provider.state == {}


def test_an_iceberg_sinks_blocks_come_and_go(worker, provider):
    resource = yandex.iceberg_sink(tables_config={"evolve_schema_enabled": True})
    provider.apply(resource)
    assert worker.config("lake")["iceberg.tables.evolve-schema-enabled"] == "true"
    sink = resource[ICEBERG]
    del sink["topics"], sink["tables_config"]
    sink |= {"topics_regex": "ev.*", "control_config": {"commit_interval_ms": "1000"}}
    provider.apply(resource)
    assert provider.state == resource
    config = worker.config("lake")
    assert not config.keys() & {"topics", "iceberg.tables.evolve-schema-enabled"}
    assert (config["topics.regex"], config["iceberg.tables"]) == ("ev.*", "db.events")


def test_a_mirrors_password_stays_in_the_plan_and_its_sides_can_swap(worker, provider, kafka):
    resource = yandex.mirror()
    for _ in range(2):
        provider.apply(resource)
        assert provider.plan(resource) == [
            f"{MIRROR}.source_cluster.external_cluster.sasl_password"
        ]
    before = worker.config("copy")
    assert before["source.cluster.security.protocol"] == "SASL_SSL"

    outward = yandex.mirror(
        source={"alias": "west", "this_cluster": {}},
        target={"alias": "east", "external_cluster": {"bootstrap_servers": NOWHERE}},
    )
    provider.apply(outward)
    assert provider.state == outward
    after = worker.config("copy")
    assert after["source.cluster.bootstrap.servers"] == kafka.bootstrap
    assert not [key for key in after if "sasl" in key or "security" in key]


def test_a_connector_of_connects_api_is_imported_and_then_managed(worker, provider):
    config = {
        "connector.class": "s3",
        "topics": "events",
        "aws.s3.bucket.name": "bucket",
        "aws.s3.endpoint": f"http://{NOWHERE}",
        "aws.access.key.id": "KEYID",
        "aws.secret.access.key": SECRET,
        "format.output.type": "jsonl",
    }
    worker.http("PUT", "/connectors/archive/config", config)
    before = worker.config("archive")
    provider.read("archive")
    resource = yandex.s3_sink(file_compression_type="gzip") | {"tasks_max": "1"}
    resource["properties"] = {"format.output.type": "jsonl"}
    put(resource, f"{S3}.{STORE}.endpoint", f"http://{NOWHERE}")
    put(resource, f"{S3}.{STORE}.region", "us-east-1")
    assert provider.plan(resource) == [f"{S3}.{STORE}.secret_access_key"]
    provider.apply(resource)
    assert provider.plan(resource) == []
    assert worker.config("archive") == before


def test_a_sink_with_a_rest_catalog_and_no_keys_can_be_imported(worker, provider):
    config = {"connector.class": "iceberg", "topics": "events", "iceberg.tables": "db.t"}
    catalog = {"iceberg.catalog.type": "rest", "iceberg.catalog.uri": f"http://{NOWHERE}"}
    worker.http("PUT", "/connectors/lake/config", config | catalog)
    provider.read("lake")
    assert provider.state[ICEBERG]["static_tables"] == {"tables": "db.t"}
    assert provider.state["properties"].keys() == catalog.keys()


def test_a_wrong_token_is_not_exchanged(worker):
    with pytest.raises(grpc.RpcError) as caught:
        Provider(worker.endpoint, "wrong")
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_another_worker_knows_the_operation(worker, provider, kafka, group):
    operation = provider.change("Create", connector_spec=yandex.s3_sink())
    with YandexWorker(kafka.bootstrap, group, tls=False) as other:
        eventually(lambda: other.http("GET", f"/operations/{operation.id}")[0] == 200)
        Provider(other.endpoint).change("Delete", connector_name="archive")
        assert worker.rest("GET", "/archive")[0] == 404
        other.stop()
