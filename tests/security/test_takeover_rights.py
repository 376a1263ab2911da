"""A takeover and a handback with few rights."""

from contextlib import ExitStack

import pytest

from tailrace.service.connectors import Conflict
from tailrace.service.handback import Handback
from tests.support import kafka as client
from tests.support.tasks import RunningTask
from tests.support.waiting import eventually


async def test_positions_that_may_not_be_read_hold_only_a_filled_copy(broker, unique):
    name, bootstrap = unique("t"), broker.bootstrap
    copy, offsets = f"{name}.{name}", f"mm2-offsets.{name}.internal"
    records = [{"value": b"%d" % n, "timestamp": 1000 + n} for n in range(9)]
    for topic in (name, copy, offsets):
        client.create_topic(bootstrap, topic, 2)
    for topic, partition, count in ((name, 0, 9), (name, 1, 9), (copy, 0, 5)):
        client.produce(bootstrap, topic, records[:count], partition)
    key = f'["MirrorSourceConnector",{{"cluster":"{name}","partition":0,"topic":"{name}"}}]'
    client.produce(bootstrap, offsets, [{"key": key, "value": '{"offset":2}'}])
    broker.allow(
        name,
        f"topic {name} Read",
        f"topic {copy} Read Write",
        f"group connect-{name} Read",
        f"transactional_id tailrace-{name}-* Write",
        "topic __tailrace-positions Read Write Create",
        "topic __tailrace-offset-map Write Create",
    )
    config = {
        "name": name,
        "connector.class": "mirror",
        "source.cluster.alias": name,
        "topics": name,
        **broker.keys("MTLS", name, "source.cluster."),
        **broker.keys("MTLS", name, "target.cluster."),
    }

    def copied():
        return [(each.partition(), each.value()) for each in client.read_to_end(bootstrap, copy)]

    async def hand_back():
        with ExitStack() as stack:
            handback = Handback(task.plan.settings, task.plan.worker, stack)
            await handback.check()
            return await handback.run()

    with RunningTask(bootstrap, config) as task:
        eventually(lambda: len(copied()) == 5 + 9 and len(task.holds) == 1)
        assert f"allow reading topic {offsets}" in task.holds[0].fix
        with pytest.raises(Conflict, match="out of reach"):
            await hand_back()
        broker.allow(name, f"topic {offsets} Read Write")
        eventually(lambda: copied() == [(p, b"%d" % n) for p in (0, 1) for n in range(9)])
    reply = await hand_back()
    assert [each["offset"] for each in reply["offsets"]] == [{"offset": 8}] * 2
    assert reply["topic"] == offsets
    assert ["only under a new connector name" in each for each in reply["warnings"]] == [True]
