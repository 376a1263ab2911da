"""A dead-letter topic that the connector may write, and not read."""

import asyncio

import pytest

from tailrace.core.errors import Fatal
from tailrace.service.letters import letter_box
from tests.support import kafka
from tests.support.memory_sink import MemorySink
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


def test_letters_are_written_and_a_replay_is_refused_before_it_can_fail_the_tasks(
    broker, unique, monkeypatch
):
    sink, user = MemorySink().install(monkeypatch), unique("writer")
    topic, dead = f"{user}-in", f"{user}-dead"
    for name in (topic, dead):
        kafka.create_topic(broker.bootstrap, name)
    rights = [f"topic {topic} Read", f"topic {dead} Write", f"group connect-{user} Read"]
    broker.allow(user, *rights, "topic __tailrace-* Read Write Create")
    config = {"name": user, "connector.class": "memory", "topics": topic}
    config |= {"errors.tolerance": "all", "errors.deadletterqueue.topic.name": dead}
    kafka.produce(broker.bootstrap, topic, [b"{", b"1"])
    with RunningTask(broker.bootstrap, config, worker=broker.keys("MTLS", user)) as task:
        eventually(lambda: sink.column("value") == ["1"] or task.error is not None)
    assert task.error is None

    async def goal(may_read):
        worker = broker.keys("MTLS", user) | broker.keys("MTLS", prefix=may_read)
        async with letter_box(RunningTask(broker.bootstrap, config, worker=worker).plan) as box:
            return await box.goal()

    for may_read in ("consumer.", "producer."):
        with pytest.raises(Fatal, match=f"{dead}.*TOPIC_AUTHORIZATION_FAILED"):
            asyncio.run(goal(may_read))
