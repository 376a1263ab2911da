"""Yandex Data Transfer's API on a real worker, through Yandex's own SDK and over REST."""

import grpc
import orjson
import pytest
from confluent_kafka import Consumer, TopicPartition
from google.protobuf.json_format import ParseDict
from yandex.cloud.datatransfer.v1 import endpoint_service_pb2, transfer_service_pb2
from yandex.cloud.datatransfer.v1.endpoint_pb2 import Endpoint
from yandex.cloud.datatransfer.v1.endpoint_service_pb2_grpc import EndpointServiceStub
from yandex.cloud.datatransfer.v1.transfer_pb2 import Transfer
from yandex.cloud.datatransfer.v1.transfer_service_pb2_grpc import TransferServiceStub
from yandex.cloud.operation.operation_service_pb2 import GetOperationRequest
from yandex.cloud.operation.operation_service_pb2_grpc import OperationServiceStub

from tests.support.kafka import client_config, create_topic, group_offsets, produce
from tests.support.vault import OLD_KEY
from tests.support.waiting import eventually
from tests.support.yandex import CLUSTER, READ_TOKEN, SECRET, YandexWorker, as_dict
from tests.support.yandex_transfers import (
    FOLDER,
    kafka_source,
    on_premise,
    postgres_target,
    registry_parser,
)
from tests.transfer.targets.sql import Postgresql

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:yandexcloud")

PG = "settings.postgres_target"


class Service:
    def __init__(self, sdk, kind, calls, stub):
        self.sdk, self.kind, self.calls, self.stub = sdk, kind, calls, stub
        self.client, self.noun = sdk.client(stub), kind.DESCRIPTOR.name

    def request(self, verb, own_id=None, mask=(), **fields):
        plural = "s" * (verb == "List")
        request = ParseDict(fields, getattr(self.calls, f"{verb}{self.noun}{plural}Request")())
        if own_id:
            setattr(request, f"{self.noun.lower()}_id", own_id)
        if mask:
            request.update_mask.paths.extend(mask)
        return request

    def call(self, verb, *arguments, **fields):
        return getattr(self.client, verb)(self.request(verb, *arguments, **fields))

    def perform(self, verb, *arguments, **fields):
        return self.sdk.create_operation_and_get_result(
            self.request(verb, *arguments, **fields),
            self.stub,
            verb,
            response_type=self.kind if verb in ("Create", "Update") else None,
            meta_type=getattr(self.calls, f"{verb}{self.noun}Metadata"),
        )

    def refusal(self, verb, *arguments, **fields):
        with pytest.raises(grpc.RpcError) as caught:
            self.call(verb, *arguments, **fields)
        return f"{caught.value.code().name} {caught.value.details()}"


class Api:
    def __init__(self, worker, **credentials):
        sdk = worker.sdk(**credentials)
        self.endpoints = Service(sdk, Endpoint, endpoint_service_pb2, EndpointServiceStub)
        self.transfers = Service(sdk, Transfer, transfer_service_pb2, TransferServiceStub)

    def endpoint(self, settings, folder=FOLDER):
        return self.endpoints.perform("Create", folder_id=folder, settings=settings).response.id

    def transfer(self, source=None, target=None, **fields):
        fields |= {"source_id": self.endpoint(source or kafka_source())}
        fields |= {"target_id": self.endpoint(target or postgres_target())}
        created = self.transfers.perform(
            "Create", folder_id=FOLDER, type="INCREMENT_ONLY", **fields
        )
        return created.response

    def status(self, transfer_id):
        return as_dict(self.transfers.call("Get", transfer_id))["status"]


@pytest.fixture(scope="module")
def worker(kafka, unique):
    keys = {"tailrace.secret.keys": OLD_KEY}
    with YandexWorker(kafka.bootstrap, unique("cluster"), tls=True, settings=keys) as started:
        yield started
        assert SECRET not in started.log_path.read_text()


