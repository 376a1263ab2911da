"""`python -m benchmarks`"""

import os
import platform
import shutil
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO

import click
import orjson

from benchmarks.commits import measure_commits
from benchmarks.idle import measure_idle
from benchmarks.jobs import FRANZ, JOBS, SIDES, TAILRACE, Job, Options
from benchmarks.latency import measure_latency
from benchmarks.measure import measure, say
from benchmarks.peers import AIVEN, AIVEN_LARGE_POLLS
from benchmarks.report import Comparison, Side, as_json, as_markdown
from benchmarks.restore import measure_restore
from benchmarks.rig import BenchmarkError, Rig, running_rig
from benchmarks.transfers import transfer_jobs
from tailrace.testing.sandbox import SandboxError
from tailrace.testing.sandbox.foreground import sigterm_as_interrupt

_JOBS = JOBS | transfer_jobs()
_JSON_FORMAT = 2
_FAILED = "failed"
_POSITIVE = click.IntRange(min=1)


def _matching(patterns: str, names: list[str]) -> list[str]:
    chosen = []
    for pattern in patterns.lower().split(","):
        found = [name for name in names if fnmatchcase(name, pattern.strip())]
        if not found:
            raise click.BadParameter(f"{pattern.strip()!r} is none of {', '.join(names)}.")
        chosen += found
    return list(dict.fromkeys(chosen))


@click.command(context_settings={"show_default": True})
@click.option(
    "--jobs",
    default=", ".join(_JOBS),
    callback=lambda _, __, patterns: [_JOBS[name] for name in _matching(patterns, [*_JOBS])],
    help="A comma list, in which * matches anything.",
)
@click.option(
    "--only",
    "side_names",
    default=", ".join(SIDES),
    callback=lambda _, __, patterns: _matching(patterns, [*SIDES]),
    help="A comma list of the sides to run.",
)
@click.option("--records", type=_POSITIVE, help="The timed backlog, instead of each job's own.")
@click.option(
    "--scale",
    type=click.FloatRange(min=0, min_open=True),
    default=1.0,
    help="Multiplies the timed backlog.",
)
@click.option("--runs", type=_POSITIVE, default=1, help="Runs per job and side.")
@click.option("--interval-ms", type=_POSITIVE, default=1000, help="The flush and commit interval.")
@click.option(
    "--aiven",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with the jars of Aiven's S3 sink.",
)
@click.option(
    "--json", "json_file", type=click.File("wb", lazy=False), help="Also write every run here."
)
def main(
    jobs: list[Job],
    side_names: list[str],
    records: int | None,
    scale: float,
    runs: int,
    interval_ms: int,
    aiven: Path | None,
    json_file: BinaryIO | None,
) -> None:
    """Drain the same backlogs with a Tailrace worker and with its peers."""
    if sys.platform != "linux":
        raise click.ClickException("The benchmarks read peak memory from /proc, so need Linux.")
    if aiven and not any(aiven.rglob("*.jar")):
        raise click.BadParameter(f"{aiven} holds no jars.", param_hint="--aiven")
    options = Options(records, scale, interval_ms, aiven)
    try:
        with sigterm_as_interrupt(), running_rig() as rig:
            comparisons = [_compare(rig, job, side_names, runs, options) for job in jobs]
    except SandboxError as error:
        raise click.ClickException(str(error)) from error

    print(as_markdown(comparisons))
    if json_file:
        document = {
            "format": _JSON_FORMAT,
            "machine": {"cores": os.cpu_count(), "platform": platform.platform()},
            "interval_ms": interval_ms,
            "jobs": as_json(comparisons),
        }
        json_file.write(orjson.dumps(document, option=orjson.OPT_INDENT_2))
    if any(side.problem == _FAILED for each in comparisons for side in each.sides.values()):
        sys.exit(1)


def _compare(rig: Rig, job: Job, side_names: list[str], runs: int, options: Options) -> Comparison:
    sides = {name: Side() for name in side_names if name in (TAILRACE, *job.peers)}
    for name, side in sides.items():
        if job.peers.get(name) in (AIVEN, AIVEN_LARGE_POLLS) and options.aiven is None:
            side.problem = "skipped: needs --aiven"
        elif name == FRANZ and not shutil.which("go"):
            side.problem = "skipped: needs go on PATH"
        if side.problem:
            say(job, name, side.problem)
    run = measure_latency if job.steady_rate else measure_restore if job.restores else measure
    run = measure_commits if job.commits else measure_idle if job.idles else run
    # The sides take turns, so that a drift in the machine's speed reaches both.
    for name in [*sides] * runs:
        if sides[name].problem:
            continue
        try:
            sides[name].runs.append(job.runs.get(name, run)(rig, job, name, options))
        except (BenchmarkError, SandboxError) as error:
            say(job, name, f"failed. {error}")
            sides[name].problem = _FAILED
    return Comparison(job, sides)


if __name__ == "__main__":
    main()
