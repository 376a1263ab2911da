"""The verb that tries connectors' configs, connections and rights."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from tailrace.app.client import connector_path
from tailrace.app.verbs import SOMETHING_FAILED, Session, client_verb, printable
from tailrace.config.files import SUFFIXES, Definition
from tailrace.config.mm2_file import Mm2File, read_connector_files
from tailrace.core.checklist import CONFIG, DEFAULT_SECONDS, MAX_SECONDS
from tailrace.core.errors import TailraceError


@client_verb("validate")
@click.argument("given", metavar="FILE...|NAME...", nargs=-1, required=True, type=click.Path())
@click.option(
    "--timeout",
    type=click.IntRange(1, MAX_SECONDS),
    default=DEFAULT_SECONDS,
    metavar="SECONDS",
    help=f"How long to wait for one connector's servers. Default: {DEFAULT_SECONDS}.",
)
def validate(session: Session, given: Sequence[str], timeout: int) -> None:
    """Check configs, and try their connections and rights.

    It takes files and folders as apply does, and the names of stored connectors. The worker does
    the trying, and changes nothing. Exits with 1 if a config is refused, and with 3 if a connection
    or a right is lacking.
    """
    reports = []
    for connector, flows in list(_connectors(session, given)):
        report = session.call("POST", f"/connector-checks?timeout={timeout}", connector)
        if flows:
            for check in report["checks"]:
                check |= {key: flows.reword(connector.name, check[key]) for key in ("cause", "fix")}
        reports.append(report)
        if not session.wants_json:
            _tell(report)
    session.show(reports, (), ())
    failed = {c["name"] for report in reports for c in report["checks"] if c["result"] == "failed"}
    if failed:
        sys.exit(1 if CONFIG in failed else SOMETHING_FAILED)


def _is_path(text: str) -> bool:
    if not text.strip():
        raise click.UsageError("a file's or a connector's name is empty")
    return text == "-" or "/" in text or text.lower().endswith(SUFFIXES) or Path(text).exists()


def _connectors(
    session: Session, given: Sequence[str]
) -> Iterator[tuple[Definition, Mm2File | None]]:
    paths = [text for text in given if _is_path(text)]
    found = read_connector_files(map(Path, paths), with_pipes=True)
    if paths and not found.names:
        raise TailraceError(f"there are no connectors in {', '.join(paths)}")
    yield from ((each, None) for each in found.plain.values())
    yield from ((each, flows) for flows in found.mm2 for each in flows.definitions)
    for name in dict.fromkeys(text.strip() for text in given if text not in paths):
        # The worker puts the stored secrets back in place of the masks.
        yield Definition(name, session.call("GET", connector_path(name, "config"))), None


def _tell(report: dict[str, Any]) -> None:
    checks = report["checks"]
    failures = sum(check["result"] == "failed" for check in checks)
    verdict = f"{failures} of {len(checks)} checks failed" if failures else "no check failed"
    lines = [f"{report['name']}: {verdict}"]
    width = max(len(check["name"]) for check in checks)
    for check in checks:
        result = check["result"].replace("not_checkable", "untried").replace("failed", "FAILED")
        start = f"  {result:7}  {check['name']:{width}}  "
        lines.append(start + (check["cause"] or check["tried"]))
        lines += [f"{'fix: ':>{len(start) + 5}}{fix}" for fix in check["fix"].splitlines()]
    for line in (*lines, *(f"  Note: {note}" for note in report["notes"])):
        click.echo(printable(line))
