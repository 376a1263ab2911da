"""Yandex's API on a real worker: over REST, and over gRPC with Yandex's own SDK."""

import base64
import subprocess
import sys

import grpc
import orjson
import pytest
from yandex.cloud.endpoint.api_endpoint_service_pb2 import ListApiEndpointsRequest
from yandex.cloud.endpoint.api_endpoint_service_pb2_grpc import ApiEndpointServiceStub
from yandex.cloud.mdb.kafka.v1 import connector_service_pb2 as calls
from yandex.cloud.mdb.kafka.v1.cluster_service_pb2 import ListClustersRequest
from yandex.cloud.mdb.kafka.v1.cluster_service_pb2_grpc import ClusterServiceStub
from yandex.cloud.mdb.kafka.v1.connector_pb2 import Connector
from yandex.cloud.mdb.kafka.v1.connector_service_pb2_grpc import ConnectorServiceStub
from yandex.cloud.operation.operation_service_pb2 import GetOperationRequest
from yandex.cloud.operation.operation_service_pb2_grpc import OperationServiceStub

from tailrace.testing.sandbox import SandboxError, Worker
from tests.support import yandex
from tests.support.iceberg import read_table
from tests.support.kafka import create_topic, group_offsets, partitions_of, produce, read_to_end
from tests.support.s3 import read_objects
from tests.support.waiting import eventually
from tests.support.yandex import CLUSTER, JSON_VALUES, READ_TOKEN, SECRET, TOKEN, YandexWorker

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:yandexcloud")

TYPES = "type.googleapis.com/yandex.cloud.mdb.kafka.v1."
S3 = "connector_config_s3_sink"
LIST = calls.ListConnectorsRequest(cluster_id=CLUSTER)


@pytest.fixture(scope="module")
def started(kafka, unique):
    with YandexWorker(kafka.bootstrap, unique("cluster"), tls=True) as worker:
        yield worker
        assert SECRET not in worker.log_path.read_text()


@pytest.fixture
def worker(started):
    yield started
    started.delete_all()


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code().name, caught.value.details()


def ids(numbers):
    return [orjson.dumps({"id": number}) for number in numbers]


def test_a_connector_lives_and_goes_over_rest(worker):
    store = {"endpoint": yandex.NOWHERE, "accessKeyId": "KEYID"}
    connection = {"bucketName": "bucket", "externalS3": store | {"secretAccessKey": SECRET}}
    sink = {"topics": "a|b.*", "s3Connection": connection}
    spec = {"name": "archive", "connectorConfigS3Sink": sink}
    status, operation = worker.rest("POST", data=orjson.dumps({"connectorSpec": spec}))
    connector = {
        "name": "archive",
        "clusterId": CLUSTER,
        "health": "ALIVE",
        "status": "RUNNING",
        "connectorConfigS3Sink": sink | {"s3Connection": connection | {"externalS3": store}},
    }
    assert (status, operation["done"]) == (200, True)
    assert operation["response"] == {"@type": f"{TYPES}Connector", **connector}
    assert operation["metadata"] == {
        "@type": f"{TYPES}CreateConnectorMetadata",
        "clusterId": CLUSTER,
        "connectorName": "archive",
    }
    assert worker.http("GET", f"/operations/{operation['id']}") == (200, operation)
    assert worker.rest("GET", "/archive") == (200, connector)
    assert worker.rest("GET") == (200, {"connectors": [connector]})
    defaults = {"aws.s3.region": "ru-central1", "file.compression.type": "none", "tasks.max": "1"}
    assert worker.config("archive").items() >= defaults.items()
    assert worker.config("archive")["aws.s3.endpoint"] == f"https://{yandex.NOWHERE}"

    change = {"tasksMax": 2, "connectorConfigS3Sink": {"topics": "not in the mask"}}
    update = {"updateMask": "connectorSpec.tasksMax", "connectorSpec": change}
    assert worker.rest("PATCH", "/archive", update)[0] == 200
    assert worker.rest("GET", "/archive")[1] == connector | {"tasksMax": "2"}
    assert worker.rest("POST", "/pause/archive")[1]["response"]["status"] == "PAUSED"
    assert worker.rest("POST", "/resume/archive")[1]["response"]["status"] == "RUNNING"
    deletion = worker.rest("DELETE", "/archive")[1]
    assert deletion["response"] == {"@type": "type.googleapis.com/google.protobuf.Empty"}
    assert worker.http("GET", f"/operations/{deletion['id']}") == (200, deletion)
    gone = {"code": 5, "message": "Connector archive not found", "details": []}
    assert worker.rest("GET", "/archive") == (404, gone)