@pytest.fixture
def api(worker):
    yield Api(worker)
    worker.delete_all()


def test_an_endpoint_lives_and_goes_and_never_shows_its_password(worker, api):
    settings = postgres_target(security_groups=["enp1"])
    sent = {"folder_id": "own", "name": "shop", "labels": {"a": "b"}, "settings": settings}
    result = api.endpoints.perform("Create", **sent)
    own_id = result.meta.endpoint_id
    del settings["postgres_target"]["password"]
    assert as_dict(result.response) == sent | {"id": own_id}
    assert f"{PG}.security_groups has no effect" in result.operation.description
    asked = GetOperationRequest(operation_id=result.operation.id)
    assert worker.sdk().client(OperationServiceStub).Get(asked) == result.operation

    others = [api.endpoint(kafka_source(), "own") for _ in range(2)]
    first = api.endpoints.call("List", folder_id="own", page_size=2)
    last = api.endpoints.call("List", folder_id="own", page_token=first.next_page_token)
    assert [each.id for each in (*first.endpoints, *last.endpoints)] == sorted([own_id, *others])
    assert worker.http("GET", "/connectors")[1] == worker.http("GET", "/connections")[1] == []

    reader = Api(worker, iam_token=READ_TOKEN).endpoints
    assert reader.call("Get", own_id).settings.postgres_target.user == "********"
    assert reader.refusal("Delete", own_id).startswith("PERMISSION_DENIED")
    api.endpoints.perform("Delete", own_id)
    assert api.endpoints.refusal("Get", own_id) == f"NOT_FOUND Endpoint {own_id} not found"


def test_an_update_reaches_the_transfer_and_keeps_the_keys_of_other_interfaces(worker, api):
    transfer = api.transfer(target=postgres_target(cleanup_policy="DROP"))
    assert SECRET not in str(transfer)
    assert "cleanup_policy has no effect: no table is ever dropped" in transfer.warning
    worker.http("PATCH", f"/connectors/{transfer.id}/config", {"table.limit": "5"})

    change = {"postgres_target": {"database": "other", "user": "not in the mask"}}
    api.endpoints.perform("Update", transfer.target.id, [f"{PG}.database"], settings=change)
    runtime = {"yc_runtime": {"job_count": 2}}
    updated = api.transfers.perform("Update", transfer.id, ["runtime"], runtime=runtime).response
    expected = {"target.database": "other", "target.user": "ann", "target.password": "********"}
    expected |= {"tasks.max": "2", "table.limit": "5", "transfer.id": transfer.id}
    assert worker.config(transfer.id).items() >= expected.items()
    assert updated.warning.endswith("keys that no field shows: table.limit")

    api.endpoints.perform("Update", transfer.source.id, ["settings.kafka_source.parser"])
    assert not {"parser", "parser.fields"} & worker.config(transfer.id).keys()


def test_an_update_that_is_refused_changes_nothing(worker, api):
    transfer = api.transfer()
    worker.http("PATCH", f"/connectors/{transfer.id}/config", {"parser.system.columns": "false"})
    before = api.transfers.call("Get", transfer.id)
    moved, own_id = postgres_target(connection=on_premise(port=2)), transfer.target.id
    elsewhere = {"postgres_target": {"connection": on_premise(port=2)}}
    refusal = api.endpoints.refusal
    assert f"{PG}.password: must be sent again" in refusal(
        "Update", own_id, [f"{PG}.connection"], settings=elsewhere
    )
    assert f"{PG}.user: is required" in refusal("Update", own_id, [f"{PG}.user"])
    assert "must stay a postgres_target" in refusal("Update", own_id, settings=kafka_source())
    assert "'folder_id' is not a field" in refusal("Update", own_id, ["folder_id"])
    assert f"would break transfer {transfer.id}" in refusal(
        "Update", transfer.source.id, ["settings.kafka_source.parser"]
    )
    assert api.transfers.call("Get", transfer.id) == before
    api.endpoints.perform("Update", own_id, ["settings"], settings=moved)
    assert worker.config(transfer.id)["target.hosts"] == "127.0.0.1:2"


