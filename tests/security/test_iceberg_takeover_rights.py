"""A takeover from the Java Iceberg sink with few rights."""

from contextlib import ExitStack

import pytest

from tailrace.agents.iceberg_takeover import Takeover
from tailrace.agents.plan import make_plan
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import Fatal
from tests.support.java_sink import JavaSink


async def test_each_missing_right_is_named(broker, unique, minio, bucket, tmp_path):
    java = JavaSink(broker.bootstrap, unique("java"), minio, bucket, tmp_path)
    java.whole_round()
    java.answer()
    config = java.config | broker.keys("MTLS", java.name, "iceberg.kafka.")
    plan = make_plan(config, WorkerSettings.parse({"bootstrap.servers": broker.bootstrap})[0])

    async def finish():
        with ExitStack() as stack:
            await Takeover(plan.settings, plan.worker, stack).finish()

    for missing, right in (
        (f"describe topic {java.control}", f"topic {java.control} Read"),
        (f"offsets of group {java.group}-coord", f"group {java.group}-coord Describe"),
        (f"Allow READ on group {java.group}-coord", f"group {java.group}-coord Read"),
    ):
        with pytest.raises(Fatal, match=f"{missing}.*takeover=force"):
            await finish()
        broker.allow(java.name, right)
    await finish()
    assert java.ids() == list(range(20))