@pytest.mark.parametrize("make", [yandex.mirror, yandex.s3_sink, yandex.iceberg_sink])
def test_the_sdk_gets_back_what_it_sent_but_for_secrets(worker, make):
    spec = make("one") | {"properties": {"errors.tolerance": "none"}}
    result = worker.perform("Create", connector_spec=spec)
    assert (result.meta.cluster_id, result.meta.connector_name) == (CLUSTER, "one")
    assert yandex.spec_in(result.response) == yandex.without_secrets(spec)
    assert worker.sdk().client(ConnectorServiceStub).List(LIST).connectors[0].name == "one"
    assert SECRET not in str((worker.rest("GET"), worker.config("one")))
    assert worker.perform("Delete", connector_name="one").operation.done


def test_pages_hold_each_connector_once_while_others_come_and_go(worker):
    names = ["a", "b", "n" * 200 + "1", "n" * 200 + "2", "z"]
    for name in names:
        assert worker.rest("POST", body={"connectorSpec": yandex.s3_sink(name)})[0] == 200
    seen, token = [], ""
    while token or not seen:
        page = worker.rest("GET", f"?pageSize=1&pageToken={token}")[1]
        seen += [connector["name"] for connector in page["connectors"]]
        token = page.get("nextPageToken", "")
        assert len(token) <= 100
        worker.rest("DELETE", f"/{seen[-1]}")
    assert sorted(seen) == names


def test_a_repeated_idempotency_key_repeats_nothing(worker):
    body, key = {"connectorSpec": yandex.s3_sink()}, {"Idempotency-Key": "first"}
    first, again = (worker.rest("POST", body=body, headers=key)[1] for _ in range(2))
    assert first["id"] == again["id"]
    status, error = worker.rest("POST", body=body)
    assert (status, error["code"]) == (409, 6)
    worker.rest("POST", "/pause/archive", headers=key)
    worker.rest("POST", "/resume/archive")
    worker.rest("POST", "/pause/archive", headers=key)
    assert worker.rest("GET", "/archive")[1]["status"] == "RUNNING"


def test_a_stored_secret_stays_through_updates_but_goes_to_no_new_address(worker):
    spec = yandex.s3_sink() | {"properties": {"my.password": SECRET}}
    created = worker.rest("POST", body={"connectorSpec": spec})[1]["response"]
    assert created["properties"] == {"my.password": "********"}
    masked = {"properties": created["properties"] | {"file.name.prefix": "in/"}}
    reply = worker.rest(
        "PATCH", "/archive?updateMask=connectorSpec.properties", {"connectorSpec": masked}
    )
    assert reply[1]["response"]["properties"] == masked["properties"]

    path = f"connector_spec.{S3}.s3_connection.external_s3"
    moved = {S3: {"s3_connection": {"external_s3": {"endpoint": "127.0.0.1:2"}}}}
    update = {"updateMask": f"{path}.endpoint", "connectorSpec": moved}
    status, error = worker.rest("PATCH", "/archive", update)
    assert status == 400
    assert f"{path}.secret_access_key: must be sent again" in error["message"]
    assert "connector_spec.properties[my.password]: must be sent again" in error["message"]


