"""`tailrace verify` on mirrors that a worker runs."""

import asyncio
import json
import threading
from contextlib import aclosing
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.core.errors import Transient
from tailrace.service import verify as service
from tailrace.testing.sandbox import MirrorMaker
from tests.support import kafka as client
from tests.support.trio import patiently
from tests.support.verify import ask, problems, verified
from tests.support.waiting import eventually

TRANSFORMS = "org.apache.kafka.connect.transforms"
IDENTITY = "org.apache.kafka.connect.mirror.IdentityReplicationPolicy"
RECORDS = [
    {
        "key": b"%d" % n,
        "value": b'{"card":%d}' % n,
        "headers": [("h", b"")] * (n % 3),
        "timestamp": 1 + n,
    }
    for n in range(3000)
]


class Mirror:
    def __init__(self, worker, source, target, name, topic=None):
        self.worker, self.source, self.target = worker, source.bootstrap, target.bootstrap
        self.name, self.topic = name, topic or f"{name}-t"
        self.copy = f"{name}.{self.topic}"
        self.config = {
            "name": name,
            "connector.class": "mirror",
            "source.cluster.alias": name,
            "source.cluster.bootstrap.servers": self.source,
            "target.cluster.bootstrap.servers": self.target,
            "topics": self.topic,
            "heartbeats.replication.enabled": "false",
            "replication.factor": "1",
        }
        client.create_topic(self.source, self.topic, 2)

    def put(self, changes=None):
        self.config |= changes or {}
        code, reply = self.worker.request("PUT", f"/connectors/{self.name}/config", self.config)
        assert code in (200, 201), reply

    def settled(self, records):
        def has_all():
            report = ask(self.worker, self.name)
            assert report["totals"]["records"] == records, report
            return report

        return eventually(has_all)

    def command(self, *args):
        return CliRunner().invoke(main, ["verify", *args, "--url", self.worker.url])


@pytest.fixture
def mirror(worker, kafka, target_kafka, unique):
    return Mirror(worker, kafka, target_kafka, unique("m"))


def test_the_command_passes_a_true_copy_and_names_a_duplicate(mirror, tmp_path):
    client.produce(mirror.source, mirror.topic, RECORDS, config={"compression.type": "zstd"})
    client.produce(mirror.source, mirror.topic, RECORDS[:9], 1, transaction="abort")
    client.produce(mirror.source, mirror.topic, RECORDS[:200], 1, {"batch.num.messages": 2})
    mirror.put()
    assert mirror.settled(3200)["verdict"] == "ok"
    result = mirror.command(mirror.name)
    assert result.exit_code == 0 and result.stdout.endswith("OK: 3,200 of 3,200 records match\n")
    assert mirror.command(mirror.name, "--since", "1h").exit_code == 0  # From the marker on.
    assert mirror.command(mirror.name, "--since", "2999-01-01").exit_code == 4

    assert mirror.worker.request("PUT", f"/connectors/{mirror.name}/stop")[0] < 300
    client.produce(mirror.target, mirror.copy, RECORDS[5:8])
    result = mirror.command(mirror.name)
    assert result.exit_code == 3
    assert f"doubled {mirror.topic} 0 5-7 3 {mirror.copy}" in " ".join(result.stdout.split())
    (file := tmp_path / "mirror.json").write_text(json.dumps(mirror.config), "utf-8-sig")
    result = mirror.command("--file", str(file), "--broker", mirror.target, "-o", "json")
    assert (result.exit_code, problems(json.loads(result.stdout))) == (3, [("doubled", 0, 5, 7)])

    for flags, cause in [
        (["--since", "soon"], "since: 'soon' is not a time"),
        (["--since", "1h", "--until", "2h"], "until: must be later"),
        (["--topic", "other"], "reads no topic 'other'"),
        (["--partition", "2"], "has a partition 2"),
        (["--max-findings", "-1"], "max-findings"),
    ]:
        result = mirror.command(mirror.name, *flags)
        assert result.exit_code == 1 and cause in result.stderr
    assert (
        mirror.worker.request("POST", f"/connectors/{mirror.name}/verify", {"sinse": "1h"})[0]
        == 400
    )
    assert mirror.worker.request("POST", "/connectors/nobody/verify")[0] == 404


def test_a_mirror_under_traffic_raises_no_alarm(mirror):
    client.produce(mirror.source, mirror.topic, RECORDS[:1])
    mirror.put()
    mirror.settled(1)
    done, producer = threading.Event(), client.producer(mirror.source, {"linger.ms": 0})

    def trickle():
        while not done.wait(0.002):
            producer.produce(mirror.topic, b"alike", partition=0, timestamp=5)

    (thread := threading.Thread(target=trickle)).start()
    try:
        counts = set()
        while len(counts) < 5:
            report = ask(mirror.worker, mirror.name)
            assert report["verdict"] == "ok", report
            counts.add(report["totals"]["records"])
    finally:
        done.set()
        thread.join()
        producer.flush()


