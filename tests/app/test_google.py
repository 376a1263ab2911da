"""Google's connector routes, through Google's own client."""

from datetime import timedelta
from functools import partial

import pytest
from google.api_core import exceptions
from google.cloud import managedkafka_v1 as kafka_api
from google.cloud.managedkafka_v1.services.managed_kafka_connect.transports import (
    ManagedKafkaConnectRestTransport,
)
from google.oauth2.credentials import Credentials

from tailrace.config.secrets import MASK
from tests.support.waiting import eventually

State = kafka_api.Connector.State
PIN = "pin-1234"


@pytest.fixture
def parent(shared_group):
    return f"projects/any/locations/here/connectClusters/{shared_group}"


@pytest.fixture
def client(worker):
    transport = ManagedKafkaConnectRestTransport(host=worker.url, credentials=Credentials("dummy"))
    with kafka_api.ManagedKafkaConnectClient(transport=transport) as opened:
        yield opened


@pytest.fixture
def create(client, parent, probe):
    def make(name=probe.name, configs=(), **fields):
        connector = kafka_api.Connector(configs=probe.config | dict(configs), **fields)
        return client.create_connector(parent=parent, connector=connector, connector_id=name)

    return make


def update(client, name, *paths, **fields):
    connector = kafka_api.Connector(name=name, **fields)
    return client.update_connector(connector=connector, update_mask={"paths": paths})


def violations(error):
    return {each["field"]: each["description"] for each in error.details[0]["fieldViolations"]}


def test_a_connectors_life(client, create, parent, worker, probe):
    made = create()
    name = f"{parent}/connectors/{probe.name}"
    assert (made.name, made.configs, made.state) == (name, probe.config, State.RUNNING)
    assert "task_restart_policy" not in made
    with pytest.raises(exceptions.Conflict) as twice:
        create()
    assert twice.value.response.json()["error"]["status"] == "ALREADY_EXISTS"

    eventually(probe.is_working)
    starts = probe.events().count("start")
    client.restart_connector(name=name)
    eventually(lambda: probe.events().count("start") > starts)
    for order, state in ((client.pause_connector, "PAUSED"), (client.stop_connector, "STOPPED")):
        order(name=name)
        eventually(lambda state=state: client.get_connector(name=name).state.name == state)
        eventually(lambda: not probe.is_working())
    client.resume_connector(name=name)
    eventually(probe.is_working)

    client.delete_connector(name=name)
    assert worker.request("GET", "/connectors")[1] == []
    for call in (client.get_connector, client.delete_connector, client.pause_connector):
        with pytest.raises(exceptions.NotFound, match=probe.name):
            call(name=name)
    with pytest.raises(exceptions.NotFound):
        update(client, name, "*", configs=probe.config)


def test_the_restart_policy_governs_failed_tasks(client, create, worker, probe):
    probe.set_fault("fatal")
    name = create().name
    eventually(lambda: client.get_connector(name=name).state == State.FAILED)
    assert "restart" not in probe.status(worker)["tasks"][0]

    def restarts():
        return probe.status(worker)["tasks"][0].get("restart", {})

    slow = {"minimum_backoff": timedelta(hours=1)}
    update(client, name, "task_restart_policy", task_restart_policy=slow)
    eventually(lambda: "next" in restarts())
    assert restarts()["count"] == 0

    quick = {"minimum_backoff": timedelta(seconds=0.1), "maximum_backoff": timedelta(seconds=0.2)}
    changed = update(client, name, "task_restart_policy", task_restart_policy=quick)
    assert changed.task_restart_policy == kafka_api.TaskRetryPolicy(**quick)
    assert changed.configs == probe.config
    eventually(lambda: restarts().get("count", 0) >= 2)
    probe.set_fault(None)
    eventually(lambda: probe.is_working() and client.get_connector(name=name).state == 2)

    assert "task_restart_policy" not in update(client, name, "task_restart_policy")
    probe.set_fault("fatal")
    eventually(lambda: probe.states(worker) == ["FAILED"] and not restarts())