def test_a_change_through_connects_api_shows_here(worker):
    worker.rest("POST", body={"connectorSpec": yandex.s3_sink()})
    worker.http("PATCH", "/connectors/archive/config", {"topics": "other", "file.name.prefix": "p"})
    connector = worker.rest("GET", "/archive")[1]
    assert connector["connectorConfigS3Sink"]["topics"] == "other"
    assert connector["properties"] == {"file.name.prefix": "p"}
    assert SECRET not in str(connector)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (yandex.s3_sink("a b"), "connector_spec.name: must be"),
        (yandex.s3_sink() | {"tasks_max": "0"}, "connector_spec.tasks_max: "),
        (yandex.s3_sink(topics=""), f"connector_spec.{S3}.topics: "),
        (yandex.s3_sink(bucket=""), f"connector_spec.{S3}.s3_connection.bucket_name: "),
        (yandex.s3_sink(file_compression_type="rar"), f"connector_spec.{S3}.file_compression_type"),
        (
            yandex.s3_sink() | {"properties": {"task.max": "1"}},
            "connector_spec.properties[task.max]",
        ),
        (yandex.iceberg_sink(tables=""), "connector_spec.connector_config_iceberg_sink.static_tab"),
        ({"name": "none"}, "connector_spec.connector_config: set exactly one of"),
    ],
)
def test_both_transports_name_the_field_at_fault(worker, spec, message):
    status, error = worker.rest("POST", body={"connectorSpec": spec})
    assert (status, error["code"], error["message"][: len(message)]) == (400, 3, message)
    code, details = refusal(worker.perform, "Create", connector_spec=spec)
    assert (code, details) == ("INVALID_ARGUMENT", error["message"])
    assert worker.rest("GET") == (200, {})


@pytest.mark.parametrize(
    ("method", "path", "data", "status", "code", "word"),
    [
        ("GET", "?pageSize=1001", None, 400, 3, "page_size"),
        ("GET", "?pageToken=nonsense", None, 400, 3, "page_token"),
        ("PATCH", "/none", b'{"connectorSpec": {}}', 404, 5, "none"),
        ("PATCH", "/none", b"", 400, 3, "connector_spec"),
        ("POST", "/pause/none", None, 404, 5, "none"),
        ("GET", "/a/b/c", None, 404, 5, "Not Found"),
        ("PUT", "/a", None, 405, 12, "Not Allowed"),
        ("POST", "", b"{", 400, 3, "JSON"),
        pytest.param("POST", "", b'{"a":' * 40_000, 400, 3, "JSON", id="deep"),
        pytest.param("POST", "", b" " * 300_000, 413, 8, "size", id="large"),
    ],
)
def test_rest_errors_have_yandexs_form(worker, method, path, data, status, code, word):
    answered, error = worker.rest(method, path, data=data)
    assert (answered, error["code"], error["details"]) == (status, code, [])
    assert word in error["message"]


def test_only_the_workers_own_cluster_is_there(worker):
    clusters = worker.sdk().client(ClusterServiceStub)
    [cluster] = clusters.List(ListClustersRequest(folder_id="any", filter='name="main"')).clusters
    assert (cluster.id, cluster.name) == (CLUSTER, "main")
    assert not clusters.List(ListClustersRequest(filter='name="other"')).clusters
    assert worker.http("GET", f"/managed-kafka/v1/clusters/{CLUSTER}")[1]["name"] == "main"
    status, error = worker.http("GET", "/managed-kafka/v1/clusters/other/connectors")
    assert (status, error["message"].partition(":")[0]) == (404, "cluster_id")
    assert worker.http("GET", "/operations/unknown")[1]["code"] == 5


