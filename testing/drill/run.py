"""A drill from start to end."""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tailrace.testing.drill.faults import Fault, possible_kinds, series
from tailrace.testing.drill.report import Options, Recovery, Report
from tailrace.testing.drill.stage import Stage, staged
from tailrace.testing.drill.verdicts import verify
from tailrace.testing.sandbox import SandboxError

Say = Callable[[str], None]


def run_drill(options: Options, say: Say, keep_logs: bool = False) -> Report:
    """`say` hears of its progress. Logs are kept if anything went wrong."""
    began, report = time.monotonic(), Report(options)
    logs = report.logs = Path(tempfile.mkdtemp(prefix="tailrace-drill-"))
    say(f"Starting the servers and workers. The seed is {options.seed}.")
    try:
        with staged(options.jobs, options.workers, options.seed, logs) as stage:
            _drill(stage, report, say)
    except SandboxError as error:
        raise SandboxError(f"{error}\nThe logs are in {logs}") from error
    except KeyboardInterrupt:
        if keep_logs or report.problems:
            say(f"The logs are in {logs}")
        else:
            shutil.rmtree(logs)
        raise
    if not (keep_logs or report.problems):
        shutil.rmtree(logs)
        report.logs = None
    report.seconds = time.monotonic() - began
    return report


def _drill(stage: Stage, report: Report, say: Say) -> None:
    options = report.options
    report.findings = stage.findings
    kinds = options.kinds or possible_kinds(options.jobs, options.workers)
    for number, fault in enumerate(
        series(kinds, [*stage.workers], options.faults, options.seed), 1
    ):
        struck_at, known = time.strftime("%X"), len(stage.findings)
        recovery = _suffer(stage, fault)
        report.recoveries.append(recovery)
        say(f"{struck_at} {number:>{len(str(options.faults))}}/{options.faults} {_told(recovery)}")
        stage.note_failed_tasks()
        for finding in stage.findings[known:]:
            say(f"  {finding}")
        if recovery.seconds is None:
            break
    say("Stopping the traffic, and checking what arrived.")
    stage.drain()
    worker = stage.any_worker()
    worker.wait_until_ready()
    stage.await_positions()
    for name in stage.jobs:
        report.verdicts[name], trouble = verify(worker, name, stage.traffic.total)
        if trouble:
            report.findings.append(f"verify of {name}: {trouble}")
    report.tallies = stage.tally()


def _suffer(stage: Stage, fault: Fault) -> Recovery:
    if fault.victim in stage.workers:
        stage.workers[fault.victim].wait_until_ready()
    time.sleep(fault.pause)
    began = time.monotonic()
    fault.strike(stage)
    recovery = Recovery(fault, time.monotonic() - began, stage.await_flow())
    stage.revive_workers()
    return recovery


def _told(recovery: Recovery) -> str:
    waits = (
        f"{job} {'STALLED' if wait is None else f'{wait:.1f} s'}"
        for job, wait in recovery.waits.items()
    )
    fault = recovery.fault
    return (
        f"{fault.kind:<18} {fault.victim:<8} for {recovery.lasted:4.1f} s, then {', '.join(waits)}"
    )
