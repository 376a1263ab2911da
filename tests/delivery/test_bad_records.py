"""Dead letters under faults: with a replay, every record arrives once."""

import json
import time
from collections import Counter
from contextlib import ExitStack

from click.testing import CliRunner

from tailrace.app.cli import main
from tailrace.testing.sandbox import Worker
from tests.delivery.jobs import JOBS
from tests.delivery.pipeline import WORKER_PROPERTIES, Pipeline
from tests.delivery.source import MARK
from tests.support.waiting import eventually

#: These records have no key, on which the transform fails.
BROKEN = {
    "errors.tolerance": "all",
    "transforms": "mask",
    "transforms.mask.type": "org.apache.kafka.connect.transforms.MaskField$Key",
    "transforms.mask.fields": "id",
    "transforms.mask.predicate": "marked",
    "predicates": "marked",
    "predicates.marked.type": "org.apache.kafka.connect.transforms.predicates.HasHeaderKey",
    "predicates.marked.name": MARK,
}


def command(pipeline, *words):
    result = CliRunner().invoke(main, [*words, pipeline.name, "--url", pipeline.worker.url])
    assert result.exit_code == 0, result.output
    return result.stdout


def letters(pipeline, *options):
    listed = command(pipeline, "dead-letters", "--limit=100000", "-o", "json", *options)
    return json.loads(listed)["letters"]


def counts(pipeline):
    values = (value for part in pipeline.job.read() for value in part)
    return Counter((value["topic"], value["partition"], value["sequence"]) for value in values)


def await_all_accounted_for(pipeline):
    def accounted_for():
        lettered = {
            (each["topic"], each["partition"], each["offset"]) for each in letters(pipeline)
        }
        delivered = pipeline.delivered()
        assert lettered | delivered == pipeline.source.records()
        return lettered, delivered

    lettered, delivered = eventually(accounted_for, timeout=90, interval=0.5)
    assert lettered and not lettered & delivered
    assert all(pipeline.source.marks(sequence) for *_, sequence in lettered)


def await_replay(pipeline):
    eventually(lambda: letters(pipeline) == [], timeout=90, interval=0.5)


def test_a_record_is_delivered_or_a_letter_and_a_replay_delivers_it_once(request, kafka, unique):
    group = unique("letters")
    with ExitStack() as stack:
        steady, victim = (
            stack.enter_context(Worker(kafka.bootstrap, group, WORKER_PROPERTIES)) for _ in range(2)
        )
        sinks = (job for job in JOBS if job.parses)
        pipelines = [Pipeline(job, steady, request.getfixturevalue, partitions=2) for job in sinks]
        with ExitStack() as traffic:
            for pipeline in pipelines:
                pipeline.source.marks = lambda sequence: sequence % 7 == 3
                traffic.enter_context(pipeline.source.flowing())
                topic = {"errors.deadletterqueue.topic.name": f"dead-{pipeline.name}"}
                pipeline.create(BROKEN | topic | {"tasks.max": "2"})
            for pipeline in pipelines:
                pipeline.await_delivery({(pipeline.source.topic, n, 0) for n in range(2)})
            victim.freeze()
            time.sleep(4.5)
            victim.thaw()
            time.sleep(2)
            # The cause goes away while letters lie ahead of the dead worker's positions.
            victim.kill()
            for pipeline in pipelines:
                pipeline.update({"transforms": ""})
            victim.start()
        for pipeline in pipelines:
            await_all_accounted_for(pipeline)
            assert "transform mask: " in command(pipeline, "dead-letters")
        for pipeline in pipelines:
            assert "replaying" in command(pipeline, "replay")
        time.sleep(0.7)
        victim.kill()
        for pipeline in pipelines:
            await_replay(pipeline)
            command(pipeline, "replay")
            pipeline.source.write(3)
            assert {letter["state"] for letter in letters(pipeline, "--all")} == {"REPLAYED"}
        for pipeline in pipelines:
            eventually(lambda p=pipeline: counts(p).keys() == p.source.records(), interval=0.5)
    for pipeline in pipelines:
        assert set(counts(pipeline).values()) == {1}