def test_grpc_refuses_large_deep_and_compressed_messages(worker):
    with worker.channel() as channel:
        create = channel.unary_unary("/yandex.cloud.mdb.kafka.v1.ConnectorService/Create")
        token = [("authorization", f"Bearer {TOKEN}")]
        assert refusal(create, bytes(300_000), metadata=token)[0] == "RESOURCE_EXHAUSTED"
        groups = b"\x7b" * 50_000 + b"\x7c" * 50_000
        for data in (groups, b"\xff"):
            code, details = refusal(create, data, metadata=token)
            assert (code, details[:8]) == ("INVALID_ARGUMENT", "request:")
        zipped = {"metadata": token, "compression": grpc.Compression.Gzip}
        assert refusal(create, bytes(300_000), **zipped)[0] == "UNIMPLEMENTED"


def test_the_tokens_mean_the_same_on_both_transports(worker):
    for token, answers in (("wrong", [(401, 16)] * 2), (READ_TOKEN, [(200, None), (403, 7)])):
        replies = worker.rest("GET", token=token), worker.rest("POST", "/pause/a", token=token)
        assert [(status, body.get("code")) for status, body in replies] == answers
    pause = calls.PauseConnectorRequest(cluster_id=CLUSTER, connector_name="a")
    with worker.channel() as channel:
        assert refusal(ConnectorServiceStub(channel).List, LIST)[0] == "UNAUTHENTICATED"
    stranger = worker.sdk(iam_token="wrong").client(ConnectorServiceStub)
    assert refusal(stranger.List, LIST)[0] == "UNAUTHENTICATED"
    for credentials in ({"iam_token": READ_TOKEN}, {"token": READ_TOKEN}):
        reader = worker.sdk(**credentials).client(ConnectorServiceStub)
        assert not reader.List(LIST).connectors
        assert refusal(reader.Pause, pause)[0] == "PERMISSION_DENIED"


def test_only_the_full_token_sees_a_key_id(worker):
    operation = worker.rest("POST", "", {"connector_spec": yandex.s3_sink()})[1]
    for token in (TOKEN, READ_TOKEN):
        sdk = worker.sdk(iam_token=token)
        asked = GetOperationRequest(operation_id=operation["id"])
        replies = (
            worker.rest("GET", token=token),
            sdk.client(ConnectorServiceStub).List(LIST),
            sdk.client(OperationServiceStub).Get(asked).response.value,
        )
        assert ["KEYID" in str(reply) for reply in replies] == [token == TOKEN] * 3


def test_with_an_https_listener_the_grpc_port_takes_no_plain_text(worker):
    with grpc.insecure_channel(worker.endpoint) as channel:
        assert refusal(ConnectorServiceStub(channel).List, LIST)[0] == "UNAVAILABLE"


def test_discovery_needs_no_token_and_names_this_port(worker):
    with worker.channel() as channel:
        listed = ApiEndpointServiceStub(channel).List(ListApiEndpointsRequest())
    addresses = {endpoint.id: endpoint.address for endpoint in listed.endpoints}
    assert addresses.items() >= {
        (x, worker.endpoint) for x in ("iam", "managed-kafka", "operation")
    }


def test_a_worker_does_not_share_a_grpc_port(worker, kafka):
    with (
        pytest.raises(SandboxError, match=r"tailrace\.grpc\.port: cannot listen"),
        Worker(kafka.bootstrap, properties={"tailrace.grpc.port": worker.grpc_port}),
    ):
        pass


def test_a_worker_that_is_not_asked_loads_none_of_it():
    program = "import sys, tailrace.app.worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "tailrace.app.yandex.rest" in loaded
    assert not {"grpc", "yandex", "yandexcloud", "google.protobuf"} & set(loaded)


