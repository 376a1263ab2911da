import pytest

from tailrace.testing.sandbox import Worker
from tests.support import probe as probes
from tests.support.kafka import create_topic

QUICK = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 200}


@pytest.fixture(scope="session")
def probe_env(tmp_path_factory):
    return probes.install(tmp_path_factory.mktemp("plugins"))


@pytest.fixture(scope="session")
def new_worker(kafka, unique, probe_env):
    def make(group=None, properties=None, env=None, bootstrap=kafka.bootstrap):
        settings = QUICK | (properties or {})
        return Worker(bootstrap, group or unique("cluster"), settings, probe_env | (env or {}))

    return make


@pytest.fixture(scope="session")
def shared_group(unique):
    return unique("cluster")


@pytest.fixture(scope="session")
def shared_worker(new_worker, shared_group):
    with new_worker(shared_group) as started:
        yield started


@pytest.fixture
def worker(shared_worker):
    yield shared_worker
    for name in shared_worker.request("GET", "/connectors")[1]:
        shared_worker.request("DELETE", f"/connectors/{name}")


@pytest.fixture
def probe(kafka, unique, tmp_path):
    topic = unique("topic")
    create_topic(kafka.bootstrap, topic, 3)
    return probes.Probe(unique("probe"), topic, tmp_path)