def test_an_endpoints_password_does_not_follow_an_address_from_another_interface(worker, api):
    login = {"basic": {"user": "ann", "password": {"raw": SECRET}}}
    transfer = api.transfer(kafka_source(parser=registry_parser("http://127.0.0.1:1", auth=login)))
    path, secret = f"/connectors/{transfer.id}/config", "parser.basic.auth.user.info"
    proxy = {"parser.proxy.host": "127.0.0.1", "parser.proxy.port": "2", "target.password": SECRET}
    guess = {"parser.basic.auth.credentials.source": "USER_INFO", secret: "a:guess"}
    code, answer = worker.http("PATCH", path, proxy | guess)
    assert code == 200, answer
    refusal = api.transfers.refusal("Update", transfer.id, ["name"], name="new")
    assert "parser.proxy.host: was set through another interface" in refusal
    worker.http("PATCH", path, {secret: f"ann:{SECRET}"})
    assert api.transfers.perform("Update", transfer.id, ["name"], name="new").response.name == "new"


def test_an_endpoint_is_in_use_until_its_transfer_goes_through_any_interface(worker, api):
    transfer = api.transfer()
    own_id = transfer.source.id
    refused = f"FAILED_PRECONDITION Endpoint {own_id} is used by connector {transfer.id}"
    assert api.endpoints.refusal("Delete", own_id) == refused
    worker.http("DELETE", f"/connectors/{transfer.id}")
    api.endpoints.perform("Delete", own_id)
    ends = {"source_id": own_id, "target_id": transfer.target.id}
    refused = api.transfers.refusal("Create", folder_id=FOLDER, type="INCREMENT_ONLY", **ends)
    assert refused == f"NOT_FOUND Endpoint {own_id} not found"


def test_a_field_from_a_newer_client_is_refused(api):
    request = api.endpoints.request("Create", folder_id=FOLDER, settings=kafka_source())
    request.settings.kafka_source.parser.ParseFromString(b"\xfa\x07\x00")
    with pytest.raises(grpc.RpcError, match="newer version of the API"):
        api.endpoints.client.Create(request)


def test_a_flat_transfer_is_shown_in_the_folder_of_the_cluster(worker, api):
    config = {"connector.class": "transfer", "topics": "a", "target": "postgresql"}
    config |= {"target.hosts": "127.0.0.1:1", "target.database": "d", "target.user": "u"}
    config |= {"target.password": SECRET, "parser": "json", "parser.fields": "id:int64:key"}
    worker.http(
        "POST", "/connectors", {"name": "flat", "config": config, "initial_state": "STOPPED"}
    )
    [shown] = api.transfers.call("List", folder_id=CLUSTER).transfers
    source = as_dict(shown.source.settings.kafka_source)
    column = {"name": "id", "type": "INT64", "key": True}
    assert source["parser"] == {"json_parser": {"data_schema": {"fields": {"fields": [column]}}}}
    assert (shown.target.settings.postgres_target.user, SECRET in str(shown)) == ("u", False)
    assert "change it as a connector" in api.transfers.refusal("Update", "flat", ["name"])
    api.transfers.perform("Delete", "flat")
    assert worker.http("GET", "/connectors")[1] == []


