"""The verbs for moving consumer groups to a mirror's target, and back."""

import sys
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import click

from tailrace.app.client import connector_path
from tailrace.app.verbs import SOMETHING_FAILED, Session, client_verb, remark


@client_verb("failover")
@click.argument("name")
@click.option("--apply", is_flag=True, help="Commit the offsets. Without it, nothing changes.")
@click.option("--back", is_flag=True, help="From the target back to the source.")
@click.option("--group", "groups", multiple=True, help="Only this group. May be repeated.")
@click.option("--lower", is_flag=True, help="Also where the group's own offset is higher.")
def failover(
    session: Session, name: str, apply: bool, back: bool, groups: Sequence[str], lower: bool
) -> None:
    """Show where consumer groups would resume on a mirror's target, or move them there.

    NAME is the mirror or its checkpoint connector. Exits with 3 if a group cannot be moved.
    """
    query = urlencode({"back": back, "lower": lower, "group": groups}, True, errors="replace")
    reply = session.call("POST" if apply else "GET", connector_path(name, f"failover?{query}"))
    sides = ("TARGET", "SOURCE") if back else ("SOURCE", "TARGET")
    headings = ("GROUP", "TOPIC", "PARTITION", *sides, "AGE", "NOT ARRIVED", "RESULT", "EXACT")
    rows = [_row(group["group"], at) for group in reply["groups"] for at in group["partitions"]]
    session.show(reply, headings, rows)
    for kind, lines in (("Warning", reply["warnings"]), ("Error", reply["problems"])):
        for line in lines:
            remark(kind, line)
    if reply["problems"]:
        sys.exit(SOMETHING_FAILED)


def _row(group: str, at: dict[str, Any]) -> Sequence[object]:
    return (
        group,
        at["to_topic"],
        at["partition"],
        at["from_offset"],
        "-" if at["to_offset"] is None else at["to_offset"],
        "live" if at["basis"] == "live" else f"{at['age_seconds']:.0f} s",
        _missing(at["not_arrived"]),
        f"kept at {at['current_offset']}" if at["result"] == "kept" else at["result"],
        "yes" if at["exact"] else f"no: {at['reason']}",
    )


def _missing(span: dict[str, Any] | None) -> str:
    if span is None:
        return "-"
    text = f"{span['count']} ({span['first']}-{span['end'] - 1})" if span["count"] else "0"
    return text + ", last known" * span["last_known"]
