"""One run that backs a backlog up, untimed, and then restores it."""

import time

import orjson

from benchmarks.jobs import Job, Options
from benchmarks.measure import Meter, Run, loaded, say, wait_for
from benchmarks.rig import PARTITIONS, BenchmarkError, Rig, wait_until
from benchmarks.segments import LogReader
from benchmarks.workers import has_settled, running_worker
from tailrace.testing.sandbox import Worker


def measure_restore(rig: Rig, job: Job, side: str, options: Options) -> Run:
    with loaded(rig, job, side, options) as (backlog, output):
        target = f"{output.name}-restored"
        warm_up = min(backlog.warm_up_counts)
        try:
            with running_worker(job, side, output, options) as worker:
                backlog.release()
                wait_for(backlog.counts, worker, output, backlog, options)
                # The peak memory must not be the sink's.
                worker.stop()
                worker.start()
                wait_until(lambda: has_settled(worker, output), "both tasks to run")
                _restore(worker, output.name, {"to": target, "until-offset": warm_up})
                rig.settle()

                say(job, side, f"timing starts, worker pid {worker.pid}")
                meter = Meter(rig, worker)
                _restore(worker, output.name, {"to": target})
                usage = meter.read(time.time())

            say(job, side, f"took {usage}; counting")
            folders = [rig.source.partition_folder(target, each) for each in range(PARTITIONS)]
            logs = [LogReader(folder) for folder in folders]
            for log in logs:
                log.catch_up()
            if (counts := [log.records for log in logs]) != backlog.counts:
                raise BenchmarkError(f"The partitions hold {counts}, not {backlog.counts}.")
            size = sum(file.stat().st_size for folder in folders for file in folder.glob("*.log"))
        finally:
            rig.source.delete_topics([target])
        return Run(
            **vars(usage),
            source_batches=backlog.describe(),
            warm_up_records=warm_up * PARTITIONS,
            records=sum(counts) - warm_up * PARTITIONS,
            output_bytes=size,
        )


def _restore(worker: Worker, connector: str, choice: dict[str, object]) -> None:
    code, answer = worker.request("POST", f"/connectors/{connector}/restore", choice)
    if code != 200:
        raise BenchmarkError(f"The worker refused the restore with {code}: {answer}")
    if (last := orjson.loads(answer.splitlines()[-1]))["state"] != "DONE":
        raise BenchmarkError(f"The restore failed: {last}")
