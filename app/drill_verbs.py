"""`tailrace drill`."""

import secrets
from collections.abc import Collection
from typing import Any

import click

from tailrace.app.verbs import CLIENT_OPTIONS, SOMETHING_FAILED, Output, main, printable

INTERRUPTED = 130
_COUNTS = ("records", "missing", "doubled", "changed", "reordered")


@main.command(params=[option for option in CLIENT_OPTIONS if option.name == "output"])
@click.option(
    "--faults", type=click.IntRange(0, 100_000), default=16, help="How many. Default: 16."
)
@click.option("--seed", type=click.IntRange(0, 2**32), help="Repeats a series. Default: a new one.")
@click.option(
    "--jobs",
    metavar="JOB,...",
    multiple=True,
    help="Of mirror, s3, iceberg and postgresql. Default: the first three.",
)
@click.option("--workers", type=click.IntRange(1, 16), default=2, help="How many. Default: 2.")
@click.option("--kinds", metavar="KIND,...", multiple=True, help="Only these kinds of fault.")
@click.option(
    "--within",
    type=click.FloatRange(0, 120, min_open=True),
    default=20,
    metavar="SECONDS",
    help="How soon after a fault data must flow again. Default: 20.",
)
@click.option("--keep-logs", is_flag=True, help="Keep the servers' logs even if all goes well.")
def drill(
    faults: int,
    seed: int | None,
    jobs: tuple[str, ...],
    workers: int,
    kinds: tuple[str, ...],
    within: float,
    keep_logs: bool,
    output: str | None,
) -> None:
    """Hit workers on local servers with faults, and check that every record arrives once."""
    from tailrace.testing.drill.faults import possible_kinds
    from tailrace.testing.drill.jobs import JOBS
    from tailrace.testing.drill.report import Options
    from tailrace.testing.drill.run import run_drill

    context = click.get_current_context()
    chosen = _chosen("--jobs", jobs or ("mirror,s3,iceberg",), JOBS)
    only = _chosen("--kinds", kinds, possible_kinds(chosen, workers))
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    try:
        options = Options(faults, seed, chosen, workers, only, within)
        report = run_drill(options, lambda line: click.echo(printable(line), err=True), keep_logs)
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The servers are stopped and their data is removed.", err=True)
        context.exit(INTERRUPTED)
    show_report(Output(context), report.document())
    if report.problems:
        context.exit(SOMETHING_FAILED)


def _chosen(flag: str, given: tuple[str, ...], known: Collection[str]) -> list[str]:
    names = [name.strip() for text in given for name in text.split(",")]
    for name in names:
        if name not in known:
            raise click.BadParameter(f"{name!r} is none of {', '.join(known)}", param_hint=flag)
    return list(dict.fromkeys(names))


def show_report(out: Output, report: dict[str, Any]) -> None:
    if not out.wants_json:
        click.echo()
    recoveries = (
        (
            each["kind"],
            each["count"],
            *map(_seconds, (each["median_seconds"], each["worst_seconds"])),
        )
        for each in report["kinds"]
    )
    out.show(report, ("FAULT", "COUNT", "MEDIAN RECOVERY", "WORST"), recoveries)
    out.show_more(
        ("CONNECTOR", *map(str.upper, _COUNTS), "VERIFY"),
        (
            (each["name"], *(f"{each[count]:,}" for count in _COUNTS), each["verify"])
            for each in report["connectors"]
        ),
    )
    if out.wants_json:
        return
    count = len(report["faults"])
    extent = f"{count} fault{'s' * (count != 1)} in {report['seconds']} s"
    if report["ok"]:
        click.echo(f"\nPassed: {extent}. Every record arrived once and unchanged.")
    else:
        click.echo(f"\nFAILED: {extent}.")
    for problem in report["problems"]:
        click.echo(f"  {printable(problem)}")
    if report["logs"]:
        click.echo(f"The logs are in {printable(report['logs'])}")
    click.echo(f"To repeat it: {report['repeat']}")


def _seconds(seconds: float | None) -> str:
    return "stalled" if seconds is None else f"{seconds:.1f} s"