def test_transforms_routing_and_a_change_of_them(mirror):
    client.produce(mirror.source, mirror.topic, [*RECORDS[:30], {"value": b"{", "timestamp": 9}])
    client.produce(mirror.source, mirror.topic, [{"value": None, "timestamp": 9}], 1)
    mirror.put(
        {
            "errors.tolerance": "all",
            "tailrace.value.format": "json",
            "transforms": "drop,mask,route",
            "transforms.drop.type": f"{TRANSFORMS}.Filter",
            "transforms.drop.predicate": "gone",
            "transforms.mask.type": f"{TRANSFORMS}.MaskField$Value",
            "transforms.mask.fields": "card",
            "transforms.route.type": f"{TRANSFORMS}.RegexRouter",
            "transforms.route.regex": "(.*)",
            "transforms.route.replacement": "$1-marked",
            "transforms.route.predicate": "marked",
            "predicates": "gone,marked",
            "predicates.gone.type": f"{TRANSFORMS}.predicates.RecordIsTombstone",
            "predicates.marked.type": f"{TRANSFORMS}.predicates.HasHeaderKey",
            "predicates.marked.name": "h",
        }
    )
    report = mirror.settled(32)
    assert (report["verdict"], report["accounted"]) == ("ok", {"filtered": 1, "bad": 1})

    routed = f"{mirror.copy}-marked"
    client.produce(mirror.target, routed, [RECORDS[4] | {"value": b'{"card":0}'}])
    (finding,) = ask(mirror.worker, mirror.name)["findings"]
    assert (finding["problem"], finding["first"], finding["where"]) == ("doubled", 4, routed)

    mirror.put({"transforms.mask.replacement": "7"})
    report = ask(mirror.worker, mirror.name)
    assert (report["verdict"], report["totals"]["unchecked"]) == ("incomplete", 30)
    assert "changed transforms.mask.replacement" in report["unchecked"][0]["why"]


def test_two_way_mirrors_account_for_each_others_records(
    mirror, worker, kafka, target_kafka, unique
):
    back = Mirror(worker, target_kafka, kafka, unique("m"), mirror.topic)
    for each, other in ((mirror, back), (back, mirror)):
        each.put({"replication.policy.class": IDENTITY, "target.cluster.alias": other.name})
    for each, records in ((mirror, RECORDS[:20]), (back, RECORDS[20:50])):
        eventually(lambda: client.partitions_of(each.target, each.topic))  # noqa: B023
        client.produce(each.source, each.topic, records)
    for each, own in ((mirror, 20), (back, 30)):
        report = each.settled(50)
        assert (report["findings"], report["totals"]["matched"]) == ([], own)
        assert (report["accounted"], report["other_rows"]) == (
            {"echo": 50 - own},
            {"foreign": 50 - own},
        )


async def test_only_two_run_at_once_and_one_that_is_left_frees_its_place(monkeypatch):
    async def endless(*_):
        while True:
            yield {}

    async def lookup(name):
        return SimpleNamespace(history=None, config={})

    monkeypatch.setattr(service, "verify", endless)
    verifications = service.Verifications(SimpleNamespace(plan=lookup, spec=lookup))
    first, second, third, fourth = (verifications.run("any", {}) for _ in range(4))
    async with aclosing(second), aclosing(fourth):
        await asyncio.gather(anext(first), anext(second))
        with pytest.raises(Transient, match="running 2 verifications"):
            await anext(third)
        await first.aclose()
        assert await anext(fourth) == {}


@pytest.mark.slow
async def test_what_mirrormaker_wrote_and_then_wrote_again(kafka, target_kafka, unique):
    mirror = Mirror(None, kafka, target_kafka, unique("mm"))
    alias = mirror.name
    maker = MirrorMaker(
        {
            "clusters": f"{alias}, B",
            f"{alias}.bootstrap.servers": mirror.source,
            "B.bootstrap.servers": mirror.target,
            f"{alias}->B.enabled": True,
            "B.offset.flush.interval.ms": 3_600_000,  # It stores positions only as it stops.
            "B.offset.flush.timeout.ms": 50_000,
            "task.shutdown.graceful.timeout.ms": 50_000,
            "B.scheduled.rebalance.max.delay.ms": 0,
            "topics": mirror.topic,
            "emit.heartbeats.enabled": False,
            "emit.checkpoints.enabled": False,
            "sync.topic.acls.enabled": False,
        }
    )

    def await_copies(count):
        patiently(lambda: client.end_offsets(mirror.target, mirror.copy).get(0) == count)

    client.produce(mirror.source, mirror.topic, RECORDS[:2000])
    with maker:
        await_copies(2000)
        maker.stop()
        report = await verified(mirror.config, mirror.target)
        assert (report["verdict"], report["totals"]["matched"]) == ("ok", 2000)

        client.produce(mirror.source, mirror.topic, RECORDS[2000:])
        for count, end in ((3000, maker.kill), (4000, maker.stop)):
            maker.start()
            await_copies(count)
            end()
    assert problems(await verified(mirror.config, mirror.target)) == [("doubled", 0, 2000, 2999)]