def test_a_mirror_copies_out_of_this_cluster_and_into_it(worker, kafka, target_kafka, unique):
    topic = unique("topic")
    here = {"alias": "here", "this_cluster": {}}
    there = {"alias": "there", "external_cluster": {"bootstrap_servers": target_kafka.bootstrap}}
    for server, source, target in ((kafka, here, there), (target_kafka, there, here)):
        create_topic(server.bootstrap, topic)
        produce(server.bootstrap, topic, [source["alias"].encode()] * 3)
        worker.perform("Create", connector_spec=yandex.mirror(unique("m"), topic, source, target))

    def copied(server, alias):
        assert partitions_of(server.bootstrap, f"{alias}.{topic}")
        messages = read_to_end(server.bootstrap, f"{alias}.{topic}")
        assert [message.value() for message in messages] == [alias.encode()] * 3

    eventually(lambda: (copied(target_kafka, "here"), copied(kafka, "there")))


def test_a_paused_s3_sink_has_no_connections_and_goes_on_from_its_position(
    worker, kafka, minio, bucket, unique
):
    name, topic = unique("archive"), unique("topic")
    create_topic(kafka.bootstrap, topic)
    produce(kafka.bootstrap, topic, ids(range(5)))
    spec = yandex.s3_sink(name, f"other|{topic[:-1]}.*", bucket, minio)
    worker.perform("Create", connector_spec=spec)

    def holds(count):
        lines = b"\n".join(read_objects(minio, bucket).values()).split()
        assert sorted(map(base64.b64decode, lines)) == ids(range(count))

    eventually(lambda: holds(5))
    assert worker.connections_to(minio.port)
    assert worker.perform("Pause", connector_name=name).response.status == Connector.PAUSED
    eventually(lambda: worker.task_states(name) == ["PAUSED"])
    eventually(lambda: not worker.connections_to(minio.port), timeout=5)
    produce(kafka.bootstrap, topic, ids(range(5, 9)))
    assert group_offsets(kafka.bootstrap, f"connect-{name}") == {(topic, 0): 5}
    worker.perform("Resume", connector_name=name)
    eventually(lambda: holds(9))


def test_a_paused_iceberg_sink_has_no_connections_and_goes_on_from_its_position(
    worker, kafka, minio, bucket, unique, tmp_path
):
    name, orders, users = unique("lake"), unique("orders"), unique("users")
    for topic, first in ((orders, 0), (users, 100)):
        create_topic(kafka.bootstrap, topic)
        produce(kafka.bootstrap, topic, ids(range(first, first + 3)))
    database = tmp_path / "catalog.db"
    catalog = {"catalog_uri": f"jdbc:sqlite:{database}", "warehouse": f"s3a://{bucket}/warehouse"}
    spec = yandex.iceberg_sink(
        *(name, f"{orders},{users}", "db.orders,db.users", minio),
        metastore_connection=catalog,
        control_config={"commit_interval_ms": "300"},
    )
    own = {"iceberg.catalog.type": "jdbc", "iceberg.tables.auto-create-enabled": "true"}
    worker.perform("Create", connector_spec=spec | {"properties": JSON_VALUES | own})

    def holds(table, numbers):
        assert sorted(row["id"] for row in read_table(database, table, minio)) == [*numbers]

    eventually(lambda: (holds("db.orders", range(3)), holds("db.users", range(100, 103))))
    worker.perform("Pause", connector_name=name)
    eventually(lambda: worker.task_states(name) == ["PAUSED"])
    eventually(lambda: not worker.connections_to(minio.port), timeout=5)
    produce(kafka.bootstrap, orders, ids(range(3, 6)))
    worker.perform("Resume", connector_name=name)
    eventually(lambda: holds("db.orders", range(6)))


def test_a_connector_whose_task_has_failed_reads_error(worker, kafka, minio, bucket, unique):
    name, topic = unique("archive"), unique("topic")
    create_topic(kafka.bootstrap, topic)
    produce(kafka.bootstrap, topic, [b"no JSON"])
    properties = JSON_VALUES | {"format.output.type": "jsonl"}
    spec = yandex.s3_sink(name, topic, bucket, minio) | {"properties": properties}
    worker.perform("Create", connector_spec=spec)
    eventually(lambda: worker.rest("GET", f"/{name}")[1]["status"] == "ERROR")
