"""Times a job's copy of a backlog, and then `verify` of it: `python -m benchmarks.verify JOB...`.

Any job that drains a backlog can be named.
"""

import time

import click

from benchmarks.jobs import JOBS, TAILRACE, Job, Options
from benchmarks.measure import Meter, Usage, loaded, say, wait_for
from benchmarks.rig import BenchmarkError, Rig, running_rig, wait_until
from benchmarks.transfers import transfer_jobs
from benchmarks.workers import has_settled, peak_memory_bytes, running_worker
from tailrace.app.client import Client, connector_path
from tailrace.testing.sandbox import Worker

_JOBS = JOBS | transfer_jobs()
HEADINGS = "Job", "Records", "Copy, k/s", "Verify, k/s", "Ratio", "Peak MB: idle", "verifying"


def measure_verify(rig: Rig, job: Job, options: Options) -> list[str]:
    with (
        loaded(rig, job, TAILRACE, options) as (backlog, output),
        running_worker(job, TAILRACE, output, options) as worker,
    ):
        warm_up, total = sum(backlog.warm_up_counts), sum(backlog.counts)
        wait_for(backlog.warm_up_counts, worker, output, backlog, options)
        wait_until(lambda: has_settled(worker, output), "both tasks to run")
        rig.settle()
        meter = Meter(rig, worker)
        backlog.release()
        wait_for(backlog.counts, worker, output, backlog, options)
        copying = meter.read(output.reached_at())
        say(job, "copy", f"took {copying}")

        # The peak memory must not be the copy's.
        worker.stop()
        worker.start()
        wait_until(lambda: has_settled(worker, output), "both tasks to run")
        idle = peak_memory_bytes(worker)
        _verify(rig, worker, output.name, {"partition": "0"})
        rig.settle()
        verifying, report = _verify(rig, worker, output.name, {})
        say(job, "verify", f"took {verifying}")
    if report["verdict"] != "ok" or report["totals"]["records"] != total:
        raise BenchmarkError(f"Verify did not pass all {total:,} records: {report}")
    copied, verified = (total - warm_up) / copying.seconds, total / verifying.seconds
    rates = [f"{rate / 1000:,.0f}" for rate in (copied, verified)]
    memory = [f"{size / 1e6:,.0f}" for size in (idle, verifying.peak_memory_bytes)]
    return [job.name, f"{total:,}", *rates, f"{verified / copied:.2f}", *memory]


def _verify(rig: Rig, worker: Worker, name: str, options: dict[str, str]) -> tuple[Usage, dict]:
    meter = Meter(rig, worker)
    *_, report = Client(worker.url, None).stream("POST", connector_path(name, "verify"), options)
    return meter.read(time.time()), report


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1, required=True, type=click.Choice([*_JOBS]), metavar="JOB...")
@click.option("--records", type=click.IntRange(1), help="The backlog, in place of the job's own.")
@click.option("--interval-ms", default=1000, help="How often sinks flush or commit.")
def main(jobs: tuple[str, ...], records: int | None, interval_ms: int) -> None:
    options = Options(records, 1, interval_ms, None)
    with running_rig() as rig:
        rows = [measure_verify(rig, _JOBS[name], options) for name in jobs]
    for row in (HEADINGS, ["---"] * len(HEADINGS), *rows):
        click.echo(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
