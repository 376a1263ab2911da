"""The rows of specs and status as release 0.2.0 wrote them, byte for byte."""

import faust
import orjson
import pytest

from tailrace.config.secrets import MASK
from tailrace.config.worker import WorkerSettings
from tailrace.service.connectors import Connectors
from tailrace.service.used_topics import used_topics
from tailrace.tables.cluster import Cluster
from tailrace.tables.status import TaskId

WORKER = "http://w:1/x"
SPEC = (
    b'{"format":1,"name":"a","revision":7,"request":"q","state":"RUNNING","config":{"name":"a",'
    b'"connector.class":"mirror","source.cluster.sasl.password":"hunter22"},"kind":"source",'
    b'"tasks":3,"secret_keys":["source.cluster.sasl.password"],"run":"r","task_runs":{"1":"s"},'
    b'"stopped_tasks":[2],"file_digest":"f","replay":"","resolved":["z"],"resolved_at":1.5}'
)
DELETED = (
    b'{"format":1,"name":"gone","revision":3,"request":"","state":"DELETED","config":{},'
    b'"kind":"unknown","tasks":0,"secret_keys":[],"run":"","task_runs":{},"stopped_tasks":[],'
    b'"file_digest":"","replay":"","resolved":[],"resolved_at":0.0}'
)
HOLDING = (
    b'{"format":1,"state":"RUNNING","run":"r","trace":null,"held":1,"holds":"KLUv/SBgtQIAgsUSGYCpL'
    b"QbE2Bd00o5pJ3M5hAldMty3CepEpkeExcY5gTkA5jjjbCeI6F5WiaztPUwJEyG2E5mWFrZxHdBdAnaiubkGpC7v9qXS"
    b'XTEIAgAw4wAEqgw=","restarts":null,"restart_at":null}'
)
FAILED = (
    b'{"format":1,"state":"FAILED","run":"s","trace":"boom","held":0,"holds":"","restarts":2,'
    b'"restart_at":1800000000.0}'
)


@pytest.fixture
async def cluster():
    settings, _ = WorkerSettings.parse({"bootstrap.servers": "127.0.0.1:1"})
    cluster = Cluster(faust.App("test"), settings)
    cluster.workers = (WORKER,)
    cluster.specs._take([(b'["a",7]', SPEC), (b'["gone",3]', DELETED)], 2)
    reports = [(b'["a",0,"http://w:1/x"]', HOLDING), (b'["a",1,"http://w:1/x"]', FAILED)]
    cluster.statuses._take(reports, 2)
    return cluster


async def test_every_field_is_read_and_would_be_written_again(cluster):
    reports = (cluster.statuses.of(TaskId("a", index))[WORKER] for index in (0, 1))
    rows = (cluster.specs["a"], cluster.specs["gone"], *reports)
    for row, written in zip(rows, (SPEC, DELETED, HOLDING, FAILED), strict=True):
        assert orjson.loads(written).items() <= orjson.loads(row.encode()).items()
        assert not row.model_extra


async def test_the_api_shows_them_as_before(cluster):
    connectors = Connectors(cluster)
    assert connectors.names() == ["a"]
    assert connectors.info("a")["config"]["source.cluster.sasl.password"] == MASK
    running, failed, stopped = connectors.status("a")["tasks"]
    assert running == {"id": 0, "state": "RUNNING", "worker_id": "w:1"}
    assert (failed["state"], failed["trace"], failed["restart"]["count"]) == ("FAILED", "boom", 2)
    assert stopped["state"] == "STOPPED"
    hold = {"topic": "t", "partition": 4, "cause": "lost", "fix": "wait", "resolve": "skip"}
    assert (await connectors.holds("a"))["holds"] == [hold]
    assert used_topics(cluster, "a") == {"a": {"topics": []}}
