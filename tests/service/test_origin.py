"""The notes that an interface keeps with a connector never describe another config."""

import asyncio

import faust
import orjson
import pytest

from tailrace.config.files import Definition
from tailrace.config.worker import WorkerSettings
from tailrace.service import connectors
from tailrace.tables.cluster import Cluster

MIRROR = {
    "connector.class": "mirror",
    "source.cluster.alias": "source",
    "source.cluster.bootstrap.servers": "127.0.0.1:1",
}
NOTES = {"made": "here"}


def store(cluster, spec):
    spec = spec.model_copy(update={"revision": spec.revision + 1})
    cluster.specs._index(orjson.dumps([spec.name, spec.revision]), spec.encode())
    return cluster.specs[spec.name]


@pytest.fixture
async def cluster():
    return Cluster(faust.App("origin"), WorkerSettings.parse({})[0])


@pytest.fixture
async def service(cluster, monkeypatch):
    async def submit(cluster, spec):
        return store(cluster, spec) if cluster.specs[spec.name].revision == spec.revision else None

    monkeypatch.setattr(connectors, "submit", submit)
    monkeypatch.setattr(cluster, "catch_up", lambda _: asyncio.sleep(0))
    service = connectors.Connectors(cluster)
    await service.create(Definition("a", MIRROR), NOTES)
    return service


async def test_notes_last_as_long_as_their_config(service):
    await service.set_state("a", "PAUSED")
    await service.put("a", MIRROR)
    assert service.origin("a") == NOTES
    await service.patch("a", {"topics": "other"})
    assert service.origin("a") == {}


async def test_notes_go_when_an_older_release_changes_the_config(service, cluster):
    spec = cluster.specs["a"]
    store(cluster, spec.model_copy(update={"config": spec.config | {"topics": "other"}}))
    assert service.origin("a") == {}


async def test_concurrent_updates_all_count_and_notes_alone_restart_nothing(service, cluster):
    def adding(note):
        return lambda spec: (spec.config, spec.origin | {note: ""})

    run = cluster.specs["a"].run
    await asyncio.gather(*(service.update("a", adding(note)) for note in "xyz"))
    assert service.origin("a").keys() == {*NOTES, *"xyz"}
    assert cluster.specs["a"].run == run
    with pytest.raises(connectors.NotFound):
        await service.update("b", adding("x"))
