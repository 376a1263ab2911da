"""What the targets that are no databases have in common: their checks, and the function."""

import pytest

from tailrace.agents.plan import make_plan
from tailrace.core.checklist import Checklist
from tailrace.testing import FakeKafka
from tests.transfer.runs import APPENDS, Run
from tests.transfer.targets.files import Iceberg, ObjectStorage
from tests.transfer.targets.streams import Kafka
from tests.transfer.test_function import Endpoint, answer

pytestmark = pytest.mark.slow


@pytest.fixture(params=[Kafka, ObjectStorage, Iceberg])
def run(request, unique):
    target = request.param(request.getfixturevalue, unique("t").replace("-", "_"))
    target.fake = FakeKafka()
    return Run(target)


async def test_the_checks_reach_the_target(run):
    plan, checks = make_plan(run.config(APPENDS), run.kafka.worker), Checklist()
    await plan.connector.probe(plan.settings, plan.worker, checks)
    assert [check for check in checks if check.result == "failed"] == []
    assert any(check.is_ok for check in checks)


async def test_the_function_replaces_drops_and_fails_records(run):
    results = {b'{"id":1}': "Ok", b'{"id":2}': "Dropped", b'{"id":3}': "ProcessingFailed"}
    run.send(*results)
    endpoint = Endpoint()
    endpoint.process = lambda value: answer(results[value], b'{"id":7}')
    await endpoint.start()
    try:
        await run.deliver(endpoint.keys)
    finally:
        await endpoint.runner.cleanup()
    failed = "_ProcessingFailed"
    assert run.rows("id") == [7]
    assert run.rows("id", suffix=failed.lower() if isinstance(run.target, Iceberg) else failed) == [
        3
    ]