def test_an_update_keeps_what_it_does_not_name_and_secrets_stay_put(client, create, worker, probe):
    own = {"name": probe.name, "probe.pin": PIN, "probe.endpoint": "here"}
    made = create(configs=own, task_restart_policy={})
    assert made.configs == probe.config | own | {"probe.pin": MASK}
    change = partial(update, client, made.name)

    wider = change("configs", configs={**made.configs, "tasks.max": "2"})
    assert "task_restart_policy" in wider and wider.configs["tasks.max"] == "2"
    assert change("configs.tasks.max", configs={"topics": "ignored"}).configs == made.configs
    with pytest.raises(exceptions.BadRequest) as moved:
        change("configs.probe.endpoint", configs={"probe.endpoint": "elsewhere"})
    assert "must be sent again" in violations(moved.value)['connector.configs["probe.pin"]']
    assert client.get_connector(name=made.name).configs == made.configs

    whole = change("*", configs=probe.config)
    assert whole.configs == probe.config and "task_restart_policy" not in whole


def test_pages_hold_every_connector_once(client, parent, worker, probe):
    names = ["A->B.Mirror", "b", "c:d", "z" * 200, "é"]
    for name in names:
        new = {"name": name, "config": probe.config, "initial_state": "STOPPED"}
        assert worker.request("POST", "/connectors", new)[0] == 201
    pages = client.list_connectors(request={"parent": parent, "page_size": 2}).pages
    first = next(pages)
    client.delete_connector(name=first.connectors[-1].name)
    listed = [[each.name for each in page.connectors] for page in (first, *pages)]
    whole = [f"{parent}/connectors/{name}" for name in sorted(names)]
    assert listed == [whole[:2], whole[2:4], whole[4:]]
    client.pause_connector(name=whole[2])
    assert client.get_connector(name=whole[2]).state == State.PAUSED
    client.delete_connector(name=whole[4])


def test_refusals_name_the_field(worker, parent, probe):
    path, good = f"/v1/{parent}/connectors", {"configs": probe.config}
    new, policy = f"{path}?connectorId=a", "connector.taskRestartPolicy"
    backwards = {"minimumBackoff": "9s", "maximum_backoff": "1s"}
    for method, url, body, field in (
        ("POST", path, good, "connectorId"),
        ("POST", f"{path}?connectorId=Big", good, "connectorId"),
        ("POST", f"{new}&validateOnly=true", good, "validateOnly"),
        ("POST", new, {"config": {}}, "connector.config"),
        ("POST", new, {}, 'connector.configs["connector.class"]'),
        ("POST", new, {"configs": {"a": {}}}, 'connector.configs["a"]'),
        ("POST", new, {"configs": probe.config | {"name": "b"}}, 'connector.configs["name"]'),
        ("POST", new, good | {"taskRestartPolicy": backwards}, f"{policy}.maximumBackoff"),
        ("GET", f"{path}?pageSize=-1", None, "pageSize"),
        ("GET", f"{path}?pageToken=nonsense", None, "pageToken"),
        ("POST", f"{path}/a:pause", {"force": True}, "force"),
    ):
        status, reply = worker.request(method, url, body)
        error = reply["error"]
        assert (status, error["code"], error["status"]) == (400, 400, "INVALID_ARGUMENT"), url
        assert [each["field"] for each in error["details"][0]["fieldViolations"]] == [field]
        assert error["message"].startswith(field) and "tailrace.restart" not in error["message"]
    assert worker.request("GET", path) == (200, {"connectors": []})

    for method, url, body, expected in (
        ("GET", "/v1/projects/p/locations/l/connectClusters/other/connectors", None, "NOT_FOUND"),
        ("GET", "/v1/projects/p/locations/l/clusters", None, "NOT_FOUND"),
        ("PUT", f"{path}/a", good, "UNIMPLEMENTED"),
        ("POST", new, {"configs": {"a": "x" * 300_000}}, "RESOURCE_EXHAUSTED"),
    ):
        assert worker.request(method, url, body)[1]["error"]["status"] == expected
