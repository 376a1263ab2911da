"""`tailrace skip` for a sink that has only the rights that every sink needs."""

import pytest

from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.service.connectors import Conflict
from tailrace.service.letters import letter_box
from tailrace.service.skips import require_letter_rights
from tests.security.test_workers import documented_rights
from tests.support import kafka
from tests.support.memory_sink import MemorySink
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


async def test_the_default_topic_takes_rights_only_for_a_skip(broker, unique, monkeypatch):
    name, sink = unique("least"), MemorySink().install(monkeypatch)
    broker.add_scram_user(name)
    broker.allow(name, *documented_rights("Every sink", topic=name, name=name))
    kafka.create_topic(broker.bootstrap, name)
    kafka.produce(broker.bootstrap, name, [b"1", b"{", b"2"])
    keys = broker.keys("SCRAM-SHA-256", name)
    config = {"name": name, "connector.class": "memory", "topics": name}
    with RunningTask(broker.bootstrap, config, worker=keys) as failed:
        assert "tailrace skip" in failed.failure()

    plan = make_plan(config, WorkerSettings.parse(keys)[0])
    letters = plan.settings.letter_topic.name
    with pytest.raises(Conflict, match=rf"(?s)Nothing was skipped.*kafka-acls.sh.*{letters}"):
        await require_letter_rights(plan)
    with pytest.raises(InvalidConfig, match="has skipped no record"):
        async with letter_box(plan):
            pass

    broker.allow(
        name, *documented_rights("Dead letters and reports", letters=letters, reports=name)
    )
    await require_letter_rights(plan)
    config["tailrace.resolved"] = failed.error.way_out.token
    with RunningTask(broker.bootstrap, config, worker=keys):
        eventually(lambda: sink.column("value") == ["1", "2"])
    assert [each.value() for each in kafka.read_to_end(broker.bootstrap, letters)] == [b"{"]

    kafka.delete_topic(broker.bootstrap, letters)
    kafka.produce(broker.bootstrap, name, [b"3"])
    with RunningTask(broker.bootstrap, config, worker=keys):
        eventually(lambda: sink.column("value") == ["1", "2", "3"])
    assert not kafka.partitions_of(broker.bootstrap, letters)
