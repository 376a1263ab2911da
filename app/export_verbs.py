"""The verbs that save a cluster to a file, and rebuild it from one."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from tailrace.app.export_file import in_parts, read_export, supply_secrets, write_export
from tailrace.app.verbs import SOMETHING_FAILED, Session, client_verb, remark
from tailrace.config.export import FORMAT, MARK
from tailrace.config.files import STDIN
from tailrace.core.errors import TailraceError

FILE = click.argument("file", type=click.Path(path_type=Path, allow_dash=True, readable=False))
SOURCES = ("survived", "from_file", "from_target")


def _lines(session: Session, method: str, path: str, body: object = None) -> Iterator[Any]:
    for line in session.stream(method, path, body):
        if "error" in line:
            raise TailraceError(line["error"])
        if line.get("done"):
            return
        yield line
    raise TailraceError("the worker broke off: repeat the command")


@client_verb("export")
@FILE
@click.option("--partial", is_flag=True, help="Write it even if some positions cannot be read.")
def export(session: Session, file: Path, partial: bool) -> None:
    """Save the connectors and their positions to FILE, or with - to standard output."""
    header: dict[str, Any] = {}
    items = []
    for line in _lines(session, "GET", "/export"):
        header |= line.get("header", {})
        items += [line["item"]] if "item" in line else []
    items.sort(key=lambda item: (item["kind"], item["name"]))
    problems = {item["name"]: item["problem"] for item in items if item["problem"]}
    for name, problem in problems.items():
        remark("Warning", f"{name}: {problem}")
    if not partial and file != STDIN and file.exists() and (problems or not items):
        lack = "lacks positions" if problems else "is empty"
        raise TailraceError(f"{file} was kept, as this export {lack}; --partial replaces it")
    write_export(file, header, items)
    lacking = {each["name"]: each["hidden"] for each in items if not each["sealed"]}
    lacking = {name: keys for name, keys in lacking.items() if keys}
    for name, keys in lacking.items():
        remark("Note", f"{name}: a rebuild must be given {', '.join(keys)}")
    if lacking:
        remark("Note", "Workers with TAILRACE_SECRET_KEYS export secrets too, encrypted")
    if file != STDIN:
        count = sum(item["kind"] == "connector" for item in items)
        reply = {"file": click.format_filename(file), "connectors": count}
        reply |= {"entries": len(items) - count, "missing": lacking, "problems": problems}
        session.show(reply, (), [(f"{reply['file']}: saved {count} connectors",)])
    if problems:
        sys.exit(SOMETHING_FAILED)


@client_verb("rebuild")
@FILE
@click.option("--secrets", type=Path, metavar="FILE", help="The secrets that the export lacks.")
@click.option("--allow-repeats", is_flag=True, help="Go on where records may be delivered twice.")
@click.option("--stopped", is_flag=True, help="Leave the connectors that it creates stopped.")
@click.option("--dry-run", is_flag=True, help="Show what it would do, and change nothing.")
def rebuild(
    session: Session, file: Path, secrets: Path | None, dry_run: bool, **options: bool
) -> None:
    """Make again the connectors and positions of an export that the cluster has lost."""
    items = read_export(file)
    found: dict[tuple[str, str], Any] = {}
    if secrets:
        supply_secrets(items, secrets)
    for part in in_parts(items):
        body = {MARK: FORMAT, "items": part, **options}
        for line in _lines(session, "POST", f"/rebuild?dryRun={dry_run}", body):
            if each := line.get("result"):
                found.setdefault((each["kind"], each["name"]), each)
    results = [each for _, each in sorted(found.items())]
    rows = [
        (each["name"], each["kind"], _told(each, dry_run), *map(each["positions"].get, SOURCES))
        for each in results
    ]
    headings = ("NAME", "KIND", "RESULT", "POSITIONS KEPT", "FROM FILE", "FROM TARGET")
    session.show({"dry_run": dry_run, "results": results}, headings, rows)
    for each in () if session.wants_json else results:
        said = {"Error": [each["error"]], "Doubt": each["doubts"], "Note": each["notes"]}
        for kind, texts in said.items():
            for text in filter(None, texts):
                remark(kind, f"{each['name']}: {text}")
    if any(each["error"] for each in results):
        sys.exit(SOMETHING_FAILED)


def _told(result: dict[str, Any], dry_run: bool) -> str:
    return "would be " * (dry_run and result["result"] != "unchanged") + str(result["result"])