def test_rest_serves_the_same_calls_and_a_retry_creates_nothing(worker, api):
    def post(path, body, key=""):
        return worker.http(
            "POST", path, {"folderId": "rest", **body}, headers={"Idempotency-Key": key}
        )

    source = post("/v1/endpoint", {"settings": kafka_source()}, "once")
    assert post("/v1/endpoint", {"settings": kafka_source()}, "once") == source
    assert worker.http("GET", "/v1/endpoints/list/rest")[1]["endpoints"] == [
        worker.http("GET", f"/v1/endpoint/{source[1]['metadata']['endpointId']}")[1]
    ]
    ends = {"sourceId": source[1]["response"]["id"], "targetId": api.endpoint(postgres_target())}
    own_id = post("/v1/transfer", {"type": "INCREMENT_ONLY", **ends})[1]["response"]["id"]
    path = f"/v1/transfer/{own_id}"
    update = {"updateMask": "description", "description": "new"}
    assert worker.http("PATCH", path, update)[1]["response"]["description"] == "new"
    assert worker.http("POST", f"{path}:deactivate")[1]["done"]
    assert worker.http("GET", "/v1/transfers/list/rest")[1]["transfers"][0]["status"] == "CREATED"
    assert worker.http("DELETE", path)[0] == 200
    gone = {"code": 5, "message": f"Transfer {own_id} not found", "details": []}
    assert worker.http("GET", path) == (404, gone)


@pytest.mark.slow
def test_a_transfer_takes_over_a_group_into_postgresql_and_keeps_its_position(
    request, worker, api, kafka, unique
):
    database = Postgresql(request.getfixturevalue, unique("db").replace("-", "_"))
    request.addfinalizer(database.close)
    topic, old_id = unique("events").replace("-", "_"), unique("dtt")

    def send(numbers):
        rows = ({"id": number, "address": {"city": f"city {number}"}} for number in numbers)
        produce(kafka.bootstrap, topic, [*map(orjson.dumps, rows)])

    def holds(numbers):
        rows = sorted((row["id"], row["city"]) for row in database.read(topic))
        return rows == [(number, f"city {number}") for number in numbers]

    create_topic(kafka.bootstrap, topic)
    send(range(5))
    predecessor = Consumer(client_config(kafka.bootstrap) | {"group.id": old_id})
    predecessor.commit(offsets=[TopicPartition(topic, 0, 2)], asynchronous=False)
    predecessor.close()

    access = {k: v for k, v in database.config.items() if k not in ("target", "target.database")}
    worker.http("PUT", "/connections/c9qpg", {"type": "postgresql", "config": access})
    managed = {"connection": {"mdb_cluster_id": "c9qpg"}, "user": database.server.user}
    target = postgres_target(database=database.name, cleanup_policy="TRUNCATE", **managed)
    brokers = {"on_premise": {"broker_urls": [kafka.bootstrap]}}
    labels = {"tailrace-transfer-id": old_id}
    transfer = api.transfer(kafka_source(topic, connection=brokers), target, labels=labels)
    assert (transfer.id, api.status(old_id)) == (old_id, "CREATED")
    ends = {"source_id": transfer.source.id, "target_id": transfer.target.id}
    twice = api.transfers.refusal("Create", folder_id=FOLDER, labels=labels, **ends)
    assert twice.startswith("ALREADY_EXISTS")

    api.transfers.perform("Activate", old_id)
    eventually(lambda: holds(range(2, 5)))
    assert api.status(old_id) == "RUNNING"
    api.transfers.perform("Deactivate", old_id)
    eventually(lambda: api.status(old_id) == "STOPPED")
    assert [*group_offsets(kafka.bootstrap, old_id).values()] == [5]
    database.sql(f"DELETE FROM {topic} WHERE id = 2")
    send(range(5, 8))
    api.transfers.perform("Activate", old_id)
    eventually(lambda: holds(range(3, 8)))


@pytest.mark.slow
def test_endpoints_and_transfers_outlive_their_worker(kafka, unique):
    group = unique("cluster")
    with YandexWorker(kafka.bootstrap, group, tls=True) as first:
        transfer = Api(first).transfer()
    with YandexWorker(kafka.bootstrap, group, tls=True) as second:
        assert Api(second).transfers.call("Get", transfer.id) == transfer
