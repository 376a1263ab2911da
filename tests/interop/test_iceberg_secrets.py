"""Each kind of catalog in a real worker, with secrets that its servers refuse or repeat."""

from tailrace.testing.sandbox import Worker
from tests.support.catalogs import prefixed
from tests.support.kafka import create_topic
from tests.support.rest_gateway import Gateway, error
from tests.support.waiting import eventually

S3A = "iceberg.hadoop.fs.s3a."
PROVIDER = "client.credentials-provider."
CLOSED = "127.0.0.1:1"


def configs(echo):
    store = {
        f"{S3A}endpoint": echo,
        f"{S3A}endpoint.region": "ru-central1",
        f"{S3A}access.key": "hunter2a",
        f"{S3A}secret.key": "hunter2b",
        f"{S3A}session.token": "hunter2c",
        "warehouse": "s3a://lake/warehouse",
    }
    rest = {"type": "rest", "uri": echo}
    signing = {"rest.access-key-id": "hunter2d", "rest.secret-access-key": "hunter2e"}
    glue = {f"{PROVIDER}{name}": f"hunter2{name}" for name in ("access-key-id", "session-token")}
    for keys in (
        {"uri": f"thrift://{CLOSED}"},
        rest | {"token": "hunter2f", "header.X-Key": "Key hunter2g"},
        rest | {"credential": "me:hunter2h", "oauth2-server-uri": f"{echo}/t?key=hunter2i"},
        rest | signing | {"rest.sigv4-enabled": "true", "rest.session-token": "hunter2j"},
        {"type": "glue", "glue.endpoint": echo, f"{PROVIDER}secret-access-key": "hunter2k"} | glue,
        {"type": "jdbc", "uri": f"jdbc:postgresql://{CLOSED}/db?password=hunter2l"},
    ):
        yield prefixed(store | keys)


def test_no_secret_shows_in_the_api_or_the_log(kafka, unique):
    topic, shown = unique("events"), []
    create_topic(kafka.bootstrap, topic, 1)
    sink = {"connector.class": "iceberg", "topics": topic, "iceberg.tables": "db.t"}

    def repeat(request):
        status, answer = error(403, " ".join([request.target, *request.headers.values()[::-1]]))
        return status, answer | answer["error"]

    def trace(name):
        tasks = worker.request("GET", f"/connectors/{name}/status")[1].get("tasks", ())
        return any("cannot" in task.get("trace", "") for task in tasks)

    with Gateway(1) as echo, Worker(kafka.bootstrap, unique("cluster")) as worker:
        echo.intercept, names = repeat, []
        for config in configs(echo.uri):
            names.append(unique("sink"))
            shown.append(worker.request("PUT", f"/connectors/{names[-1]}/config", sink | config))
            assert shown[-1][0] == 201, shown[-1]
            path = "/connector-plugins/iceberg/config/validate"
            shown.append(worker.request("PUT", path, sink | config | {"name": names[-1]}))
        for name in names:
            eventually(lambda name=name: trace(name))
            for part in ("", "/config", "/tasks", "/status"):
                shown.append(worker.request("GET", f"/connectors/{name}{part}"))
        shown.append(worker.log_path.read_text())
    assert "cannot open the Iceberg catalog" in shown[-1]
    assert [each for each in shown if "hunter2" in str(each)] == []
